#pragma once

// Matrix products on tensor cores. The inputs are cut into steps of 32. Warp w sums steps w, w + 4
// and so on, and the four warps' sums are then added in order, whatever the tile.

#include "kernels/cuda/warp.h"

namespace kvsafe::cuda {

// Eight numbers, each as the sum of two of 16 bits. A dot product does not care which inputs share
// a lane, so a lane loads eight neighbours, and gives four to each of two products.
struct Split {
  Chunk coarse;
  Chunk fine;
};

KVSAFE_DEVICE Split load_and_split(Element element, const float* from) {
  const std::array<Chunk, 2> chunks = {load_chunk(from), load_chunk(from + 4)};
  Split split;
  KVSAFE_UNROLL
  for (size_t i = 0; i < 4; ++i) {
    const float low = float_of(chunks[i / 2].words[i % 2 * 2]);
    const float high = float_of(chunks[i / 2].words[i % 2 * 2 + 1]);
    const uint32_t coarse = split.coarse.words[i] = pack(element, low, high);
    split.fine.words[i] =
        pack(element, low - unpack(element, coarse, 0), high - unpack(element, coarse, 1));
  }
  return split;
}

// `upper` and `lower` are of rows g and g + 8.
KVSAFE_DEVICE void multiply_step(Element element, const Chunk& upper, const Chunk& lower,
                                 const Chunk& column, Sums& sums) {
  KVSAFE_UNROLL
  for (uint32_t i = 0; i < 4; i += 2) {
    multiply_add(element, {upper.words[i], lower.words[i], upper.words[i + 1], lower.words[i + 1]},
                 {column.words[i], column.words[i + 1]}, sums);
  }
}

template <Element kStored, uint32_t kOutputs, uint32_t kRows>
class Product {
 public:
  KVSAFE_DEVICE explicit Product(const Multiply& job) : job_(job) {
    // Neighbouring blocks share their weights, which are the larger side.
    const auto row_tiles = static_cast<uint32_t>(parts_of(job.row_count, kRows));
    first_row_ = block_index() % row_tiles * kRows;
    first_output_ = block_index() / row_tiles * kOutputs;
  }

  KVSAFE_DEVICE void run() {
    constexpr uint32_t kStride = kWarps * kRowAlignment;
    const auto size = static_cast<uint32_t>(padded(job_.weights.columns));
    uint32_t first = thread_index() / kLanes * kRowAlignment + lane_index() % 4 * 8;
    // Loading several steps' weights at once is what lets a few rows use the memory's bandwidth.
    for (; first < size; first += kDepth * kStride) {
      std::array<Weights, kDepth> weights{};
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < kDepth; ++i) {
        if (first + i * kStride < size) weights[i] = load_weights(first + i * kStride);
      }
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < kDepth; ++i) {
        if (first + i * kStride < size) add_step(weights[i], first + i * kStride);
      }
    }
    write();
  }

 private:
  static constexpr Element kElement = kStored == Element::kF32 ? Element::kBf16 : kStored;
  static constexpr uint32_t kDepth = kOutputs == Multiply::kNarrowOutputs ? 4 : 1;
  using Weights = std::array<Split, kOutputs / 8>;

  // A tile that overhangs reads the last output or row again, and never writes what comes of it.
  KVSAFE_DEVICE Weights load_weights(uint32_t input) const {
    Weights weights{};
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < weights.size(); ++i) {
      const uint32_t output =
          lesser(first_output_ + 8 * i + lane_index() / 4, job_.weights.rows - 1);
      const uint64_t index = output * padded(job_.weights.columns) + input;
      if constexpr (kStored == Element::kF32) {
        weights[i] =
            load_and_split(kElement, reinterpret_cast<const float*>(job_.weights.data) + index);
      } else {
        weights[i].coarse = load_chunk(job_.weights.data + 2 * index);
      }
    }
    return weights;
  }

  KVSAFE_DEVICE void add_step(const Weights& weights, uint32_t input) {
    KVSAFE_UNROLL
    for (uint32_t n = 0; n < kRows / 8; ++n) {
      if (first_row_ + 8 * n >= job_.row_count) continue;
      const uint32_t row = lesser(first_row_ + 8 * n + lane_index() / 4, job_.row_count - 1);
      const Split x = load_and_split(kElement, job_.in[row] + input);
      KVSAFE_UNROLL
      for (size_t m = 0; m < kOutputs / 16; ++m) {
        const Split& upper = weights[2 * m];
        const Split& lower = weights[2 * m + 1];
        Sums& sums = sums_[n][m];
        multiply_step(kElement, upper.coarse, lower.coarse, x.coarse, sums);
        if (!job_.rounds_inputs) multiply_step(kElement, upper.coarse, lower.coarse, x.fine, sums);
        if (kStored == Element::kF32) {
          multiply_step(kElement, upper.fine, lower.fine, x.coarse, sums);
        }
      }
    }
  }

  KVSAFE_DEVICE void write() const {
    constexpr uint32_t kTile = kOutputs * kRows;
    float* const shared = shared_floats();
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < kTile / kLanes; ++i) {
      const uint32_t n = i / 4 % (kRows / 8);
      const uint32_t m = i / 4 / (kRows / 8);
      const uint32_t row = 8 * n + lane_index() % 4 * 2 + i % 2;
      const uint32_t output = 16 * m + i / 2 % 2 * 8 + lane_index() / 4;
      shared[thread_index() / kLanes * kTile + row * kOutputs + output] = sums_[n][m][i % 4];
    }
    sync_block();
    for (uint32_t i = thread_index(); i < kTile; i += kThreads) {
      const uint32_t row = first_row_ + i / kOutputs;
      const uint32_t output = first_output_ + i % kOutputs;
      if (row >= job_.row_count || output >= job_.weights.rows) continue;
      float sum = job_.bias.data ? element_of(job_.bias, 0, output) : 0;
      for (uint32_t warp = 0; warp < kWarps; ++warp) sum += shared[warp * kTile + i];
      float& out = job_.out[row][output];
      out = job_.adds ? out + sum : sum;
    }
  }

  const Multiply& job_;
  uint32_t first_row_;
  uint32_t first_output_;
  std::array<std::array<Sums, kOutputs / 16>, kRows / 8> sums_{};
};

template <Element kStored>
using NarrowProduct = Product<kStored, Multiply::kNarrowOutputs, Multiply::kNarrowRows>;
template <Element kStored>
using WideProduct = Product<kStored, Multiply::kWideOutputs, Multiply::kWideRows>;

KVSAFE_DEVICE void multiply_f32(const Multiply& job) { NarrowProduct<Element::kF32>(job).run(); }
KVSAFE_DEVICE void multiply_f16(const Multiply& job) { NarrowProduct<Element::kF16>(job).run(); }
KVSAFE_DEVICE void multiply_bf16(const Multiply& job) { NarrowProduct<Element::kBf16>(job).run(); }
KVSAFE_DEVICE void multiply_f32_wide(const Multiply& job) { WideProduct<Element::kF32>(job).run(); }
KVSAFE_DEVICE void multiply_f16_wide(const Multiply& job) { WideProduct<Element::kF16>(job).run(); }
KVSAFE_DEVICE void multiply_bf16_wide(const Multiply& job) {
  WideProduct<Element::kBf16>(job).run();
}

}  // namespace kvsafe::cuda
