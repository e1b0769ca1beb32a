#pragma once

#include <cstdint>
#include <vector>

#include "pool/region.h"

namespace kvsafe {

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
