#pragma once

// Slow and obvious versions of the kernels' number formats, and what their tests share.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <ostream>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "kernels/cpu/kernels.h"

namespace kvsafe::cpu {

inline constexpr Element kElements[] = {Element::kF32, Element::kF16, Element::kBf16};

inline void PrintTo(const Kernels* kernels, std::ostream* out) { *out << kernels->name; }

// Runs once for each instruction set that this processor has.
class KernelTest : public testing::TestWithParam<const Kernels*> {
 protected:
  std::vector<float> random(size_t count, float bound = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = (static_cast<float>(engine() >> 8) * 0x1p-23F - 1) * bound;
    return values;
  }

  const Kernels& kernels = *GetParam();
  std::mt19937 engine{1};
};

#define KVSAFE_ON_EVERY_TARGET(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(supported_kernels()))

inline bool same_bits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

// The value of a 16-bit pattern.
inline float decode(Element element, uint32_t bits) {
  if (element == Element::kBf16) return std::bit_cast<float>(bits << 16);
  const int exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = std::ldexp(fraction + (exponent > 0 ? 1024.0F : 0), std::max(exponent, 1) - 25);
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

// The nearest value that a type holds, with ties to even.
inline float rounded(Element element, float value) {
  if (element == Element::kF32 || value == 0 || !std::isfinite(value)) return value;
  const bool half = element == Element::kF16;
  const int last_place = std::max(std::ilogb(value), half ? -14 : -126) - (half ? 10 : 7);
  const double nearest =
      std::ldexp(std::nearbyint(std::ldexp(double{value}, -last_place)), last_place);
  if (std::abs(nearest) >= (half ? 0x1p16 : 0x1p128)) return std::copysign(INFINITY, value);
  return static_cast<float>(nearest);
}

}  // namespace kvsafe::cpu
