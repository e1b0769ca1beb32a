#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"
#include "base/types.h"

namespace kvsafe {

struct Sample {
  Token token;
  float logprob;  // The log-softmax of the logits, before temperature.
};

// Picks one request's tokens. A draw depends only on the seed, on how many came before it, and on
// its logits.
class Sampler {
 public:
  // `temperature` is not negative. At 0 the highest logit wins, and the lowest id among equals.
  Sampler(float temperature, uint64_t seed);

  // A logit of minus infinity is never drawn. Gives kRunner if all are, or for NaN or infinity.
  Result<Sample> next(std::span<const float> logits);

 private:
  float temperature_;
  uint64_t seed_;
  uint64_t draw_count_ = 0;
};

}  // namespace kvsafe
