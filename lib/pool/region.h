#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

namespace kvsafe {

// From `begin` up to, but not including, `end`.
struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
  bool contains(Range other) const { return begin <= other.begin && other.end <= end; }
  Range intersect(Range other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const Range&) const = default;
};

// Some positions of some shards of some planes of one request, numbered as in the whole model.
struct Region {
  Range planes;
  Range positions;
  Range shards{0, 1};

  bool empty() const { return planes.empty() || positions.empty() || shards.empty(); }
  bool contains(const Region& other) const {
    return planes.contains(other.planes) && positions.contains(other.positions) &&
           shards.contains(other.shards);
  }
  Region intersect(const Region& other) const {
    return {planes.intersect(other.planes), positions.intersect(other.positions),
            shards.intersect(other.shards)};
  }
  bool overlaps(const Region& other) const { return !intersect(other).empty(); }
  // The same planes and shards.
  Region at(Range other_positions) const { return {planes, other_positions, shards}; }
  bool operator==(const Region&) const = default;
};

inline constexpr uint64_t kMaxPlanes = 4096;
inline constexpr uint64_t kMaxShards = 256;
inline constexpr Region kAnyRegion{{0, kMaxPlanes}, {0, UINT64_MAX}, {0, kMaxShards}};

std::string describe(const Region& region);

// Whether `part` lies within `whole`, starts a block, and ends with a block or with `whole`.
bool is_whole_blocks(uint64_t block_tokens, const Region& part, const Region& whole);

}  // namespace kvsafe
