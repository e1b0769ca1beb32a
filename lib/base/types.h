#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kvsafe {

using Token = uint32_t;
using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

constexpr uint64_t divide_up(uint64_t value, uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}
constexpr uint64_t round_up(uint64_t value, uint64_t step) { return divide_up(value, step) * step; }
constexpr uint64_t round_down(uint64_t value, uint64_t step) { return value - value % step; }

// For std::visit over lambdas.
template <typename... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Match(Cases...) -> Match<Cases...>;

}  // namespace kvsafe
