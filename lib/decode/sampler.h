#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/result.h"
#include "decode/logit_bias.h"
#include "decode/penalties.h"
#include "decode/shortlist.h"
#include "decode/token_mask.h"
#include "request/sample.h"

namespace kvsafe {

// They apply in the order of transformers: bias, penalties, temperature, top-k, top-p, min-p.
struct SamplingOptions {
  float temperature = 0;  // At 0 the highest score wins, and the lowest id among equals.
  uint64_t seed = 0;
  uint32_t top_k = 0;  // 0: all.
  float top_p = 1;
  float min_p = 0;
  Penalties penalties;
  std::shared_ptr<const LogitBias> bias;  // May be null.
  uint32_t top_logprobs = 0;

  Status check(uint64_t vocab_size) const;
};

// Picks one request's tokens. A draw depends only on the options, the tokens before it, and its
// logits.
class Sampler {
 public:
  // Memory that all the samplers of a thread share. No value in it outlasts a draw.
  struct Scratch {
    // Takes all the memory that a draw from so many logits can need.
    explicit Scratch(size_t vocab_size);
    // That memory, less a thousandth or so for the row's summaries.
    static uint64_t size_bytes(uint64_t vocab_size) {
      return Shortlist::size_bytes(vocab_size) + vocab_size * sizeof(float);
    }

    ScoreRow row;
    Shortlist shortlist;
    std::vector<float> scores;
    std::vector<TokenLogprob> top;
  };

  // `options` have passed their check.
  Sampler(SamplingOptions options, std::span<const Token> prompt, uint64_t max_tokens,
          uint64_t vocab_size);

  // A logit of minus infinity is never drawn. Gives kRunner if all are, or for NaN or infinity.
  // The result points into `scratch`. A mask applies before all the options.
  Result<Sample> next(Scores scores, Scratch& scratch, const TokenMask* mask = nullptr);

  // What to ask of a runner for the next token. With a mask it needs the logits too.
  Draw plan_draw() const;

 private:
  bool filters() const { return options_.top_k > 0 || options_.top_p < 1 || options_.min_p > 0; }
  // Whether a runner's own draw will do.
  bool is_plain() const {
    return !options_.bias && !penaliser_ && (options_.temperature == 0 || !filters());
  }
  Status adjust(std::span<const float> logits, Scratch& scratch, const TokenMask* mask) const;
  Token draw(ScoreRow& row, Shortlist& shortlist);

  SamplingOptions options_;
  std::optional<Penaliser> penaliser_;
  uint64_t draw_count_ = 0;
};

}  // namespace kvsafe
