#include "decode/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/hash.h"

namespace kvsafe {
namespace {

Status check_range(const char* name, float value, float least, float most) {
  if (value >= least && value <= most) return {};
  return fail(Code::kInvalidArgument, "{} is {}, but must be from {} to {}", name, value, least,
              most);
}

// In [0, 1). Hashing the pair keeps the streams of neighbouring seeds unrelated.
double uniform(uint64_t seed, uint64_t draw) {
  const std::array<uint64_t, 2> counter = {seed, draw};
  return static_cast<double>(hash64(std::as_bytes(std::span(counter))) >> 11) * 0x1p-53;
}

// The score of a token that has this weight, from 0 to 1.
float score_of(double weight, float peak, float temperature) {
  const double score = peak + temperature * std::log(std::min(weight, 1.0));
  return static_cast<float>(std::max<double>(score, kLowestScore));
}

// Puts the best `count` of a list into `top`, with their scores; among equals, the lowest ids.
void list_best(const Shortlist& shortlist, size_t count, std::vector<TokenLogprob>& top) {
  for (size_t index = 0; index < shortlist.tokens().size(); ++index) {
    const float score = shortlist.scores()[index];
    if (top.size() == count) {
      if (score <= top.back().logprob) continue;
      top.pop_back();
    }
    top.insert(std::ranges::upper_bound(top, score, std::greater(), &TokenLogprob::logprob),
               {shortlist.tokens()[index], score});
  }
}

}  // namespace

Status SamplingOptions::check(uint64_t vocab_size) const {
  KVSAFE_TRY(check_range("temperature", temperature, 0, std::numeric_limits<float>::max()));
  if (std::isnan(top_p) || top_p <= 0 || top_p > 1) {
    return fail(Code::kInvalidArgument, "top_p is {}, but must be above 0 and at most 1", top_p);
  }
  KVSAFE_TRY(check_range("min_p", min_p, 0, 1));
  KVSAFE_TRY(check_range("repetition_penalty", penalties.repetition, 0.01F, 100));
  KVSAFE_TRY(check_range("frequency_penalty", penalties.frequency, -2, 2));
  KVSAFE_TRY(check_range("presence_penalty", penalties.presence, -2, 2));
  if (top_logprobs > KVSAFE_MAX_TOP_LOGPROBS) {
    return fail(Code::kInvalidArgument, "top_logprobs is {}, but must be at most {}", top_logprobs,
                int{KVSAFE_MAX_TOP_LOGPROBS});
  }
  return bias ? bias->check(vocab_size) : Status();
}

Sampler::Scratch::Scratch(size_t vocab_size) : row(vocab_size), shortlist(vocab_size) {
  scores.reserve(vocab_size);
  top.reserve(KVSAFE_MAX_TOP_LOGPROBS);
}

Sampler::Sampler(SamplingOptions options, std::span<const Token> prompt, uint64_t max_tokens,
                 uint64_t vocab_size)
    : options_(std::move(options)) {
  if (options_.top_k >= vocab_size) options_.top_k = 0;
  if (options_.penalties != Penalties()) {
    penaliser_.emplace(options_.penalties, prompt, max_tokens, vocab_size);
  }
}

Draw Sampler::plan_draw() const {
  return {uniform(options_.seed, draw_count_), options_.temperature,
          !is_plain() || options_.top_logprobs > 0};
}

// A runner's own total is used wherever there is one, so that no option changes a log-probability.
Result<Sample> Sampler::next(Scores scores, Scratch& scratch, const TokenMask* mask) {
  const std::span<const float> logits = scores.logits;
  const Drawn* const drawn = scores.drawn;
  ScoreRow& row = scratch.row;
  row.view(logits);
  const float peak = drawn ? drawn->peak : row.peak();
  if (!std::isfinite(peak)) {
    return fail(Code::kRunner,
                "the greatest of the runner's {}logits is {}, so no token can be drawn; check the "
                "weights, or if the model overflows an f16 KV cache, use bf16 or f32",
                logits.empty() ? "" : fmt::format("{} ", logits.size()), peak);
  }
  const double log_total = std::log(drawn ? drawn->total_weight : row.total_weight(1));
  const auto logprob_at = [&](double logit) {
    return static_cast<float>(logit - peak - log_total);
  };
  const auto logprob_of = [&](Token token) { return logprob_at(logits[token]); };

  scratch.top.clear();
  if (options_.top_logprobs > 0) {
    scratch.shortlist.take_best(row, options_.top_logprobs);
    list_best(scratch.shortlist, options_.top_logprobs, scratch.top);
    for (TokenLogprob& entry : scratch.top) entry.logprob = logprob_of(entry.token);
  }

  if (drawn && !mask && is_plain()) {
    ++draw_count_;
    return Sample{drawn->token, logprob_at(drawn->logit), scratch.top, logits};
  }
  if (mask || options_.bias || penaliser_) KVSAFE_TRY(adjust(logits, scratch, mask));
  const Token token = options_.temperature > 0 ? draw(row, scratch.shortlist) : row.best();
  if (penaliser_) penaliser_->record(token);
  return Sample{token, logprob_of(token), scratch.top, logits};
}

// Makes the scratch row a view of a changed copy of the logits.
Status Sampler::adjust(std::span<const float> logits, Scratch& scratch,
                       const TokenMask* mask) const {
  scratch.scores.assign(logits.begin(), logits.end());
  if (mask) mask->apply_to(scratch.scores);
  if (options_.bias) options_.bias->add_to(scratch.scores);
  if (penaliser_) penaliser_->apply_to(scratch.scores);
  scratch.row.view(scratch.scores);
  if (std::isfinite(scratch.row.peak())) return {};
  if (mask) {
    return fail(Code::kGrammar, "the mask allows only tokens that the model or the bias bans");
  }
  return fail(Code::kInvalidArgument, "the logit bias bans every token that the model allows");
}

Token Sampler::draw(ScoreRow& row, Shortlist& shortlist) {
  const double fraction = uniform(options_.seed, draw_count_++);
  const float temperature = options_.temperature;
  const double top_p = options_.top_p;
  if (!filters()) return row.token_at(fraction, temperature);

  // What top-p takes a share of: the weight of all that top-k keeps.
  double total = 0;
  float floor = score_of(options_.min_p, row.peak(), temperature);
  if (options_.top_k > 0) {
    shortlist.take_best(row, options_.top_k);
    total = shortlist.weigh(row.peak(), temperature);
    shortlist.drop_below(floor);
  } else {
    if (top_p < 1) {
      total = row.total_weight(temperature);
      // Even a whole vocabulary of tokens lighter than this would not fill what top-p leaves out.
      const double negligible = (1 - top_p) * total / static_cast<double>(row.size());
      floor = std::max({floor, score_of(negligible, row.peak(), temperature),
                        shortlist.floor_for(row, temperature, top_p * total)});
    }
    shortlist.take_from(row, floor);
    shortlist.weigh(row.peak(), temperature);
  }
  if (top_p < 1) shortlist.keep_weight(top_p * total);
  return shortlist.token_at(fraction);
}

}  // namespace kvsafe
