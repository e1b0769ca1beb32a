// The product of some rows and a packed matrix. Included once for each target.

#if defined(KVSAFE_KERNELS_MATMUL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSAFE_KERNELS_MATMUL_INL_H
#undef KVSAFE_KERNELS_MATMUL_INL_H
#else
#define KVSAFE_KERNELS_MATMUL_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/product-inl.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsafe::cpu::HWY_NAMESPACE {

// The inputs are cut into equal chains of at most this many, whose sums are added in order. Many
// rows of one chain stay in the second-level cache. Changing it changes the arithmetic.
inline constexpr size_t kMaxChain = 768;

struct MatrixFlow {
  HWY_INLINE Vector begin(const float* out) const {
    hwy::Prefetch(out);
    return splat(0);
  }

  HWY_INLINE static size_t stretch() { return SIZE_MAX; }

  template <typename T>
  HWY_INLINE Vector widen(const T* from, size_t half) const {
    if (half == 0 || kLanes * sizeof(T) >= kCacheLineBytes) {
      hwy::Prefetch(from + half * kLanes + ahead);
    }
    if constexpr (std::is_same_v<T, Bf16>) {
      const IntVector pairs = hn::LoadU(Ints(), reinterpret_cast<const int32_t*>(from));
      return hn::BitCast(Floats(),
                         half == 0 ? hn::ShiftLeft<16>(pairs) : hn::And(pairs, splat_int(~0xffff)));
    } else if constexpr (std::is_same_v<T, Bf16Pair>) {
      return load(reinterpret_cast<const float*>(from + half * kLanes));
    } else {
      return load(from + half * kLanes);
    }
  }

  HWY_INLINE void advance() { ahead -= lag; }

  HWY_INLINE void end(Vector sums, float* out) const {
    store(output == Output::kAdd ? hn::Add(load(out), sums) : sums, out);
  }

  Output output;
  ptrdiff_t ahead;  // Elements from each load to its prefetch.
  ptrdiff_t lag;    // How many the prefetch falls back with each input.
};

// Some chains of a product, for one tile of rows.
template <typename T>
struct Chains {
  template <size_t kRows, size_t kPanels>
  HWY_INLINE void run(size_t panel, size_t panel_step) const {
    for (size_t chain = chains.first; chain < chains.end(); ++chain) {
      const size_t first = chain * length;
      Product<T> part = whole;
      part.x.data += first;
      part.weights += first * kPanelWidth;
      part.depth = std::min(length, whole.depth - first);
      multiply_block<kRows, kPanels>(
          part, panel, panel_step,
          MatrixFlow{chain == 0 ? flow.output : Output::kAdd, flow.ahead, flow.lag});
    }
  }

  Product<T> whole;
  size_t length;
  Range chains;
  MatrixFlow flow;
};

// Several tiles of rows pass over each panel while it is in cache. Meanwhile each fetches its share
// of the next panel, so that memory and arithmetic overlap.
template <typename T>
void multiply_many_rows(const Chains<T>& all, size_t row_count, size_t panel_count) {
  constexpr size_t kPanels = panels_per_block(kTileRows);
  const size_t tile_count = blocks_of(row_count, kTileRows);
  const size_t pace = blocks_of(kPanelWidth, tile_count);
  Chains<T> some = all;
  some.flow.lag = static_cast<ptrdiff_t>(kPanelWidth - pace);
  for (size_t chain = 0; chain < all.chains.count; ++chain) {
    some.chains = {chain, 1};
    const size_t length = std::min(all.length, all.whole.depth - chain * all.length);
    for (size_t panel = 0; panel < panel_count; panel += kPanels) {
      const size_t left = panel_count - panel;
      auto next = static_cast<ptrdiff_t>(kPanels * all.whole.panel_stride);
      if (left < 2 * kPanels) {
        const bool last = chain + 1 == all.chains.count;
        next = last ? 0
                    : static_cast<ptrdiff_t>(length * kPanelWidth - panel * all.whole.panel_stride);
      }
      for (size_t tile = 0; tile < tile_count; ++tile) {
        const Range rows = Range{0, row_count}.part(tile, tile_count);
        some.whole.x = all.whole.x.from(rows.first);
        some.whole.out = all.whole.out.from(rows.first);
        some.flow.ahead =
            next + static_cast<ptrdiff_t>(length * std::min(tile * pace, kPanelWidth - pace));
        for_each_block(rows.count, {panel, std::min(kPanels, left)}, some);
      }
    }
  }
}

inline void multiply(const PackedMatrix& weights, Range panels, Rows x, size_t row_count, Rows out,
                     Output output) {
  const auto multiply_as = [&]<typename T>(T) {
    const size_t depth = weights.depth();
    const size_t panel_stride = depth * kPanelWidth;
    const size_t length = blocks_of(depth, blocks_of(depth, kMaxChain));
    const size_t ahead = PackedMatrix::kLookaheadBytes / sizeof(T) / panels_per_block(row_count);
    Chains<T> all = {
        .whole = {.x = x,
                  .weights = reinterpret_cast<const T*>(weights.data) + panels.first * panel_stride,
                  .depth_stride = kPanelWidth,
                  .panel_stride = panel_stride,
                  .depth = depth,
                  .out = out},
        .length = length,
        .chains = {0, blocks_of(depth, length)},
        .flow = {.output = output, .ahead = static_cast<ptrdiff_t>(ahead), .lag = 0},
    };
    if (row_count <= kTileRows) {
      for_each_block(row_count, {0, panels.count}, all);
    } else {
      multiply_many_rows(all, row_count, panels.count);
    }
  };
  if constexpr (kMayHavePairs) {
    if (weights.in_pairs) return multiply_as(Bf16Pair());
  }
  with_type(weights.element, multiply_as);
}

}  // namespace kvsafe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
