#include "node/metrics.h"

namespace kvsafe {
namespace {

class Exposition {
 public:
  struct Sample {
    const char* label_value;
    uint64_t value;
  };

  // Its name says whether it is a counter.
  void add(std::string_view name, const char* help, uint64_t value) {
    declare(name, help);
    text_ += fmt::format("kvsafe_{} {}\n", name, value);
  }

  void add(std::string_view name, const char* help, const char* label,
           const std::vector<Sample>& samples) {
    declare(name, help);
    for (const auto& [label_value, value] : samples) {
      text_ += fmt::format("kvsafe_{}{{{}=\"{}\"}} {}\n", name, label, label_value, value);
    }
  }

  void add(std::string_view name, const char* help, const Histogram& histogram) {
    declare(name, help);
    add_buckets(name, "", histogram);
  }

  void declare(std::string_view name, const char* help) {
    const char* type = name.ends_with("_seconds") ? "histogram" : "gauge";
    text_ += fmt::format("# HELP kvsafe_{0} {1}\n# TYPE kvsafe_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : type);
  }

  // `label` is empty, or has its value.
  void add_buckets(std::string_view name, const std::string& label, const Histogram& histogram) {
    const auto& bounds = Histogram::kBoundsSeconds;
    uint64_t count = 0;
    for (size_t index = 0; index < histogram.counts.size(); ++index) {
      count += histogram.counts[index];
      text_ += fmt::format(
          "kvsafe_{}_bucket{{{}{}le=\"{}\"}} {}\n", name, label, label.empty() ? "" : ",",
          index < bounds.size() ? fmt::format("{}", bounds[index]) : "+Inf", count);
    }
    text_ += fmt::format("kvsafe_{0}_sum{1} {2}\nkvsafe_{0}_count{1} {3}\n", name,
                         label.empty() ? "" : '{' + label + '}', histogram.sum_seconds, count);
  }

  std::string finish() && { return std::move(text_); }

 private:
  std::string text_;
};

void add_requests(Exposition& out, const Tally& tally, const Load& load) {
  out.add("requests", "Admitted requests, by whether they hold pages.", "state",
          {{"waiting", load.requests_waiting}, {"running", load.requests_running}});
  out.add("requests_ended_total", "Requests by end state.", "state",
          {{"finished", tally.finished},
           {"rejected", tally.rejected},
           {"failed", tally.failed},
           {"cancelled", tally.cancelled}});
  std::vector<Exposition::Sample> errors;
  for (int32_t value = 0; value < std::ssize(tally.by_reason); ++value) {
    if (const Code code = failure_code(value, Code::kOk); code != Code::kOk) {
      errors.push_back({name_of(code), tally.by_reason[value]});
    }
  }
  out.add("request_errors_total", "Requests that did not finish, by reason.", "reason", errors);
  out.add("prompt_tokens_total", "Prompt tokens of accepted requests that have ended.",
          tally.prompt_tokens);
  out.add("cached_tokens_total", "Those of them that a prefix cache had.", tally.cached_tokens);
  out.add("generated_tokens_total", "Tokens generated.", tally.generated_tokens);
  out.add("preemptions_total", "Preemptions of requests that have ended.", tally.preemptions);
  out.add("prefill_retries_total", "Their moves from a lost prefill node to another.",
          tally.retries);
}

void add_times(Exposition& out, const Tally& tally) {
  out.add("first_token_seconds", "From submission to the first token.", tally.first_token);
  out.add("token_gap_seconds", "Each finished reply's mean time between tokens.", tally.token_gap);
  out.add("request_seconds", "From submission to the end, of finished requests.", tally.total_time);
  out.declare("phase_seconds", "Time in each phase, of finished requests that had it.");
  for (uint32_t index = 0; index < kPhaseCount; ++index) {
    out.add_buckets("phase_seconds", fmt::format("phase=\"{}\"", name_of(Phase{index})),
                    tally.phases[index]);
  }
}

void add_pages(Exposition& out, const kvsafe_stats& stats, const Scheduler& scheduler) {
  out.add("pages", "The pool's pages, by state.", "state",
          {{"free", stats.pages_total - stats.pages_in_use - stats.pages_cached},
           {"active", stats.pages_in_use - stats.pages_quarantined},
           {"cached", stats.pages_cached},
           {"quarantined", stats.pages_quarantined}});
  const uint64_t group_count = scheduler.pool().layout().groups().size();
  const OffloadTier* tier = scheduler.pool().offload_tier();
  out.add("offload_pages", "The offload tier's pages, by state.", "state",
          {{"free", tier ? tier->slot_count() * group_count - stats.pages_offloaded : 0},
           {"used", stats.pages_offloaded}});
  const PrefixCache::Totals& totals = scheduler.cache().totals();
  out.add("cache_pages_total", "What has befallen the prefix cache's pages.", "event",
          {{"stored", totals.stored},
           {"evicted", totals.evicted},
           {"offloaded", totals.offloaded},
           {"restored", scheduler.restored_count()},
           {"purged", totals.purged}});
}

void add_network(Exposition& out, const kvsafe_stats& stats, const Transfers* transfers,
                 const Network* network) {
  out.add("transfer_bytes_total", "KV that was sent, or received and verified.", "direction",
          {{"sent", stats.kv_bytes_sent_total}, {"verified", stats.kv_bytes_verified_total}});
  out.add("transfer_failures_total", "Transfers that failed, other than by a cancel.",
          transfers ? transfers->offers.failure_count() + transfers->pulls.failure_count() : 0);
  out.add("peers_connected", "Peers that are connected.", stats.peers_connected);
  out.add("peers_unlike", "Those of them whose arithmetic differs.", stats.peers_unlike);
  out.add("strangers_refused_total", "Connections that failed to prove the cluster key.",
          network ? network->refused_count() : 0);
}

}  // namespace

std::string format_metrics(const kvsafe_stats& stats, const Scheduler& scheduler,
                           const Transfers* transfers) {
  Exposition out;
  const Load load = scheduler.load();
  out.add("accepting", "1 unless the node is draining, or a step is overdue.",
          load.is_ready ? 1 : 0);
  std::vector<Exposition::Sample> trips;
  trips.reserve(kGuardNames.size());
  for (size_t index = 0; index < kGuardNames.size(); ++index) {
    trips.push_back({kGuardNames[index], scheduler.auditor().trip_counts()[index]});
  }
  out.add("guard_trips_total", "How often each guard has stopped something.", "guard", trips);
  add_requests(out, scheduler.tally(), load);
  add_pages(out, stats, scheduler);
  add_network(out, stats, transfers, scheduler.environment().network);
  add_times(out, scheduler.tally());
  return std::move(out).finish();
}

}  // namespace kvsafe
