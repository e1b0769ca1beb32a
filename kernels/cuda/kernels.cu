// The kernels' entry points, which the host finds by name.

#include <type_traits>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/rowwise.h"
#include "kernels/cuda/sampling.h"
#include "kernels/cuda/xxh3.h"

// Without a least number of blocks, the assembler may spill registers to fit more. Hashing waits
// for memory, and needs more warps than it would otherwise leave room for.
template <typename Arguments>
constexpr int kLeastBlocks = std::is_same_v<Arguments, kvsafe::cuda::Digest> ? 4 : 1;

#define KVSAFE_ENTRY(function, Arguments)                                             \
  extern "C" __global__ void __launch_bounds__(kvsafe::cuda::kThreads,                \
                                               kLeastBlocks<kvsafe::cuda::Arguments>) \
      kvsafe_##function(const __grid_constant__ kvsafe::cuda::Arguments job) {        \
    kvsafe::cuda::function(job);                                                      \
  }
KVSAFE_CUDA_KERNELS(KVSAFE_ENTRY)
