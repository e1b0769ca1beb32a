#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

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

// So that growing to `count`, or by one, cannot fail.
template <typename T>
void make_room_for(size_t count, std::vector<T>& items) {
  if (items.capacity() < count) items.reserve(std::max(count, 2 * items.capacity()));
}

template <typename T>
void make_room_for_one(std::vector<T>& items) {
  make_room_for(items.size() + 1, items);
}

// A set of (shard, plane, position) triples. The usual case, which is one region, takes constant
// time and allocates nothing.
class Coverage {
 public:
  // Adds all of it or, if it throws, none.
  void add(const Region& region);
  // Removes `position` and all after it.
  void cut(uint64_t position) noexcept;

  bool covers(const Region& region) const { return reach(region) >= region.positions.end; }
  bool overlaps(const Region& region) const;

  // The first position, from the region's first on, that one of its planes and shards lacks.
  uint64_t reach(const Region& region) const;

 private:
  // Neighbours that hold the same positions. A row is one plane of one shard.
  struct Band {
    Range rows;
    std::vector<Range> positions;  // Sorted, and neither overlapping nor touching.
  };

  void add_to_bands(const Region& region);
  void split_at(uint64_t row);

  Region only_;  // The whole set, while there are no bands.
  std::vector<Band> bands_;
};

}  // namespace kvsafe
