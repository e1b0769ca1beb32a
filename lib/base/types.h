#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace kvsafe {

using Token = uint32_t;
using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

template <typename T>
ByteView object_bytes(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

inline Bytes to_bytes(ByteView view) { return {view.begin(), view.end()}; }

constexpr uint64_t divide_up(uint64_t value, uint64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}
constexpr uint64_t round_up(uint64_t value, uint64_t step) { return divide_up(value, step) * step; }
constexpr uint64_t round_down(uint64_t value, uint64_t step) { return value - value % step; }

// So that growing to `count`, or by one, cannot fail.
template <typename T>
void make_room_for(size_t count, std::vector<T>& items) {
  if (items.capacity() < count) items.reserve(std::max(count, 2 * items.capacity()));
}

template <typename T>
void make_room_for_one(std::vector<T>& items) {
  make_room_for(items.size() + 1, items);
}

// For std::visit over lambdas.
template <typename... Cases>
struct Match : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Match(Cases...) -> Match<Cases...>;

}  // namespace kvsafe
