#pragma once

// All that the kernels ask of the hardware. nvcc gets the definitions here. Any other compiler gets
// only the declarations, which the tests' emulator defines.

#include <array>
#include <cstdint>

#include "kernels/cuda/kernels.h"

#ifdef __CUDACC__
#define KVSAFE_DEVICE __device__ __forceinline__
#define KVSAFE_PRIMITIVE KVSAFE_DEVICE
#define KVSAFE_UNROLL _Pragma("unroll")
#define KVSAFE_UNROLL_4 _Pragma("unroll 4")
#else
#define KVSAFE_DEVICE inline
#define KVSAFE_PRIMITIVE
#define KVSAFE_UNROLL
#define KVSAFE_UNROLL_4
#endif

namespace kvsafe::cuda {

// The most that a thread can load or store at once.
struct alignas(16) Chunk {
  std::array<uint32_t, 4> words;
};

// In a product of 16 rows by 16 by 8 columns, lane 4g + t holds these:
using Left = std::array<uint32_t, 4>;   // Pair t of rows g and g + 8, and then pair t + 4 of both.
using Right = std::array<uint32_t, 2>;  // Pairs t and t + 4 of column g.
using Sums = std::array<float, 4>;      // Columns 2t and 2t + 1 of row g, and then of row g + 8.

KVSAFE_PRIMITIVE uint32_t thread_index();
KVSAFE_PRIMITIVE uint32_t block_index();
KVSAFE_PRIMITIVE float* shared_floats();

// Every thread of the block calls it. It orders their memory too.
KVSAFE_PRIMITIVE bool any_in_block(bool vote);
// Every lane of the warp calls these.
KVSAFE_PRIMITIVE bool any_in_warp(bool vote);
KVSAFE_PRIMITIVE uint32_t word_from_lane(uint32_t word, uint32_t lane);
// sums += left * right, on tensor cores. No row's result depends on another row.
KVSAFE_PRIMITIVE void multiply_add(Element element, const Left& left, const Right& right,
                                   Sums& sums);

// From memory that nothing writes while the kernel runs.
KVSAFE_PRIMITIVE Chunk load_chunk(const void* from);
KVSAFE_PRIMITIVE void store_chunk(const Chunk& chunk, void* to);
KVSAFE_PRIMITIVE void raise_to(Verdict verdict, Verdict* shared);

// Two 16-bit numbers in a word, each rounded to nearest even.
KVSAFE_PRIMITIVE uint32_t pack(Element element, float low, float high);
KVSAFE_PRIMITIVE float unpack_f16(uint16_t bits);
KVSAFE_PRIMITIVE float float_of(uint32_t bits);
KVSAFE_PRIMITIVE uint32_t bits_of(float value);
// To within two units in the last place, and exactly 1 for 0.
KVSAFE_PRIMITIVE float two_to_the(float exponent);
KVSAFE_PRIMITIVE uint64_t high_product(uint64_t a, uint64_t b);
// The place of the highest bit that is set.
KVSAFE_PRIMITIVE uint32_t highest_bit(uint32_t word);

// Keeps what follows from `value` from being computed before a loop, and held in registers.
KVSAFE_DEVICE uint32_t afresh(uint32_t value) {
#ifdef __CUDACC__
  asm volatile("" : "+r"(value));
#endif
  return value;
}

#ifdef __CUDACC__

inline constexpr uint32_t kEveryLane = 0xffffffff;

KVSAFE_PRIMITIVE uint32_t thread_index() { return threadIdx.x; }
KVSAFE_PRIMITIVE uint32_t block_index() { return blockIdx.x; }

KVSAFE_PRIMITIVE float* shared_floats() {
  extern __shared__ float floats[];
  return floats;
}

KVSAFE_PRIMITIVE bool any_in_block(bool vote) { return __syncthreads_or(vote) != 0; }
KVSAFE_PRIMITIVE bool any_in_warp(bool vote) { return __any_sync(kEveryLane, vote) != 0; }

KVSAFE_PRIMITIVE uint32_t word_from_lane(uint32_t word, uint32_t lane) {
  return __shfl_sync(kEveryLane, word, lane);
}

#define KVSAFE_MMA(type)                                                                \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                   \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"   \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])             \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), \
                 "r"(right[1]))

KVSAFE_PRIMITIVE void multiply_add(Element element, const Left& left, const Right& right,
                                   Sums& sums) {
  if (element == Element::kF16) {
    KVSAFE_MMA("f16");
  } else {
    KVSAFE_MMA("bf16");
  }
}

KVSAFE_PRIMITIVE Chunk load_chunk(const void* from) {
  const uint4 loaded = __ldg(static_cast<const uint4*>(from));
  return {{loaded.x, loaded.y, loaded.z, loaded.w}};
}

KVSAFE_PRIMITIVE void store_chunk(const Chunk& chunk, void* to) {
  __stwb(static_cast<uint4*>(to), {chunk.words[0], chunk.words[1], chunk.words[2], chunk.words[3]});
}

KVSAFE_PRIMITIVE void raise_to(Verdict verdict, Verdict* shared) {
  atomicMax(reinterpret_cast<uint32_t*>(shared), static_cast<uint32_t>(verdict));
}

KVSAFE_PRIMITIVE uint32_t pack(Element element, float low, float high) {
  uint32_t word;
  if (element == Element::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

KVSAFE_PRIMITIVE float unpack_f16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

KVSAFE_PRIMITIVE float float_of(uint32_t bits) { return __uint_as_float(bits); }
KVSAFE_PRIMITIVE uint32_t bits_of(float value) { return __float_as_uint(value); }

KVSAFE_PRIMITIVE float two_to_the(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

KVSAFE_PRIMITIVE uint64_t high_product(uint64_t a, uint64_t b) { return __umul64hi(a, b); }
KVSAFE_PRIMITIVE uint32_t highest_bit(uint32_t word) { return 31 - __clz(word); }

#endif

}  // namespace kvsafe::cuda
