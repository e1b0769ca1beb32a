#pragma once

// XXH3-64 with no seed, as its specification gives it. A warp hashes one block.

#include "kernels/cuda/blocks.h"

namespace kvsafe::cuda {
namespace xxh3 {

inline constexpr uint64_t kSmallPrime1 = 0x9e3779b1;
inline constexpr uint64_t kSmallPrime2 = 0x85ebca77;
inline constexpr uint64_t kSmallPrime3 = 0xc2b2ae3d;
inline constexpr uint64_t kPrime1 = 0x9e3779b185ebca87;
inline constexpr uint64_t kPrime2 = 0xc2b2ae3d27d4eb4f;
inline constexpr uint64_t kPrime3 = 0x165667b19e3779f9;
inline constexpr uint64_t kPrime4 = 0x85ebca77c2b2ae63;
inline constexpr uint64_t kPrime5 = 0x27d4eb2f165667c5;

inline constexpr uint32_t kStripeBytes = 64;
inline constexpr uint32_t kRoundBytes = 16 * kStripeBytes;  // From one scramble to the next.

struct Pair {
  uint64_t first;
  uint64_t second;
};

// `count` bytes from `offset` on, as a little-endian number.
template <typename ByteAt>
KVSAFE_DEVICE uint64_t number_at(ByteAt byte_at, uint32_t offset, uint32_t count = 8) {
  uint64_t number = 0;
  for (uint32_t i = count; i-- > 0;) number = number << 8 | byte_at(offset + i);
  return number;
}

template <typename ByteAt>
KVSAFE_DEVICE Pair pair_at(ByteAt byte_at, uint32_t offset) {
  return {number_at(byte_at, offset), number_at(byte_at, offset + 8)};
}

KVSAFE_DEVICE Pair load_pair(const std::byte* from) {
  const auto words = load_chunk(from).words;
  return {uint64_t{words[1]} << 32 | words[0], uint64_t{words[3]} << 32 | words[2]};
}

KVSAFE_DEVICE uint64_t mix(Pair input, Pair key) {
  const uint64_t a = input.first ^ key.first;
  const uint64_t b = input.second ^ key.second;
  return a * b ^ high_product(a, b);
}

KVSAFE_DEVICE uint64_t avalanche(uint64_t hash) {
  hash = (hash ^ hash >> 37) * 0x165667919e3779f9;
  return hash ^ hash >> 32;
}

template <typename Input, typename Secret>
KVSAFE_DEVICE uint64_t hash_up_to_16(Input input, uint32_t size, Secret secret) {
  const auto key = [&](uint32_t offset, uint32_t count) {
    return number_at(secret, offset, count) ^ number_at(secret, offset + count, count);
  };
  if (size <= 3) {
    uint64_t hash = input(size - 1) | size << 8 | input(0) << 16 | input(size / 2) << 24;
    hash ^= key(0, 4);
    hash = (hash ^ hash >> 33) * kPrime2;
    hash = (hash ^ hash >> 29) * kPrime3;
    return hash ^ hash >> 32;
  }
  if (size <= 8) {
    constexpr uint64_t kFactor = 0x9fb21c651e98df25;
    uint64_t hash = (number_at(input, 0, 4) << 32 | number_at(input, size - 4, 4)) ^ key(8, 8);
    hash = (hash ^ (hash << 49 | hash >> 15) ^ (hash << 24 | hash >> 40)) * kFactor;
    hash = (hash ^ ((hash >> 35) + size)) * kFactor;
    return hash ^ hash >> 28;
  }
  const Pair keyed{number_at(input, 0) ^ key(24, 8), number_at(input, size - 8) ^ key(40, 8)};
  const uint64_t swapped =
      number_at([&](uint32_t i) { return keyed.first >> (56 - 8 * i) & 0xff; }, 0);
  return avalanche(size + swapped + keyed.second + mix(keyed, {}));
}

// Each lane mixes 16 bytes.
template <typename Input, typename Secret>
KVSAFE_DEVICE uint64_t hash_up_to_240(Input input, uint32_t size, Secret secret) {
  const uint32_t lane = lane_index();
  const auto sum = [&](bool takes_part, uint32_t offset, uint32_t key_offset) {
    return sum_of_lanes(takes_part ? mix(pair_at(input, offset), pair_at(secret, key_offset)) : 0);
  };
  if (size <= 128) {
    const uint32_t depth = lane / 2 * 16;
    return avalanche(size * kPrime1 +
                     sum(2 * depth < size, lane % 2 == 0 ? depth : size - 16 - depth, 16 * lane));
  }
  const uint64_t start = avalanche(size * kPrime1 + sum(lane < 8, 16 * lane, 16 * lane));
  const bool is_last = lane + 8 == size / 16;
  return avalanche(start + sum(lane + 8 <= size / 16, is_last ? size - 16 : 128 + 16 * lane,
                               is_last ? 119 : 16 * lane + 3));
}

KVSAFE_DEVICE void accumulate(Pair input, Pair key, Pair& sums) {
  const auto halves_product = [](uint64_t word) { return (word & 0xffffffff) * (word >> 32); };
  sums.first += input.second + halves_product(input.first ^ key.first);
  sums.second += input.first + halves_product(input.second ^ key.second);
}

// Lane 4s + p takes pair p of stripes s and s + 8 of each round. A round only adds, so its stripes
// can be summed in any order. `read` gives the pair at an offset.
template <typename Read, typename Secret>
KVSAFE_DEVICE uint64_t hash_long(Read read, uint32_t size, Secret secret) {
  constexpr uint32_t kHalfBytes = kRoundBytes / 2;
  constexpr uint32_t kRoundsAtOnce = 4;
  const uint32_t stripe = lane_index() / 4;
  const uint32_t pair = lane_index() % 4;
  const uint32_t own = 16 * lane_index();
  const auto key_at = [&](uint32_t offset) { return pair_at(secret, offset + 16 * pair); };
  const std::array<Pair, 2> keys = {key_at(8 * stripe), key_at(8 * stripe + 64)};
  const Pair scrambler = key_at(128);
  Pair state = pair == 0   ? Pair{kSmallPrime3, kPrime1}
               : pair == 1 ? Pair{kPrime2, kPrime3}
               : pair == 2 ? Pair{kPrime4, kSmallPrime2}
                           : Pair{kPrime5, kSmallPrime1};

  // The stripe that holds the last byte is taken apart, and its round is not scrambled.
  const uint32_t body = (size - 1) / kStripeBytes * kStripeBytes;
  for (uint32_t first = 0; first < body; first += kRoundsAtOnce * kRoundBytes) {
    std::array<Pair, 2 * kRoundsAtOnce> inputs{};
    KVSAFE_UNROLL
    for (uint32_t half = 0; half < inputs.size(); ++half) {
      const uint32_t offset = first + half * kHalfBytes + own;
      if (offset < body) inputs[half] = read(offset);
    }
    KVSAFE_UNROLL
    for (uint32_t round = 0; round < kRoundsAtOnce; ++round) {
      const uint32_t start = first + round * kRoundBytes;
      Pair sums{};
      KVSAFE_UNROLL
      for (uint32_t half = 0; half < 2; ++half) {
        if (start + half * kHalfBytes + own >= body) continue;
        accumulate(inputs[2 * round + half], keys[half], sums);
      }
      state.first += sum_of_lanes(sums.first, 4);
      state.second += sum_of_lanes(sums.second, 4);
      if (start + kRoundBytes > body) continue;
      state = {(state.first ^ state.first >> 47 ^ scrambler.first) * kSmallPrime1,
               (state.second ^ state.second >> 47 ^ scrambler.second) * kSmallPrime1};
    }
  }
  accumulate(read(size - kStripeBytes + 16 * pair), key_at(121), state);
  return avalanche(size * kPrime1 + sum_of_lanes(mix(state, key_at(11)), 1, 4));
}

KVSAFE_DEVICE uint64_t hash(const Block& block, const uint8_t* secret_bytes) {
  const uint32_t size = block.size_bytes();
  const auto input = [&](uint32_t offset) { return static_cast<uint32_t>(*block.at(offset)); };
  const auto secret = [&](uint32_t offset) { return uint32_t{secret_bytes[offset]}; };
  if (size <= 16) return hash_up_to_16(input, size, secret);
  if (size <= 240) return hash_up_to_240(input, size, secret);
  if (!block.is_chunked()) {
    return hash_long([&](uint32_t offset) { return pair_at(input, offset); }, size, secret);
  }
  if (!block.is_contiguous() && block.has_binary_heads()) {
    return hash_long([&](uint32_t offset) { return load_pair(block.at_by_shifts(offset)); }, size,
                     secret);
  }
  if (!block.is_contiguous()) {
    return hash_long([&](uint32_t offset) { return load_pair(block.at(offset)); }, size, secret);
  }
  return hash_long([&](uint32_t offset) { return load_pair(block.start() + offset); }, size,
                   secret);
}

}  // namespace xxh3

KVSAFE_DEVICE void digest(const Digest& job) {
  if (warp_index() >= job.slots.block_count()) return;
  const uint64_t hash = xxh3::hash(Block(job.slots, warp_index()), job.secret);
  if (lane_index() == 0) job.digests[warp_index()] = hash;
}

}  // namespace kvsafe::cuda
