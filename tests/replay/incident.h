#pragma once

#include <chrono>
#include <cstdint>

namespace kvsafe::replay {

inline constexpr uint64_t kContextTokens = 1'048'576;
inline constexpr uint64_t kShortPoolTokens = 681'280;
inline constexpr uint64_t kFullPoolTokens = 2'040'000;
inline constexpr uint32_t kPageTokens = 64;  // The largest power of two that divides all three.

// How long any one wait may take. It turns a hang into a failure, and measures nothing.
inline constexpr std::chrono::seconds kPatience{120};

}  // namespace kvsafe::replay
