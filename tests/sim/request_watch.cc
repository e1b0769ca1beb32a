#include "tests/sim/request_watch.h"

#include <algorithm>
#include <cstring>

namespace kvsafe::sim {
namespace {

TokenMask mask_of(uint64_t bits) {
  return {std::array{static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)},
          toy::kVocabSize};
}

}  // namespace

void RequestWatch::submit(Run& run, OpenWatches& open, const Blueprint& deployment, Process& node,
                          Prompt prompt, const GenerateOptions& options,
                          std::optional<Duration> cancel_delay, StopOracle stops) {
  ++run.totals.requests;
  std::unique_ptr<RequestWatch> watch(
      new RequestWatch(run, open, deployment, node, prompt, options));
  watch->stops_ = std::move(stops);
  run.trace("request {} to {}: {} tokens of tenant \"{}\", for up to {}, by prefill {}",
            watch->number_, node.blueprint().address, prompt.tokens.size(), prompt.scope.tenant,
            options.max_tokens, static_cast<int32_t>(options.prefill));
  if (cancel_delay) watch->cancel_after(*cancel_delay);
  watch->give_mask();
  node.post(
      [&node, prompt = std::move(prompt), watch = std::move(watch)](Machine& machine) mutable {
        const RequestId id = watch->id_;
        GenerateOptions given = watch->options_;
        given.prefill = node.id_of(given.prefill);
        machine.decode().submit(id, std::move(prompt), given, std::move(watch));
      });
}

RequestWatch::RequestWatch(Run& run, OpenWatches& open, const Blueprint& deployment, Process& node,
                           const Prompt& prompt, const GenerateOptions& options)
    : Watch(run, open, node),
      id_(node.new_request_id()),
      options_(options),
      prompt_tokens_(prompt.tokens.size()),
      token_bytes_(deployment.token_bytes),
      conversation_(prompt),
      marks_{History::start(prompt.scope, number_)},
      is_valid_(!prompt.tokens.empty() && std::ranges::max(prompt.tokens) < toy::kVocabSize),
      fits_some_route_(prompt_tokens_ <= node.blueprint().max_tokens()),
      fits_every_route_(fits_some_route_),
      oracle_(deployment.token_bytes),
      sampler_(options.sampling, std::span(prompt.tokens).first(is_valid_ ? prompt_tokens_ : 0),
               options.max_tokens, toy::kVocabSize) {
  for (const Token token : prompt.tokens) {
    oracle_.feed(token);
    marks_.push_back(run.history.extend(marks_.back(), token));
  }
  if (options.prefill == PrefillId::kLocal) return;

  std::span prefills = deployment.prefills;
  if (options.prefill != PrefillId::kAny) {
    prefills = prefills.subspan(static_cast<size_t>(options.prefill) - 1, 1);
  }
  const auto fits = [&](const NodeBlueprint& of) { return prompt_tokens_ <= of.max_tokens(); };
  fits_some_route_ &= std::ranges::any_of(prefills, fits);
  fits_every_route_ &= std::ranges::all_of(prefills, fits);
}

RequestWatch::~RequestWatch() {
  if (has_ended()) return;
  if (node_.is_being_killed()) {
    ++run_.totals.lost;
  } else {
    count(was_accepted_ ? State::kFailed : State::kRejected,
          node_.has_starved() ? Code::kInternal : Code::kShuttingDown);
  }
}

void RequestWatch::on_accepted() {
  if (!check_is_open()) return;
  if (std::exchange(was_accepted_, true)) {
    run_.violation("end state", "request {} was accepted twice", number_);
  }
  if (!is_valid_ || (!fits_some_route_ && !run_.excuses_anything(began_))) {
    run_.violation("admission", "request {} of {} tokens was accepted", number_, prompt_tokens_);
  }
}

void RequestWatch::on_progress(uint64_t done, uint64_t total) {
  if (!check_is_open()) return;
  if (!was_accepted_ || total != prompt_tokens_ || done > total || done < progress_) {
    run_.violation("output", "request {} of {} tokens went from {} to {} of {}", number_,
                   prompt_tokens_, progress_, done, total);
  }
  progress_ = done;
}

Status RequestWatch::on_token(const Sample& sample, std::string_view text) {
  const Shelter shelter;
  if (!check_is_open()) return {};
  const auto exact = oracle_.logits();
  const TokenMask mask = mask_of(mask_bits_);
  const Sample due =
      sampler_.next({exact}, scratch_, options_.mask_timeout ? &mask : nullptr).value();
  const Token token = sample.token;
  if (!was_accepted_ || due_finish_ || has_spoilt_mask_) {
    run_.violation("output", "request {} got token {} out of turn", number_, token_count_);
  } else if (!std::ranges::equal(std::as_bytes(sample.logits), std::as_bytes(std::span(exact))) ||
             token != due.token || (mask_bits_ >> token & 1) == 0 ||
             sample.logprob != due.logprob || !std::ranges::equal(sample.top, due.top)) {
    run_.violation("output", "token {} of request {} is not exact", token_count_, number_);
  }
  ++run_.totals.tokens;
  oracle_.feed(token);
  conversation_.tokens.push_back(token);
  marks_.push_back(run_.history.extend(marks_.back(), token));
  ++token_count_;

  const NodeBlueprint& node = node_.blueprint();
  if (std::ranges::count(stops_.tokens, token) > 0 ||
      (!options_.ignore_eos && std::ranges::count(node.serving.stop_tokens, token) > 0)) {
    due_finish_ = Code::kStop;
  } else if (token_count_ == options_.max_tokens ||
             prompt_tokens_ + token_count_ > node.max_tokens()) {
    due_finish_ = Code::kLength;
  }
  check_text(token, text);
  if (!due_finish_) give_mask();
  return {};
}

// Before or after its logits. It allows two tokens at least, since a bias may ban one.
void RequestWatch::give_mask() {
  if (!options_.mask_timeout) return;
  Random& random = run_.random;
  mask_bits_ = (random.one_in(4) ? 0 : random.any()) | uint64_t{3}
                                                           << random.below(toy::kVocabSize - 1);
  for (const Fault fault : {Fault::kEmptyMask, Fault::kMissingMask}) {
    if (!run_.chance_of(fault)) continue;
    run_.struck(fault);
    has_spoilt_mask_ = true;
    if (fault == Fault::kMissingMask) return;
  }
  act_after(random.scale(*options_.mask_timeout / 4),
            [id = id_, bits = has_spoilt_mask_ ? 0 : mask_bits_](Machine& machine) {
              machine.decode().set_mask(id, mask_of(bits));
            });
}

void RequestWatch::check_cached(uint64_t token_count) const {
  if (token_count == 0 || !run_.knows_all_prompts()) return;
  if (token_count >= prompt_tokens_ || !run_.history.has_recurred(marks_[token_count])) {
    run_.violation("cache", "request {} found {} tokens that no other of its scope has had",
                   number_, token_count);
  }
}

void RequestWatch::check_text(Token token, std::string_view text) {
  if (options_.tokenizer) spelt_ += options_.tokenizer->bytes_of(token);
  shown_ += text;
  const StopOracle::Verdict due = stops_.judge(spelt_, due_finish_.has_value());
  if (shown_ != due.shown) {
    run_.violation("output", "request {} has shown \"{}\", not \"{}\"", number_, shown_, due.shown);
  }
  due_stop_string_ = due.stop_string;
  if (due_stop_string_ != 0) due_finish_ = Code::kStop;
}

void RequestWatch::on_end(const Outcome& outcome) {
  if (!close()) return;
  run_.trace("request {} is {} after {} tokens: {}: {}", number_, name_of(outcome.state),
             token_count_, name_of(outcome.reason), outcome.message);
  count(outcome.state, outcome.reason);
  if (options_.timeout && run_.now() > began_ + *options_.timeout &&
      !run_.excuses(Code::kDeadline, began_)) {
    run_.violation("progress", "request {} outlived its deadline", number_);
  }
  const Account& account = outcome.account;
  // One that has lost its connection may find its own pages on the same prefill node.
  if (account.retry_count == 0 || conversation_.scope.tenant.empty()) {
    check_cached(account.cached_tokens);
  }
  run_.totals.cached_tokens += account.cached_tokens;
  run_.totals.preemptions += account.preemption_count;
  run_.totals.retries += account.retry_count;
  if (outcome.state == State::kFinished) {
    run_.history.last_conversation = std::move(conversation_);
    return check_finished(outcome);
  }

  const State due = outcome.reason == Code::kCancelled ? State::kCancelled
                    : was_accepted_                    ? State::kFailed
                                                       : State::kRejected;
  if (outcome.state != due || outcome.reason < Code::kInvalidArgument || outcome.message.empty()) {
    run_.violation("end state", "request {} should be {}, but is {}: {}: {}", number_, name_of(due),
                   name_of(outcome.state), name_of(outcome.reason), outcome.message);
  } else if (!has_cause(outcome) && !run_.excuses(outcome.reason, began_)) {
    run_.violation("blame", "nothing accounts for request {} being {}: {}: {}", number_,
                   name_of(outcome.state), name_of(outcome.reason), outcome.message);
  }
}

void RequestWatch::check_finished(const Outcome& outcome) const {
  if (outcome.reason != due_finish_ || outcome.stop_string != due_stop_string_) {
    run_.violation("output", "request {} finished with {} after {} tokens", number_,
                   name_of(outcome.reason), token_count_);
  }
  // What it did not pull it had cached; and with enough of that, it may have pulled nothing.
  const uint64_t bytes = outcome.delivery.verified_bytes;
  const bool is_local = options_.prefill == PrefillId::kLocal;
  if (bytes % token_bytes_ != 0 || (is_local && bytes > 0)) {
    run_.violation("output", "request {} finished with {} bytes verified", number_, bytes);
  } else if (!is_local && (bytes > 0 || outcome.account.cached_tokens == 0)) {
    check_cached(prompt_tokens_ - 1 - bytes / token_bytes_);
  }
}

bool RequestWatch::has_cause(const Outcome& outcome) const {
  switch (outcome.reason) {
    case Code::kCancelled:
      return was_cancelled_;
    case Code::kDeadline:
      if (!options_.timeout || run_.now() < began_ + *options_.timeout) return false;
      run_.struck(Fault::kDeadline);
      return true;
    case Code::kInvalidPrompt:
      return !is_valid_;
    case Code::kContextExceeded:
    case Code::kPoolTooSmall:
    case Code::kQuotaExceeded:
      // One prefill node's refusal is the answer only if no other would have taken it. But
      // nodes do not tell their quotas, and only three are asked.
      return !was_accepted_ && !fits_every_route_ &&
             (!fits_some_route_ || run_.excuses(Code::kMismatch, began_) ||
              run_.excuses(Code::kInvalidArgument, began_) ||
              (outcome.reason == Code::kQuotaExceeded && run_.fleet_size));
    case Code::kGrammar:
      return has_spoilt_mask_;
    case Code::kOverloaded:
      return !was_accepted_ && run_.is_busy();
    default:
      return false;
  }
}

void RequestWatch::count(State state, Code reason) {
  ++run_.totals.ended_as(state, reason);
  run_.record(number_ << 16 | static_cast<uint64_t>(reason) << 8 | token_count_);
  ++node_.heard.at(static_cast<size_t>(state));
}

}  // namespace kvsafe::sim
