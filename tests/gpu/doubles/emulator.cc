#include "tests/gpu/doubles/emulator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/cuda/primitives.h"

// swapcontext() makes a system call, and a test switches a hundred million times.
extern "C" void kvsafe_switch_stack(void** save_to, void* resume);
asm(R"(
.text
.hidden kvsafe_switch_stack
kvsafe_switch_stack:
  .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
  .endr
  ret
)");

namespace kvsafe::emulator {
namespace {

using cuda::kLanes;
using cuda::kThreads;
using cuda::kWarps;

enum class Wait : uint8_t { kVote, kShuffle, kProduct, kBlock, kEnd };

struct Fiber {
  alignas(16) std::array<void*, 16384> stack;
  void* top = nullptr;
  Wait wait = Wait::kEnd;
  uint32_t exchange_count = 0;
  bool vote = false;
};

// What a warp's lanes show each other. There are two, since one lane may be a turn ahead.
struct Exchange {
  std::array<uint32_t, kLanes> words;
  std::array<std::array<float, 16>, 16> left;
  std::array<std::array<float, 16>, 8> right;
};

struct Machine {
  std::array<Fiber, kThreads> fibers;
  std::array<Exchange, 2> exchanges;
  void* scheduler = nullptr;
  const Program* program = nullptr;
  const void* job = nullptr;
  uint32_t block = 0;
  uint32_t thread = 0;
  float* shared = nullptr;
  bool block_vote = false;
} machine;

[[noreturn]] void give_up(const char* why) {
  std::fprintf(stderr, "%s, block %u: %s\n", std::string(machine.program->name).c_str(),
               machine.block, why);
  std::abort();
}

Fiber& own_fiber() { return machine.fibers[machine.thread]; }

void wait_for(Wait wait) {
  own_fiber().wait = wait;
  kvsafe_switch_stack(&own_fiber().top, machine.scheduler);
}

Exchange& next_exchange() { return machine.exchanges[own_fiber().exchange_count++ % 2]; }

void run_fiber() {
  for (;;) {
    machine.program->run(machine.job);
    wait_for(Wait::kEnd);
  }
}

// As if it had been switched from: six registers, then where to return, aligned as after a call.
void start(Fiber& fiber) {
  fiber.stack.end()[-2] = reinterpret_cast<void*>(&run_fiber);
  fiber.top = static_cast<void*>(&fiber.stack.end()[-8]);
}

// Until every lane has ended, or waits for the block. `order` permutes the lanes.
Wait run_warp(uint32_t warp, uint32_t order) {
  Fiber* const lanes = &machine.fibers[size_t{warp} * kLanes];
  for (uint32_t lane = 0; lane < kLanes; ++lane) lanes[lane].exchange_count = 0;
  for (;;) {
    for (uint32_t turn = 0; turn < kLanes; ++turn) {
      machine.thread = warp * kLanes + (turn ^ order);
      if (!own_fiber().top) start(own_fiber());
      kvsafe_switch_stack(&machine.scheduler, own_fiber().top);
    }
    const Wait wait = lanes->wait;
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      if (lanes[lane].wait != wait) give_up("a warp's lanes have parted at a collective");
    }
    if (wait == Wait::kBlock || wait == Wait::kEnd) return wait;
  }
}

void run_block(std::minstd_rand& random) {
  for (;;) {
    const uint32_t order = random();
    uint32_t ended_count = 0;
    for (uint32_t turn = 0; turn < kWarps; ++turn) {
      ended_count += run_warp(turn ^ order % kWarps, order / kWarps % kLanes) == Wait::kEnd;
    }
    if (ended_count == kWarps) return;
    if (ended_count > 0) give_up("some warps have ended, and others wait for them");
    machine.block_vote = std::ranges::any_of(machine.fibers, &Fiber::vote);
  }
}

void check_aligned(const void* address) {
  if (std::bit_cast<uintptr_t>(address) % sizeof(cuda::Chunk) != 0) give_up("a misaligned chunk");
}

uint32_t round_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint32_t round_to_f16(float value) {
  if (std::isnan(value)) return 0x7fff;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float size = std::fabs(value);
  if (size >= 65520) return sign | 0x7c00;
  if (size < 0x1p-14F) return sign | static_cast<uint32_t>(std::nearbyint(size * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(size) - (112 << 23);
  return sign | (bits + 0xfff + (bits >> 13 & 1)) >> 13;
}

void widen_pair(cuda::Element element, uint32_t word, float* out) {
  for (const uint32_t bits : {word & 0xffff, word >> 16}) {
    *out++ = element == cuda::Element::kF16 ? cuda::unpack_f16(bits) : cuda::float_of(bits << 16);
  }
}

}  // namespace

void run(const Program& program, const void* job, uint32_t block_count, uint32_t shared_bytes) {
  static std::minstd_rand random;
  std::vector<uint32_t> blocks(block_count);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random);
  std::vector<float> shared(shared_bytes / sizeof(float));
  machine.program = &program;
  machine.job = job;
  machine.shared = shared.data();
  for (const uint32_t block : blocks) {
    std::ranges::fill(shared, NAN);
    machine.block = block;
    run_block(random);
  }
}

}  // namespace kvsafe::emulator

namespace kvsafe::cuda {

using namespace emulator;

uint32_t thread_index() { return machine.thread; }
uint32_t block_index() { return machine.block; }
float* shared_floats() { return machine.shared; }

bool any_in_block(bool vote) {
  own_fiber().vote = vote;
  wait_for(Wait::kBlock);
  return machine.block_vote;
}

bool any_in_warp(bool vote) {
  Exchange& exchange = next_exchange();
  exchange.words[machine.thread % kLanes] = vote;
  wait_for(Wait::kVote);
  return std::ranges::count(exchange.words, 1) > 0;
}

uint32_t word_from_lane(uint32_t word, uint32_t lane) {
  Exchange& exchange = next_exchange();
  exchange.words[machine.thread % kLanes] = word;
  wait_for(Wait::kShuffle);
  return exchange.words[lane];
}

void multiply_add(Element element, const Left& left, const Right& right, Sums& sums) {
  const size_t g = machine.thread % kLanes / 4;
  const size_t t = machine.thread % 4;
  Exchange& exchange = next_exchange();
  for (size_t i = 0; i < 4; ++i) {
    widen_pair(element, left[i], &exchange.left[g + i % 2 * 8][2 * t + i / 2 * 8]);
  }
  for (size_t i = 0; i < 2; ++i) widen_pair(element, right[i], &exchange.right[g][2 * t + 8 * i]);
  wait_for(Wait::kProduct);
  for (size_t i = 0; i < 4; ++i) {
    const auto& row = exchange.left[g + i / 2 * 8];
    sums[i] =
        std::inner_product(row.begin(), row.end(), exchange.right[2 * t + i % 2].begin(), sums[i]);
  }
}

Chunk load_chunk(const void* from) {
  check_aligned(from);
  Chunk chunk;
  std::memcpy(&chunk, from, sizeof chunk);
  return chunk;
}

void store_chunk(const Chunk& chunk, void* to) {
  check_aligned(to);
  std::memcpy(to, &chunk, sizeof chunk);
}

void raise_to(Verdict verdict, Verdict* shared) { *shared = std::max(*shared, verdict); }

uint32_t pack(Element element, float low, float high) {
  const auto round = element == Element::kF16 ? round_to_f16 : round_to_bf16;
  return round(low) | round(high) << 16;
}

float unpack_f16(uint16_t bits) {
  const uint32_t size = uint32_t{bits & 0x7fffU} << 13;
  const float value = bits % 0x8000 >= 0x7c00 ? float_of(size | 0x7f800000)
                      : bits % 0x8000 < 0x400 ? static_cast<float>(bits % 0x8000) * 0x1p-24F
                                              : float_of(size + (112 << 23));
  return bits >= 0x8000 ? -value : value;
}

float float_of(uint32_t bits) { return std::bit_cast<float>(bits); }
uint32_t bits_of(float value) { return std::bit_cast<uint32_t>(value); }
float two_to_the(float exponent) { return exponent < -126 ? 0 : std::exp2(exponent); }

uint32_t highest_bit(uint32_t word) { return std::bit_width(word) - 1; }

uint64_t high_product(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(__extension__ static_cast<unsigned __int128>(a) * b >> 64);
}

}  // namespace kvsafe::cuda
