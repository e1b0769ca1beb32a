#pragma once

// Draws a token from a row of logits. Each thread takes a stretch of the vocabulary, in order.

#include "kernels/cuda/warp.h"

namespace kvsafe::cuda {

class Stretch {
 public:
  KVSAFE_DEVICE Stretch(const float* logits, uint32_t size) : logits_(logits) {
    const auto length = static_cast<uint32_t>(parts_of(size, uint64_t{4} * kThreads) * 4);
    begin_ = thread_index() * length;
    end_ = lesser(begin_ + length, size);
  }

  template <typename Visit>
  KVSAFE_DEVICE void for_each(Visit visit) const {
    constexpr uint32_t kRound = 8;  // Loads in flight together.
    for (uint32_t first = begin_; first < end_; first += 4 * kRound) {
      std::array<Chunk, kRound> chunks{};
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < kRound; ++i) {
        if (const uint32_t at = first + 4 * i; at < end_) chunks[i] = load_chunk(logits_ + at);
      }
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < 4 * kRound; ++i) {
        if (first + i < end_) visit(first + i, float_of(chunks[i / 4].words[i % 4]));
      }
    }
  }

 private:
  const float* logits_;
  uint32_t begin_;
  uint32_t end_;
};

// Every thread's value, for every thread, until the next call.
KVSAFE_DEVICE const float* share(float value) {
  sync_block();
  shared_floats()[thread_index()] = value;
  sync_block();
  return shared_floats();
}

KVSAFE_DEVICE double sum_of_threads(const float* values) {
  double sum = 0;
  for (uint32_t thread = 0; thread < kThreads; ++thread) sum += values[thread];
  return sum;
}

// Finds where a running sum of weights passes a target. If rounding leaves the sum short, that is
// the last place with any weight.
struct Search {
  KVSAFE_DEVICE void add(uint32_t index, float weight) {
    if (left < 0 || weight <= 0) return;
    found = index;
    left_there = left;
    left -= weight;
  }

  double left;
  double left_there = 0;
  uint32_t found = 0;
};

KVSAFE_DEVICE void sample(const Sample& job) {
  const float* const logits = job.logits[block_index()];
  const Draw draw = job.draws[block_index()];
  Drawn& drawn = job.drawn[block_index()];
  const Stretch own(logits, job.logits.columns);

  float best = -INFINITY;
  uint32_t token = 0;
  bool has_nan = false;
  own.for_each([&](uint32_t index, float logit) {
    has_nan |= logit != logit;
    token = logit > best ? index : token;
    best = fmaxf(best, logit);
  });
  has_nan = any_in_block(has_nan);
  const float* const bests = share(best);
  uint32_t winner = 0;
  for (uint32_t thread = 1; thread < kThreads; ++thread) {
    if (bests[thread] > bests[winner]) winner = thread;
  }
  const float peak = has_nan ? NAN : bests[winner];
  if (has_nan || fabsf(peak) == INFINITY) {
    if (thread_index() == 0) drawn = {0, peak, peak, 0};
    return;
  }

  // A float could not hold the reciprocal of a tiny temperature.
  const double coldness = kLog2E / double{draw.temperature > 0 ? draw.temperature : 1};
  const auto weight_of = [&](float logit, double factor) {
    return two_to_the(static_cast<float>((logit - peak) * factor));
  };
  const auto share_weights = [&](double factor) {
    double sum = 0;
    own.for_each([&](uint32_t /*index*/, float logit) { sum += weight_of(logit, factor); });
    return share(static_cast<float>(sum));
  };
  const double total_weight = sum_of_threads(share_weights(kLog2E));
  if (draw.temperature > 0) {
    const float* const weights = share_weights(coldness);
    Search among_threads{draw.fraction * sum_of_threads(weights)};
    for (uint32_t thread = 0; thread < kThreads; ++thread) {
      among_threads.add(thread, weights[thread]);
    }
    winner = among_threads.found;
    if (thread_index() != winner) return;
    Search within{among_threads.left_there};
    own.for_each(
        [&](uint32_t index, float logit) { within.add(index, weight_of(logit, coldness)); });
    token = within.found;
  }
  if (thread_index() == winner) drawn = {token, logits[token], peak, total_weight};
}

}  // namespace kvsafe::cuda
