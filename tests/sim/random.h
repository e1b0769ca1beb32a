#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

#include "base/entropy.h"
#include "base/loop.h"

namespace kvsafe::sim {

// Every choice of a run. The standard fixes this engine's output but not its distributions', so
// those are done here, and a seed means the same with every compiler.
class Random final : public Entropy {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t any() { return engine_(); }
  uint64_t below(uint64_t count) { return any() % count; }
  uint64_t between(uint64_t least, uint64_t most) { return least + below(most - least + 1); }
  bool one_in(uint64_t count) { return below(count) == 0; }

  // From 0 to `most`, with each order of magnitude about as likely as the next.
  uint64_t scale(uint64_t most) { return below((most >> below(std::bit_width(most | 1))) + 1); }

  Duration up_to(Duration most) { return Duration(below(most.count() + 1)); }
  Duration scale(Duration most) {
    using std::chrono::milliseconds;
    return milliseconds(scale(static_cast<uint64_t>(to_ms(most)))) + up_to(milliseconds(1));
  }

  template <typename T>
  T pick(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }
  template <typename Values>
  auto& among(Values& values) {
    return *std::next(values.begin(), static_cast<ptrdiff_t>(below(values.size())));
  }

  void flip_a_bit(std::span<std::byte> bytes) {
    const uint64_t bit = below(8 * bytes.size());
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
  }

  void fill(std::span<std::byte> bytes) override {
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(any());
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kvsafe::sim
