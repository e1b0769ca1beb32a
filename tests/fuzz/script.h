#pragma once

// An input as a sequence of steps. They are separated, not counted, so a mutation that inserts or
// removes bytes changes one step and leaves the meaning of the others.

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "tests/fuzz/target.h"

namespace kvsafe::fuzz {

inline constexpr char kStepSeparator = '\xff';

// One step's bytes. Past their end every choice is zero, which targets make the ordinary one.
// Compilers evaluate a call's arguments in different orders, so make only one choice among them.
class Choices {
 public:
  explicit Choices(std::string_view bytes = {}) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }
  std::string_view rest() { return std::exchange(bytes_, {}); }

  uint8_t byte() {
    if (bytes_.empty()) return 0;
    const auto first = static_cast<uint8_t>(bytes_.front());
    bytes_.remove_prefix(1);
    return first;
  }

  bool flag() { return byte() % 2 == 1; }
  uint32_t below(size_t limit) { return byte() % limit; }

  template <typename Enum>
  Enum kind() {
    return static_cast<Enum>(below(static_cast<size_t>(Enum::kCount)));
  }

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return std::data(values)[below(values.size())];
  }

  // Small, or next to a power of two at which arithmetic or a limit turns.
  uint64_t number() {
    constexpr uint8_t kFirstLarge = 224;
    constexpr int kExponents[] = {8, 12, 16, 24, 31, 32, 48, 63};
    const uint8_t chosen = byte();
    if (chosen < kFirstLarge) return chosen;
    const uint64_t index = chosen - kFirstLarge;
    if (index / 3 >= std::size(kExponents)) return UINT64_MAX - (index - 3 * std::size(kExponents));
    return (uint64_t{1} << kExponents[index / 3]) + index % 3 - 1;
  }

 private:
  std::string_view bytes_;
};

// Bounds the time of one run.
inline constexpr size_t kMaxSteps = 96;

template <typename Visit>
void for_each_step(std::string_view script, Visit visit) {
  for (size_t count = 0; count < kMaxSteps && !script.empty(); ++count) {
    Choices choices(take_until(script, kStepSeparator));
    if (!choices.empty()) visit(choices);
  }
}

// Writes a step, for a seed or a dictionary.
template <typename... Values>
std::string step(Values... values) {
  return {static_cast<char>(values)..., kStepSeparator};
}

// A step of each kind, with the ordinary choices.
template <typename Enum>
Inputs plain_steps() {
  Inputs steps;
  for (int kind = 0; kind < static_cast<int>(Enum::kCount); ++kind) {
    steps.push_back(kStepSeparator + step(kind));
  }
  return steps;
}

// Flips bits of `bytes`, by pairs of an offset from the end and a mask.
inline void patch(Bytes& bytes, Choices& choices) {
  while (!choices.empty() && !bytes.empty()) {
    std::byte& target = bytes[bytes.size() - 1 - choices.below(bytes.size())];
    target ^= std::byte{choices.byte()};
  }
}

}  // namespace kvsafe::fuzz
