#include "decode/preflight.h"

#include <algorithm>
#include <random>

#include "base/invariant.h"
#include "serving/probe.h"

namespace kvsafe {
namespace {

// Repeated, each of these and the next two bytes is a positive number of modest size in every
// floating-point type, 8-bit ones too. NaN would also fail the kernels that rightly mask a tail by
// multiplying it with zero.
constexpr Pattern kFirstPattern{0x3c};
constexpr Pattern kSecondPattern{0x42};

// The 37 positions that a prefill node computes end inside a page of any likely size.
constexpr uint64_t kShortPromptTokens = 38;
constexpr uint64_t kMaxShortReplyTokens = 256;

// A probe may wait in line behind real requests, which have no such limit.
constexpr std::chrono::seconds kProbeTimeout{60};

// The salt is new each time, so that no cache can have any of it.
Prompt make_prompt(uint64_t token_count, uint64_t vocab_size, Entropy& entropy) {
  const auto salt = entropy.draw<Hash128>();
  Prompt prompt{{.tenant = "kvsafe preflight", .salt = salt.hex()},
                std::vector<Token>(token_count)};
  std::minstd_rand random;
  std::ranges::generate(prompt.tokens, [&] { return static_cast<Token>(random() % vocab_size); });
  return prompt;
}

Result<std::string> compare_pool(const char* owner, uint64_t pool_tokens, uint64_t context_tokens) {
  if (pool_tokens < context_tokens) {
    return fail(Code::kPoolTooSmall,
                "the {} pool of {} tokens cannot hold the advertised context of {} tokens; raise "
                "pool_tokens or lower the context",
                owner, pool_tokens, context_tokens);
  }
  return fmt::format("a pool of {} tokens holds the context of {}", pool_tokens, context_tokens);
}

tl::unexpected<Error> unfinished(const Outcome& outcome) {
  return fail(outcome.reason, "{}: {}", name_of(outcome.state), outcome.message);
}

}  // namespace

class Preflight::Listener final : public Recipient {
 public:
  Listener(std::shared_ptr<Preflight> preflight, Function<void(Run)> then)
      : preflight_(std::move(preflight)), then_(std::move(then)) {}

  void on_accepted() override {}

  void on_progress(uint64_t done, uint64_t /*total*/) override {
    if (!first_progress_) first_progress_ = preflight_->loop_.now();
    if (!preflight_->observer_ || preflight_->steps_.front().work_tokens == 0) return;
    preflight_->observer_->on_progress(preflight_->done_tokens_ + done, preflight_->total_tokens_);
  }

  Status on_token(const Sample& sample, std::string_view /*text*/) override {
    invariant(!sample.logits.empty(), "a preflight sees the logits that it compares");
    logits_.push_back(Hasher().add(std::as_bytes(sample.logits)).finish());
    return {};
  }

  void on_end(const Outcome& outcome) override {
    const Instant now = preflight_->loop_.now();
    Run ended{outcome, std::move(logits_), now - first_progress_.value_or(now)};
    preflight_->loop_.post(
        [preflight = preflight_, then = std::move(then_), run = std::move(ended)]() mutable {
          if (preflight->observer_) then(std::move(run));
        });
  }

 private:
  std::shared_ptr<Preflight> preflight_;
  Function<void(Run)> then_;
  std::vector<Hash128> logits_;
  std::optional<Instant> first_progress_;
};

// The short reply is a page long, so that a step ends at every slot of one.
Preflight::Preflight(DecodeScheduler& scheduler, Function<RequestId()> new_id,
                     std::unique_ptr<Observer> observer)
    : scheduler_(scheduler),
      loop_(scheduler.environment().loop),
      new_id_(std::move(new_id)),
      observer_(std::move(observer)),
      context_tokens_(scheduler.pool().limits().context_tokens()),
      short_shape_{
          std::min(kShortPromptTokens, divide_up(scheduler.pool().limits().max_positions(), 2)),
          std::min(scheduler.pool().layout().page_tokens(), kMaxShortReplyTokens) + 1} {}

Result<std::weak_ptr<Preflight>> Preflight::start(DecodeScheduler& scheduler, PrefillId wanted,
                                                  Function<RequestId()> new_id,
                                                  std::unique_ptr<Observer> observer, Kind kind) {
  KVSAFE_ASSIGN(const PrefillId prefill, scheduler.resolve(wanted));
  if (kind == Kind::kLink && prefill == PrefillId::kLocal) {
    return fail(Code::kInvalidArgument, "a link leads to a prefill node; add one, and check that");
  }
  std::shared_ptr<Preflight> preflight(
      new Preflight(scheduler, std::move(new_id), std::move(observer)));
  if (kind == Kind::kOutput) {
    preflight->steps_.push_back({"decode_pool", &Preflight::check_decode_pool, PrefillId::kLocal});
  }
  if (prefill != PrefillId::kAny) {
    preflight->plan(prefill, kind);
  } else {
    for (const PrefillId node : scheduler.fleet()->ids()) preflight->plan(node, kind);
  }
  preflight->loop_.post([preflight] { preflight->begin_next(); });
  preflight->observer_->on_started();
  return preflight;
}

void Preflight::cancel() {
  if (!observer_) return;
  std::exchange(observer_, {})->on_end(fail(Code::kCancelled, "the preflight was cancelled"));
  scheduler_.cancel(request_);
}

void Preflight::plan(PrefillId prefill, Kind kind) {
  if (prefill != PrefillId::kLocal) {
    steps_.push_back({"match", &Preflight::check_match, prefill});
    if (kind == Kind::kLink) return steps_.push_back({"link", &Preflight::check_link, prefill});
    steps_.push_back({"prefill_pool", &Preflight::check_prefill_pool, prefill});
  }
  const uint64_t short_work = 2 * short_shape_.prompt_tokens;
  const uint64_t full_work = 2 * context_tokens_;
  steps_.push_back({"partial_pages", &Preflight::check_partial_pages, prefill, short_work});
  steps_.push_back({"full_context", &Preflight::check_full_context, prefill, full_work});
  steps_.push_back({"one_more", &Preflight::check_one_more, prefill});
  total_tokens_ += short_work + full_work;
}

void Preflight::begin_next() {
  if (!observer_) return;
  if (steps_.empty()) return std::exchange(observer_, {})->on_end(result_);
  step_began_ = loop_.now();
  (this->*steps_.front().begin)();
}

void Preflight::conclude(Result<std::string> seen, const LinkFigures& link) {
  const Step step = steps_.front();
  steps_.pop_front();
  if (!seen && result_) result_ = fail(within(step.name, seen.error()));
  observer_->on_check({step.name, step.prefill, std::move(seen), loop_.now() - step_began_, link});

  done_tokens_ = total_tokens_;
  for (const Step& later : steps_) done_tokens_ -= later.work_tokens;
  if (total_tokens_ > 0) observer_->on_progress(done_tokens_, total_tokens_);
  loop_.post([self = shared_from_this()] { self->begin_next(); });
}

void Preflight::check_decode_pool() {
  conclude(compare_pool("decode", scheduler_.pool().limits().pool_tokens(), context_tokens_));
}

// An empty probe costs the prefill node nothing, but is not agreed without a handshake.
void Preflight::check_match() {
  run_probe(0, [this](const Run& probe) {
    const PrefillId prefill = steps_.front().prefill;
    const std::optional<PeerId> peer = scheduler_.fleet()->peer_of(prefill);
    if (!peer) {
      while (steps_.size() > 1 && steps_[1].prefill == prefill) steps_.erase(steps_.begin() + 1);
      return conclude(probe.outcome.state == State::kFinished
                          ? fail(Code::kPeerUnavailable, "the prefill node has gone")
                          : fail(Error{probe.outcome.reason, probe.outcome.message}));
    }
    const Identity& theirs = scheduler_.fleet()->peers().identity_of(*peer);
    prefill_context_tokens_ = theirs.context_tokens;
    prefill_pool_tokens_ = theirs.pool_tokens;
    if (theirs.context_tokens < context_tokens_) {
      return conclude(fail(Code::kMismatch,
                           "the prefill node's context of {} tokens is shorter than the advertised "
                           "{}; give both nodes the same",
                           theirs.context_tokens, context_tokens_));
    }
    conclude(fmt::format("the same key, model and KV format, and a context of {} tokens",
                         theirs.context_tokens));
  });
}

void Preflight::check_prefill_pool() {
  conclude(compare_pool("prefill", prefill_pool_tokens_, context_tokens_));
}

void Preflight::check_one_more() {
  const uint64_t token_count = context_tokens_ + 1;
  run({token_count, 1}, Pattern::kNone, [this, token_count](const Run& run) {
    const State state = run.outcome.state;
    const Code reason = run.outcome.reason;
    if (state == State::kRejected &&
        (reason == Code::kContextExceeded || reason == Code::kPoolTooSmall)) {
      return conclude(fmt::format("a prompt of {} tokens is rejected", token_count));
    }
    const Code why = state == State::kFinished ? Code::kContextExceeded : reason;
    conclude(fail(why, "a prompt of {} tokens was not rejected as too long, but {}: {}",
                  token_count, name_of(state), run.outcome.message));
  });
}

void Preflight::check_link() {
  const Layout& layout = scheduler_.pool().layout();
  const LinkMeter::Room room{
      .page_tokens = layout.page_tokens(),
      .page_bytes = layout.page_bytes(),
      .context_tokens = std::min(context_tokens_, prefill_context_tokens_),
      .pool_tokens = std::min(scheduler_.pool().limits().pool_tokens(), prefill_pool_tokens_)};
  if (std::min(room.context_tokens, room.pool_tokens) < 2) {
    return conclude(fail(Code::kContextExceeded,
                         "no KV moves unless both nodes hold a prompt of 2 tokens; raise the "
                         "context and the pool"));
  }
  measure(LinkMeter(room, loop_.now()));
}

void Preflight::measure(LinkMeter meter) {
  const std::optional<uint64_t> position_count = meter.next();
  if (!position_count) return conclude(meter.describe(), meter.figures());
  run_probe(*position_count, [this, meter = std::move(meter)](const Run& run) mutable {
    if (run.outcome.state != State::kFinished) return conclude(unfinished(run.outcome));
    meter.record(run.outcome.delivery, run.since_progress, loop_.now());
    measure(std::move(meter));
  });
}

void Preflight::run_twice(Shape shape) {
  const auto compare = [shape](const Run& first, const Run& second) -> Result<std::string> {
    if (second.outcome.state != State::kFinished) return unfinished(second.outcome);
    const auto differing = std::ranges::mismatch(first.logits, second.logits).in1;
    if (differing != first.logits.end()) {
      return fail(Code::kRunner,
                  "the logits at position {} depend on what the pages held before: a runner reads "
                  "slots that were not written, skips writing some, or is not deterministic",
                  shape.prompt_tokens - 1 + (differing - first.logits.begin()));
    }
    return fmt::format("the logits are bit-identical on two fill patterns, at a length of {}",
                       shape.prompt_tokens - 1 + first.logits.size());
  };
  run(shape, kFirstPattern, [=, this](Run first) {
    if (first.outcome.state != State::kFinished) return conclude(unfinished(first.outcome));
    done_tokens_ += shape.prompt_tokens;
    run(shape, kSecondPattern, [this, compare, first = std::move(first)](const Run& second) {
      conclude(compare(first, second));
    });
  });
}

void Preflight::run(Shape shape, Pattern pattern, Function<void(Run)> then) {
  submit(make_prompt(shape.prompt_tokens, scheduler_.settings().vocab_size,
                     scheduler_.environment().entropy),
         {.max_tokens = shape.max_tokens, .ignore_eos = true, .pattern = pattern}, std::move(then));
}

void Preflight::run_probe(uint64_t position_count, Function<void(Run)> then) {
  submit(make_probe(position_count),
         {.max_tokens = 1, .timeout = kProbeTimeout, .pattern = kProbeDestinationPattern},
         std::move(then));
}

void Preflight::submit(Prompt prompt, GenerateOptions options, Function<void(Run)> then) {
  options.kept_logits = UINT64_MAX;
  request_ = new_id_();
  options.prefill = steps_.front().prefill;
  scheduler_.submit(request_, std::move(prompt), options,
                    std::make_unique<Listener>(shared_from_this(), std::move(then)));
}

}  // namespace kvsafe
