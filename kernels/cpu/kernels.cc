// Compiles the kernels once for each instruction set: Highway includes this file again for each.

#include "kernels/cpu/kernels.h"

#include <array>

// That leaves AVX-512, AVX2, SSE4, NEON and plain C++. Vectors of unknown size cannot form the
// arrays that a register block is made of.
#ifndef KVSAFE_UNWANTED_TARGETS
#define KVSAFE_UNWANTED_TARGETS 0
#endif
#define HWY_DISABLED_TARGETS                                                             \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV | \
   KVSAFE_UNWANTED_TARGETS)

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/attention-inl.h"
#include "kernels/cpu/matmul-inl.h"
#include "kernels/cpu/rowwise-inl.h"
#include "kernels/cpu/xxh3-inl.h"

namespace kvsafe::cpu::HWY_NAMESPACE {

constexpr Kernels kKernels = {
    .name = HWY_TARGET == HWY_AVX3   ? "avx512"
            : HWY_TARGET == HWY_AVX2 ? "avx2"
            : HWY_TARGET == HWY_SSE4 ? "sse4"
            : HWY_TARGET == HWY_NEON ? "neon"
                                     : "portable",
    .panel_width = kPanelWidth,
    .multiply = multiply,
    .multiplies_pairs = multiplies_pairs,
    .round_to_pairs = round_to_pairs,
    .store_kv = store_kv,
    .attend = attend,
    .attend_segments = attend_segments,
    .merge_segments = merge_segments,
    .attend_scratch_floats = attend_scratch_floats,
    .attend_partial_floats = attend_partial_floats,
    .rms_norm = rms_norm,
    .layer_norm = layer_norm,
    .rotate_halves = rotate_halves,
    .rotate_neighbours = rotate_neighbours,
    .gelu = gelu,
    .silu = silu,
    .add = add,
    .scale = scale,
    .maximum = maximum,
    .softmax_weights = softmax_weights,
    .xxh3 = xxh3,
};

}  // namespace kvsafe::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace kvsafe::cpu {
namespace {

struct Supported {
  std::array<const Kernels*, 5> kernels{};
  size_t count = 0;
};

// Highway's own dispatch reads a process-wide choice at each call, which a host that also uses
// Highway may change.
Supported find_supported() {
  Supported found;
  const auto offer = [&](int64_t target, const Kernels* kernels) {
    if (kernels && (HWY_SUPPORTED_TARGETS & target) != 0) found.kernels[found.count++] = kernels;
  };
  offer(HWY_AVX3, HWY_CHOOSE_AVX3(kKernels));
  offer(HWY_AVX2, HWY_CHOOSE_AVX2(kKernels));
  offer(HWY_SSE4, HWY_CHOOSE_SSE4(kKernels));
  offer(HWY_NEON, HWY_CHOOSE_NEON(kKernels));
  const Kernels* baseline = &HWY_STATIC_DISPATCH(kKernels);
  if (found.count == 0 || found.kernels[found.count - 1] != baseline) {
    found.kernels[found.count++] = baseline;
  }
  return found;
}

// Found at load: a child of fork() could inherit a local static's guard locked.
const Supported kSupported = find_supported();

}  // namespace

std::span<const Kernels* const> supported_kernels() {
  return {kSupported.kernels.data(), kSupported.count};
}

}  // namespace kvsafe::cpu
#endif
