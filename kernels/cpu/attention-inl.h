// Paged causal attention with a running softmax. Included once for each target.

#if defined(KVSAFE_KERNELS_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSAFE_KERNELS_ATTENTION_INL_H
#undef KVSAFE_KERNELS_ATTENTION_INL_H
#else
#define KVSAFE_KERNELS_ATTENTION_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "kernels/cpu/kv_tile-inl.h"
#include "kernels/cpu/matmul-inl.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsafe::cpu::HWY_NAMESPACE {

// Each tile of keys and values is widened once, and then meets every query of the block. Queries
// are numbered by position, then by head. A query meets just the tiles that its own window touches,
// whichever others the block needs.
class Attention {
 public:
  static size_t scratch_floats(size_t head_size, size_t query_count) {
    const size_t width = padded(head_size);
    return (2 * width + kTileRows) * kTilePositions + query_count * (2 * width + kLanes + 1);
  }

  Attention(const PagedKv& kv, const QueryBlock& block, float* scratch)
      : kv_(kv),
        block_(block),
        query_count_(block.positions.count * block.group_size),
        width_(padded(kv.head_size)),
        keys_{scratch, kTilePositions},
        values_{keys_[width_], width_},
        scores_{values_[kTilePositions], kTilePositions},
        queries_{scores_[kTileRows], width_},
        outputs_{queries_[query_count_], width_},
        totals_{outputs_[query_count_], kLanes},
        peaks_(totals_[query_count_]) {}

  void run() {
    start();
    const uint64_t end = block_.positions.end();
    const uint64_t first = window_start(block_.positions.first) / kTilePositions * kTilePositions;
    TileSlots slots(kv_, block_.kv_head, first, end);
    for (uint64_t tile = first; tile < end; tile += kTilePositions) {
      const TileSlots next(kv_, block_.kv_head, tile + kTilePositions, end);
      with_type(kv_.element, [&]<typename T>(T) {
        widen_keys(reinterpret_cast<const T*>(kv_.keys), slots, next, kv_.head_size, keys_.data);
        widen_values(reinterpret_cast<const T*>(kv_.values), slots, next, kv_.head_size, values_);
      });
      const Range queries = queries_that_see(tile);
      for (size_t query = queries.first; query < queries.end(); query += kTileRows) {
        absorb(tile, {query, std::min(kTileRows, queries.end() - query)});
      }
      slots = next;
    }
    finish();
  }

 private:
  static size_t padded(size_t head_size) { return blocks_of(head_size, kPanelWidth) * kPanelWidth; }

  uint64_t window_start(uint64_t position) const {
    return position - std::min<uint64_t>(position, block_.window - 1);
  }

  Range queries_that_see(uint64_t tile) const {
    const Range all = block_.positions;
    const uint64_t first = std::max<uint64_t>(tile, all.first);
    const uint64_t last_slot = tile + kTilePositions - 1;
    const uint64_t end =
        std::min<uint64_t>(all.end(), last_slot + std::min(block_.window, all.end()));
    return {(first - all.first) * block_.group_size, (end - first) * block_.group_size};
  }

  float* head_of(size_t query) const {
    const size_t head = block_.kv_head * block_.group_size + query % block_.group_size;
    return block_.rows[query / block_.group_size] + head * kv_.head_size;
  }

  void start() {
    for (size_t query = 0; query < query_count_; ++query) {
      const float* head = head_of(query);
      for (size_t i = 0; i < kv_.head_size; i += kLanes) {
        store(hn::Mul(load(head + i, kv_.head_size - i), splat(block_.scale)), queries_[query] + i);
      }
    }
    std::fill(outputs_[0], outputs_[query_count_], 0.0F);
    std::fill(totals_[0], totals_[query_count_], 0.0F);
    std::fill_n(peaks_, query_count_, -kInfinity);
  }

  // Adds the tile that starts at position `tile` to up to kTileRows queries.
  void absorb(uint64_t tile, Range queries) {
    size_t passed[kTileRows] = {};  // Slots that the window has left behind.
    size_t visible[kTileRows] = {};
    for (size_t i = 0; i < queries.count; ++i) {
      const uint64_t position = block_.positions.first + (queries.first + i) / block_.group_size;
      passed[i] = std::max(window_start(position), tile) - tile;
      visible[i] = std::min<uint64_t>(kTilePositions, position + 1 - tile);
    }
    const Product<float> scores = {
        .x = queries_.from(queries.first),
        .weights = keys_.data,
        .depth_stride = keys_.stride,
        .panel_stride = kPanelWidth,
        .depth = kv_.head_size,
        .out = scores_,
    };
    multiply_tile(scores, queries.count, {0, blocks_of(visible[queries.count - 1], kPanelWidth)});
    for (size_t i = 0; i < queries.count; ++i) {
      std::fill_n(scores_[i], passed[i], -kInfinity);
      weigh(queries.first + i, scores_[i], visible[i]);
    }

    // A later value is left out, not weighted by zero: if it were infinite, the result would
    // depend on whether it had been written yet.
    size_t done = 0;
    for (size_t i = 0; i < queries.count; done = visible[i++]) {
      if (visible[i] == done) continue;
      const Product<float> mix = {
          .x = scores_.from(i, done),
          .weights = values_[done],
          .depth_stride = values_.stride,
          .panel_stride = kPanelWidth,
          .depth = visible[i] - done,
          .out = outputs_.from(queries.first + i),
          .accumulate = true,
      };
      multiply_tile(mix, queries.count - i, {0, width_ / kPanelWidth});
    }
  }

  // Turns scores into weights relative to the query's highest score so far.
  void weigh(size_t query, float* scores, size_t count) {
    const size_t last = (count - 1) / kLanes * kLanes;
    Vector highest = first_lanes(count - last, load(scores + last), splat(-kInfinity));
    store(highest, scores + last);
    for (size_t i = 0; i < last; i += kLanes) highest = hn::Max(highest, load(scores + i));
    if (const float peak = max_of(highest); peak > peaks_[query]) rebase(query, peak);

    const Vector peak = splat(peaks_[query]);
    Vector total = load(totals_[query]);
    for (size_t i = 0; i < count; i += kLanes) {
      const Vector weight = exp_nonpositive(hn::Sub(load(scores + i), peak));
      store(weight, scores + i);
      total = hn::Add(total, weight);
    }
    store(total, totals_[query]);
  }

  void rebase(size_t query, float peak) {
    const Vector factor = exp_nonpositive(splat(peaks_[query] - peak));
    peaks_[query] = peak;
    store(hn::Mul(load(totals_[query]), factor), totals_[query]);
    float* output = outputs_[query];
    for (size_t i = 0; i < width_; i += kLanes)
      store(hn::Mul(load(output + i), factor), output + i);
  }

  void finish() {
    for (size_t query = 0; query < query_count_; ++query) {
      const Vector total = splat(sum_of(load(totals_[query])));
      float* head = head_of(query);
      for (size_t i = 0; i < kv_.head_size; i += kLanes) {
        store(hn::Div(load(outputs_[query] + i), total), head + i, kv_.head_size - i);
      }
    }
  }

  const PagedKv& kv_;
  const QueryBlock& block_;
  const size_t query_count_;
  const size_t width_;  // The head size, in whole panels.

  const Rows keys_;     // [element][slot]
  const Rows values_;   // [slot][element]
  const Rows scores_;   // [query of the tile][slot]
  const Rows queries_;  // [query][element], scaled.
  const Rows outputs_;  // [query][element], not yet divided by the total.
  const Rows totals_;   // [query][lane]
  float* const peaks_;  // [query]
};

inline void attend(const PagedKv& kv, const QueryBlock& block, float* scratch) {
  Attention(kv, block, scratch).run();
}

inline size_t attend_scratch_floats(size_t head_size, size_t query_count) {
  return Attention::scratch_floats(head_size, query_count);
}

}  // namespace kvsafe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
