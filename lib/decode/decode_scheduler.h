#pragma once

#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "decode/handoffs.h"
#include "decode/reply_text.h"
#include "decode/sampler.h"
#include "serving/scheduler.h"

namespace kvsafe {

struct GenerateOptions {
  uint64_t max_tokens = UINT64_MAX;
  SamplingOptions sampling;
  bool ignore_eos = false;
  std::optional<Duration> timeout;
  PrefillId prefill = PrefillId::kAny;
  Pattern pattern = Pattern::kNone;
  std::shared_ptr<const Tokenizer> tokenizer;  // Without one, a reply has no text.
  std::shared_ptr<const Stops> stops;          // May be null.
  int32_t priority = 0;
  std::optional<Duration> mask_timeout;  // With one, each token waits for a mask.
  TraceId trace{};
  uint64_t kept_logits = 0;  // The recipient wants the logits of so many tokens.

  // A scheduler takes only options that have passed.
  Status check(uint64_t vocab_size) const;
};

// Takes a host's requests from admission to their last token.
class DecodeScheduler final : public Scheduler, private Handoffs::Observer {
 public:
  // `transfers` is null for a node that works alone.
  DecodeScheduler(const Environment& environment, const ServingSettings& settings, Pool& pool,
                  Runner& runner, Transfers* transfers);

  // Null for a node that works alone.
  Fleet* fleet() { return handoffs_ ? &handoffs_->fleet() : nullptr; }

  Result<PrefillId> add_prefill(const std::string& address);
  Status check_has_prefill(PrefillId node);
  // Refuses a node that it does not have, and turns kAny into kLocal if it has none.
  Result<PrefillId> resolve(PrefillId wanted);

  void submit(RequestId id, Prompt prompt, const GenerateOptions& options,
              std::unique_ptr<Recipient> recipient);
  // These do nothing if the request has ended.
  void set_mask(RequestId id, TokenMask mask);
  void abort(RequestId id, const Error& why);
  void cancel(RequestId id);

  void fail_all(const Error& why) override;
  std::shared_ptr<const Purging> purge(const std::string& tenant) override;
  Health check_health() override;

 private:
  // All that a preemption leaves of a request's progress, besides its tokens.
  struct Reply {
    Sampler sampler;
    std::optional<ReplyText> text;
    uint64_t token_count = 0;
  };

  // Logits that came before their mask.
  struct Parked {
    std::vector<float> logits;
    std::optional<Drawn> drawn;
    Timer timeout;
  };

  struct Request {
    Lease* lease = nullptr;  // The line's. Null while it has none.
    uint64_t position = 0;   // Those before it are readable.
    uint64_t page_end = 0;   // Of the page that holds that position.
    Report report;
    GenerateOptions options;
    uint64_t quota_tokens;
    std::optional<Reply> reply;  // From when this node starts to compute for it.
    std::optional<TokenMask> mask;
    std::optional<Parked> parked;
    Timer deadline;
  };

  void on_agreed(RequestId id) override;
  void on_granted(RequestId id, Lease& lease, uint64_t cached_count) override;
  void on_pulling(RequestId id, uint64_t cached_count) override;
  void on_pulled(RequestId id, const Delivery& so_far, uint64_t total_bytes) override;
  void on_arrived(RequestId id) override;
  void on_retrying(RequestId id) override;
  void on_computed(RequestId id, uint64_t computed_end, Scores scores) override;
  Draw plan_draw(RequestId id) const override;
  void on_grown(RequestId id) override;
  void on_preempted(RequestId id) override;
  void on_failed(RequestId id, const Error& why) override { abort(id, why); }
  void on_peer_lost(const Error& why) override { auditor_.note_lost_peer(why); }
  Report& report_of(RequestId id) override { return requests_.at(id).report; }

  void take_on(RequestId id, Accepted accepted, const GenerateOptions& options, Report report);
  void run(RequestId id, Request& request);
  void advance_to(RequestId id, Request& request, uint64_t position);
  void park(RequestId id, Request& request, Scores scores);
  void generate(RequestId id, Request& request, Scores scores);
  void feed_last_token(RequestId id, Request& request);
  uint64_t page_end_of(uint64_t position) const;
  bool is_stop_token(const GenerateOptions& options, Token token) const;
  std::string describe_length(const Request& request) const;
  Report retire(RequestId id, const Status& result = {});

  std::optional<Handoffs> handoffs_;
  Sampler::Scratch scratch_;
  std::unordered_map<RequestId, Request> requests_;
};

}  // namespace kvsafe
