#include "decode/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/hash.h"
#include "kernels/cpu/kernels.h"

namespace kvsafe {
namespace {

// In [0, 1). Hashing the pair keeps the streams of neighbouring seeds unrelated.
double uniform(uint64_t seed, uint64_t draw) {
  const std::array<uint64_t, 2> counter = {seed, draw};
  return static_cast<double>(hash64(std::as_bytes(std::span(counter))) >> 11) * 0x1p-53;
}

// The unnormalised softmax of some logits, computed a block at a time. Blocks are summed in double
// precision, so the tail of a large vocabulary keeps its share.
class Softmax {
 public:
  Softmax(std::span<const float> logits, float peak, float temperature)
      : logits_(logits), peak_(peak), temperature_(temperature) {}

  double total() {
    double sum = 0;
    for (size_t first = 0; first < logits_.size(); first += kBlockSize) sum += weigh(first);
    return sum;
  }

  // The token at which the running sum passes `fraction` of the total. Where rounding leaves it
  // short, the last token that has any weight.
  size_t token_at(double fraction) {
    double target = fraction * total();
    size_t block = 0;
    double before_block = 0;
    double sum = 0;
    for (size_t first = 0; first < logits_.size() && sum <= target; first += kBlockSize) {
      if (const float weight = weigh(first); weight > 0) {
        block = first;
        before_block = sum;
        sum += weight;
      }
    }

    weigh(block);
    target -= before_block;
    size_t token = block;
    for (size_t i = 0; i < block_at(block).size() && target >= 0; ++i) {
      if (weights_[i] > 0) token = block + i;
      target -= weights_[i];
    }
    return token;
  }

 private:
  static constexpr size_t kBlockSize = 512;

  std::span<const float> block_at(size_t first) const {
    return logits_.subspan(first, std::min(kBlockSize, logits_.size() - first));
  }

  float weigh(size_t first) {
    return cpu::best_kernels().softmax_weights(block_at(first), peak_, temperature_,
                                               weights_.data());
  }

  std::span<const float> logits_;
  float peak_;
  float temperature_;
  std::array<float, kBlockSize> weights_{};
};

}  // namespace

// An infinite temperature would make NaN of a logit of minus infinity.
Sampler::Sampler(float temperature, uint64_t seed)
    : temperature_(std::min(temperature, std::numeric_limits<float>::max())), seed_(seed) {}

Result<Sample> Sampler::next(std::span<const float> logits) {
  const float peak = cpu::best_kernels().maximum(logits);
  if (!std::isfinite(peak)) {
    return fail(Code::kRunner,
                "the greatest of the runner's {} logits is {}, so no token can be drawn; check the "
                "weights, or if the model overflows an f16 KV cache, use bf16 or f32",
                logits.size(), peak);
  }
  const size_t token =
      temperature_ > 0
          ? Softmax(logits, peak, temperature_).token_at(uniform(seed_, draw_count_++))
          : static_cast<size_t>(std::find(logits.begin(), logits.end(), peak) - logits.begin());
  const double logprob = double{logits[token]} - peak - std::log(Softmax(logits, peak, 1).total());
  return Sample{static_cast<Token>(token), static_cast<float>(logprob)};
}

}  // namespace kvsafe
