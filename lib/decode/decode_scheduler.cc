#include "decode/decode_scheduler.h"

#include <algorithm>

#include "serving/probe.h"

namespace kvsafe {
namespace {

// What its cache leaves of a prompt, if no more than this, costs the replies beside it less than a
// hand-off would cost the prompt.
constexpr uint64_t kMaxLocalTokens = 64;

}  // namespace

Status GenerateOptions::check(uint64_t vocab_size) const {
  if (priority < -kMaxPriority || priority > kMaxPriority) {
    return fail(Code::kInvalidArgument, "priority is {0}, but must be from -{1} to {1}", priority,
                kMaxPriority);
  }
  KVSAFE_TRY(sampling.check(vocab_size));
  return stops ? stops->check(vocab_size, tokenizer != nullptr) : Status();
}

DecodeScheduler::DecodeScheduler(const Environment& environment, const ServingSettings& settings,
                                 Pool& pool, Runner& runner, Transfers* transfers)
    : Scheduler(environment, settings, pool, runner), scratch_(settings.vocab_size) {
  Handoffs::Observer& observer = *this;
  if (transfers) handoffs_.emplace(environment, *transfers, pool.layout().page_tokens(), observer);
}

Result<PrefillId> DecodeScheduler::add_prefill(const std::string& address) {
  if (!handoffs_) {
    return fail(Code::kInvalidState, "the node has no network; give it one with a key file");
  }
  return handoffs_->fleet().add(address);
}

Status DecodeScheduler::check_has_prefill(PrefillId node) {
  if (fleet() && fleet()->has(node)) return {};
  return fail(Code::kInvalidArgument, "prefill node {} was never added, or has been removed",
              static_cast<uint32_t>(node));
}

Result<PrefillId> DecodeScheduler::resolve(PrefillId wanted) {
  if (wanted == PrefillId::kAny) return fleet() && fleet()->size() > 0 ? wanted : PrefillId::kLocal;
  if (wanted != PrefillId::kLocal) KVSAFE_TRY(check_has_prefill(wanted));
  return wanted;
}

void DecodeScheduler::submit(RequestId id, Prompt prompt, const GenerateOptions& options,
                             std::unique_ptr<Recipient> recipient) {
  Report report = open_report(id, prompt, options.trace, std::move(recipient));
  const Result<PrefillId> prefill = resolve(options.prefill);
  if (!prefill) return report_failed(std::move(report), prefill.error());
  GenerateOptions resolved = options;
  resolved.prefill = *prefill;
  std::visit(
      Match{[&](const Rejected& rejected) { report_failed(std::move(report), rejected.why); },
            [&](Accepted&& accepted) {
              take_on(id, std::move(accepted), resolved, std::move(report));
            }},
      admit(id, std::move(prompt), options.pattern));
}

void DecodeScheduler::set_mask(RequestId id, TokenMask mask) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  if (!mask.allows_any()) return abort(id, {Code::kGrammar, "the mask allows no token"});
  Request& request = found->second;
  request.mask = std::move(mask);
  if (const auto parked = std::exchange(request.parked, {})) {
    generate(id, request, {parked->logits, parked->drawn ? &*parked->drawn : nullptr});
  }
}

void DecodeScheduler::abort(RequestId id, const Error& why) {
  if (!requests_.contains(id)) return;
  if (handoffs_) handoffs_->abandon(id, why);
  report_failed(retire(id, fail(why)), why);
}

void DecodeScheduler::cancel(RequestId id) {
  abort(id, {Code::kCancelled, "the request was cancelled"});
}

void DecodeScheduler::fail_all(const Error& why) {
  while (!requests_.empty()) abort(requests_.begin()->first, why);
}

std::shared_ptr<const Purging> DecodeScheduler::purge(const std::string& tenant) {
  auto own = Scheduler::purge(tenant);
  return handoffs_ ? handoffs_->purge(tenant) : std::move(own);
}

Health DecodeScheduler::check_health() {
  Health health = Scheduler::check_health();
  if (!health.readiness || !fleet() || fleet()->size() == 0) return health;
  fleet()->dial(PrefillId::kAny, false);  // A node that is not ready gets no request that would.
  if (!fleet()->connected().empty()) return health;
  return {true, fail(Code::kPeerUnavailable, "none of its {} prefill nodes is connected",
                     fleet()->size())};
}

void DecodeScheduler::take_on(RequestId id, Accepted accepted, const GenerateOptions& options,
                              Report report) {
  auto prompt = accepted.prompt();
  const uint64_t quota_tokens = options.pattern == Pattern::kNone
                                    ? tenants_.quota_of(prompt->scope.tenant).pool_tokens
                                    : UINT64_MAX;
  Request& request = requests_
                         .emplace(id, Request{.report = std::move(report),
                                              .options = options,
                                              .quota_tokens = quota_tokens})
                         .first->second;
  // The last token is never fed back, so even a prompt that fills the context yields one.
  const uint64_t limit = std::min(pool_.limits().max_positions(), quota_tokens);
  request.options.max_tokens = std::min(options.max_tokens, limit - prompt->tokens.size() + 1);
  line_.enrol(
      id, std::move(accepted),
      {prompt->tokens.size() + request.options.max_tokens - 1, options.priority, options.pattern});
  if (const auto timeout = options.timeout) {
    request.deadline = environment_.loop.after(*timeout, [this, id, timeout] {
      abort(id, make_error(Code::kDeadline, "the request did not end within its {} ms",
                           to_ms(*timeout)));
    });
  }
  if (options.prefill == PrefillId::kLocal) return on_agreed(id);
  handoffs_->ask(id, options.prefill,
                 {std::move(prompt), options.pattern, options.priority, options.trace});
}

void DecodeScheduler::on_agreed(RequestId id) {
  Report& report = report_of(id);
  if (!report.is_accepted()) report.accept();
  enter(report, Phase::kQueue);
  line_.join(id);
}

void DecodeScheduler::on_granted(RequestId id, Lease& lease, uint64_t cached_count) {
  Request& request = requests_.at(id);
  request.lease = &lease;
  request.position = cached_count;
  request.page_end = page_end_of(cached_count);
  if (request.reply) return run(id, request);

  request.report.account().cached_tokens = cached_count;
  const PrefillId prefill = request.options.prefill;
  if (prefill == PrefillId::kLocal) return run(id, request);
  const Range lacking{cached_count, handoff::prefilled_positions(lease.prompt()).end};
  if (lacking.size() <=
      (prefill == PrefillId::kAny ? std::min(cached_count, kMaxLocalTokens) : 0)) {
    handoffs_->spare(id);
    return run(id, request);
  }
  enter(request.report, Phase::kHandoff);
  handoffs_->start(id, Arrival::begin(lease, pool_.layout().all_planes(lacking)).value());
}

// A probe is timed from its first progress.
void DecodeScheduler::on_pulling(RequestId id, uint64_t cached_count) {
  Request& request = requests_.at(id);
  request.report.account().cached_tokens = cached_count;
  const Prompt& prompt = request.lease->prompt();
  if (is_probe(prompt)) request.report.progress(0, prompt.tokens.size());
}

void DecodeScheduler::on_pulled(RequestId id, const Delivery& so_far, uint64_t total_bytes) {
  Request& request = requests_.at(id);
  const Prompt& prompt = request.lease->prompt();
  const double share =
      static_cast<double>(so_far.verified_bytes) / static_cast<double>(total_bytes);
  const auto remote_count =
      static_cast<double>(handoff::prefilled_positions(prompt).end - request.position);
  request.report.set_delivery(so_far);
  request.report.progress(request.position + static_cast<uint64_t>(share * remote_count),
                          prompt.tokens.size());
}

void DecodeScheduler::on_arrived(RequestId id) {
  Request& request = requests_.at(id);
  const Prompt& prompt = request.lease->prompt();
  if (is_probe(prompt)) return report_finished(retire(id));
  advance_to(id, request, handoff::prefilled_positions(prompt).end);
  run(id, request);
}

void DecodeScheduler::on_retrying(RequestId id) {
  Request& request = requests_.at(id);
  ++request.report.account().retry_count;
  request.report.set_delivery({});
  enter(request.report, Phase::kAdmission);
  request.lease = nullptr;
  line_.step_back(id);
}

void DecodeScheduler::run(RequestId id, Request& request) {
  Lease& lease = *request.lease;
  if (is_probe(lease.prompt())) return report_finished(retire(id));
  const GenerateOptions& options = request.options;
  const std::span<const Token> prompt = lease.prompt().tokens;
  if (!request.reply) {
    request.reply = Reply{{options.sampling, prompt, options.max_tokens, settings_.vocab_size}};
    if (options.tokenizer) {
      request.reply->text.emplace(options.tokenizer, options.stops ? options.stops->strings()
                                                                   : std::span<const StopString>());
    }
  }
  enter(request.report, Phase::kPrefill);
  line_.allow_preemption(id);
  batcher_.compute(id, lease, request.position, prompt.subspan(request.position),
                   Batcher::Want::kLogits);
}

void DecodeScheduler::advance_to(RequestId id, Request& request, uint64_t position) {
  request.position = position;
  if (position < request.page_end) return;
  request.page_end = page_end_of(position);
  // A reply's pages wait until its lease ends, so that a steady step hashes and allocates nothing.
  if (request.lease->reply().empty()) keeper_.store_written(id);
}

void DecodeScheduler::on_computed(RequestId id, uint64_t computed_end, Scores scores) {
  Request& request = requests_.at(id);
  advance_to(id, request, computed_end);
  if (request.reply.value().token_count == 0) {
    request.report.progress(computed_end, request.report.account().prompt_tokens);
  }
  if (scores.empty()) return;
  if (request.options.mask_timeout && !request.mask) return park(id, request, scores);
  generate(id, request, scores);
}

Draw DecodeScheduler::plan_draw(RequestId id) const {
  const Request& request = requests_.at(id);
  const Reply& reply = request.reply.value();
  Draw draw = reply.sampler.plan_draw();
  draw.needs_logits |=
      request.options.mask_timeout || reply.token_count < request.options.kept_logits;
  return draw;
}

// It leaves the batch until its mask comes, so nobody else waits.
void DecodeScheduler::park(RequestId id, Request& request, Scores scores) {
  const Duration timeout = request.options.mask_timeout.value();
  enter(request.report, Phase::kMask);
  request.parked =
      Parked{{scores.logits.begin(), scores.logits.end()},
             scores.drawn ? std::optional(*scores.drawn) : std::nullopt,
             environment_.loop.after(timeout, [=, this] {
               abort(id, make_error(Code::kGrammar, "no mask came within {} ms", to_ms(timeout)));
             })};
}

void DecodeScheduler::generate(RequestId id, Request& request, Scores scores) {
  if (request.report.phase() != Phase::kDecode) enter(request.report, Phase::kDecode);
  auto& [sampler, text, count] = request.reply.value();
  const Result<Sample> sample =
      sampler.next(scores, scratch_, request.mask ? &*request.mask : nullptr);
  request.mask.reset();
  if (!sample) return abort(id, sample.error());
  const bool is_stop = is_stop_token(request.options, sample->token);
  const bool is_last = ++count == request.options.max_tokens || is_stop;
  const Status told = request.report.token(*sample, text ? text->push(sample->token, is_last) : "");
  if (!told) return abort(id, told.error());

  if (const uint32_t number = text ? text->stop_string() : 0; number != 0) {
    report_finished(retire(id), Code::kStop,
                    fmt::format("the model produced stop string {}", number), number);
  } else if (is_stop) {
    report_finished(retire(id), Code::kStop, "the model produced a stop token");
  } else if (is_last) {
    std::string message = describe_length(request);
    report_finished(retire(id), Code::kLength, std::move(message));
  } else {
    request.lease->extend(sample->token);
    const bool starts_page = request.position + pool_.layout().page_tokens() == request.page_end;
    if (starts_page && request.position == request.lease->position_count() && !line_.grow(id)) {
      return enter(request.report, Phase::kPreempted);
    }
    feed_last_token(id, request);
  }
}

void DecodeScheduler::feed_last_token(RequestId id, Request& request) {
  batcher_.compute(id, *request.lease, request.position, request.lease->reply().last(1),
                   Batcher::Want::kLogits);
}

void DecodeScheduler::on_grown(RequestId id) {
  Request& request = requests_.at(id);
  enter(request.report, Phase::kDecode);
  feed_last_token(id, request);
}

// Logits that it has not drawn from are computed again, and are the same to the bit.
void DecodeScheduler::on_preempted(RequestId id) {
  Request& request = requests_.at(id);
  batcher_.remove(id);
  request.lease = nullptr;
  request.parked.reset();
  ++request.report.account().preemption_count;
  enter(request.report, Phase::kPreempted);
}

uint64_t DecodeScheduler::page_end_of(uint64_t position) const {
  return round_up(position + 1, pool_.layout().page_tokens());
}

bool DecodeScheduler::is_stop_token(const GenerateOptions& options, Token token) const {
  if (options.stops && options.stops->contains(token)) return true;
  return !options.ignore_eos && std::ranges::count(settings_.stop_tokens, token) > 0;
}

std::string DecodeScheduler::describe_length(const Request& request) const {
  if (request.position == pool_.limits().max_positions()) {
    return fmt::format("the context of {} tokens is full", request.position);
  }
  if (request.position == request.quota_tokens) {
    return fmt::format("the tenant's quota of {} tokens is full", request.position);
  }
  return fmt::format("max_tokens of {} was reached", request.options.max_tokens);
}

// The lease ends here, before the host hears of the end.
Report DecodeScheduler::retire(RequestId id, const Status& result) {
  let_go(id, result);
  return std::move(requests_.extract(id).mapped().report);
}

}  // namespace kvsafe
