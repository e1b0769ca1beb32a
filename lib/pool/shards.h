#pragma once

// How tensor parallelism divides a group's heads.

#include <vector>

#include "base/result.h"
#include "pool/region.h"

namespace kvsafe {

inline constexpr uint64_t kMaxRanks = 256;

// Ranks hold equal runs, in order. Where they outnumber the shards, neighbours hold copies of one.
Result<Range> shards_held(uint64_t shard_count, uint64_t rank, uint64_t rank_count);

struct ShardRoute {
  uint64_t source_rank;
  uint64_t destination_rank;
  Range shards;
};

// Gives each destination each of its shards once. Hosts number their tickets by this order.
Result<std::vector<ShardRoute>> find_routes(uint64_t shard_count, uint64_t source_ranks,
                                            uint64_t destination_ranks);

}  // namespace kvsafe
