// The register-blocked product behind linear layers and attention. Included once for each target.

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
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsafe::cpu::HWY_NAMESPACE {

// Lanes hold different outputs, never parts of one sum. That is why the shape of a block, which
// follows the number of rows, cannot change a result.
inline constexpr size_t kPanelWidth = 2 * kLanes;

// Six rows of one panel fill 16 registers. Fewer rows take more panels, to hide the latency of a
// multiply-add and to keep several streams from memory going.
constexpr size_t panels_per_block(size_t row_count) {
  constexpr bool kHas32Registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
  if (row_count == 1) return 4;
  return row_count == 2 || kHas32Registers ? 2 : 1;
}

// out[r][j] (+)= the sum over k < depth of x[r][k] * weights[k][j]
template <typename T>
struct Product {
  Rows x;
  const T* weights;
  size_t depth_stride;  // Elements from one k to the next.
  size_t panel_stride;  // Elements from one panel to the next.
  size_t depth;
  Rows out;
  bool accumulate = false;  // Continues the chains in `out`, which is the same as one longer chain.
  // Each k prefetches `weights + ahead + k * ahead_stride`, for each panel.
  size_t ahead = 0;
  size_t ahead_stride = 0;
};

template <typename T>
HWY_INLINE void load_panel_row(const T* from, Vector& low, Vector& high) {
  if constexpr (std::is_same_v<T, Bf16>) {
    const IntVector pairs = hn::LoadU(Ints(), reinterpret_cast<const int32_t*>(from));
    low = hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs));
    high = hn::BitCast(Floats(), hn::And(pairs, splat_int(~0xffff)));
  } else {
    low = load(from);
    high = load(from + kLanes);
  }
}

template <size_t kRows, size_t kPanels, typename T>
HWY_INLINE void multiply_block(const Product<T>& product, size_t first_panel) {
  const Rows x = product.x;
  const Rows out = product.out.from(0, first_panel * kPanelWidth);
  Vector sums[kRows][2 * kPanels];
  HWY_UNROLL(6)
  for (size_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(8)
    for (size_t v = 0; v < 2 * kPanels; ++v) {
      sums[r][v] = product.accumulate ? load(out[r] + v * kLanes) : splat(0);
    }
  }

  const T* weights = product.weights + first_panel * product.panel_stride;
  const T* ahead = weights + product.ahead;
  for (size_t k = 0; k < product.depth; ++k) {
    HWY_UNROLL(4)
    for (size_t p = 0; p < kPanels; ++p) {
      hwy::Prefetch(ahead + p * product.panel_stride);
      Vector low;
      Vector high;
      load_panel_row(weights + p * product.panel_stride, low, high);
      HWY_UNROLL(6)
      for (size_t r = 0; r < kRows; ++r) {
        const Vector input = splat(x[r][k]);
        sums[r][2 * p] = hn::MulAdd(input, low, sums[r][2 * p]);
        sums[r][2 * p + 1] = hn::MulAdd(input, high, sums[r][2 * p + 1]);
      }
    }
    weights += product.depth_stride;
    ahead += product.ahead_stride;
  }

  HWY_UNROLL(6)
  for (size_t r = 0; r < kRows; ++r) {
    HWY_UNROLL(8)
    for (size_t v = 0; v < 2 * kPanels; ++v) store(sums[r][v], out[r] + v * kLanes);
  }
}

template <size_t kRows, size_t kPanels = panels_per_block(kRows), typename T>
HWY_NOINLINE void multiply_panels(const Product<T>& product, Range panels) {
  size_t panel = panels.first;
  for (; panel + kPanels <= panels.end(); panel += kPanels) {
    multiply_block<kRows, kPanels>(product, panel);
  }
  if constexpr (kPanels > 1) {
    multiply_panels<kRows, kPanels / 2>(product, {panel, panels.end() - panel});
  }
}

// For 1 to kTileRows rows.
template <size_t kRows = kTileRows, typename T>
HWY_INLINE void multiply_tile(const Product<T>& product, size_t row_count, Range panels) {
  if (row_count == kRows) {
    multiply_panels<kRows>(product, panels);
  } else if constexpr (kRows > 1) {
    multiply_tile<kRows - 1>(product, row_count, panels);
  }
}

// Several tiles of rows pass over each panel while it is in cache. Meanwhile each fetches its share
// of the next panel, so that memory and arithmetic overlap.
template <typename T>
void multiply_many_rows(const Product<T>& whole, size_t row_count, size_t panel_count) {
  // About 96 rows of this depth stay in a 512 KiB second-level cache.
  constexpr size_t kMaxDepth = 768;
  constexpr size_t kPanels = panels_per_block(kTileRows);
  const size_t pass_count = blocks_of(whole.depth, kMaxDepth);
  const size_t tile_count = blocks_of(row_count, kTileRows);
  Product<T> product = whole;
  product.ahead_stride = blocks_of(kPanelWidth, tile_count);
  for (size_t pass = 0; pass < pass_count; ++pass) {
    const Range depths = Range{0, whole.depth}.part(pass, pass_count);
    product.weights = whole.weights + depths.first * kPanelWidth;
    product.depth = depths.count;
    product.accumulate = pass > 0;
    for (size_t panel = 0; panel < panel_count; panel += kPanels) {
      const size_t next = panel + 2 * kPanels <= panel_count ? kPanels * whole.panel_stride : 0;
      for (size_t tile = 0; tile < tile_count; ++tile) {
        const Range rows = Range{0, row_count}.part(tile, tile_count);
        product.x = whole.x.from(rows.first, depths.first);
        product.out = whole.out.from(rows.first);
        product.ahead = next + depths.count * std::min(tile * product.ahead_stride,
                                                       kPanelWidth - product.ahead_stride);
        multiply_tile(product, rows.count, {panel, std::min(kPanels, panel_count - panel)});
      }
    }
  }
}

inline void multiply(const PackedMatrix& weights, Range panels, Rows x, size_t row_count,
                     Rows out) {
  with_type(weights.element, [&]<typename T>(T) {
    const size_t panel_stride = weights.input_count * kPanelWidth;
    const Product<T> product = {
        .x = x,
        .weights = reinterpret_cast<const T*>(weights.data) + panels.first * panel_stride,
        .depth_stride = kPanelWidth,
        .panel_stride = panel_stride,
        .depth = weights.input_count,
        .out = out,
        .ahead = PackedMatrix::kLookaheadBytes / sizeof(T) / panels_per_block(row_count),
        .ahead_stride = kPanelWidth,
    };
    if (row_count <= kTileRows) {
      multiply_tile(product, row_count, {0, panels.count});
    } else {
      multiply_many_rows(product, row_count, panels.count);
    }
  });
}

}  // namespace kvsafe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
