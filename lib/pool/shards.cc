#include "pool/shards.h"

namespace kvsafe {

Result<Range> shards_held(uint64_t shard_count, uint64_t rank, uint64_t rank_count) {
  if (shard_count == 0 || shard_count > kMaxShards) {
    return fail(Code::kInvalidArgument, "shard_count is {}, but must be from 1 to {}", shard_count,
                kMaxShards);
  }
  if (rank_count > kMaxRanks || rank >= rank_count) {
    return fail(Code::kInvalidArgument,
                "rank {} of {} is out of range; there are 1 to {} ranks, counted from 0", rank,
                rank_count, kMaxRanks);
  }
  if (std::max(shard_count, rank_count) % std::min(shard_count, rank_count) != 0) {
    return fail(Code::kInvalidArgument,
                "{} ranks cannot hold {} shards; one number must divide the other", rank_count,
                shard_count);
  }
  const uint64_t first = rank * shard_count / rank_count;
  return Range{first, first + std::max<uint64_t>(shard_count / rank_count, 1)};
}

Result<std::vector<ShardRoute>> find_routes(uint64_t shard_count, uint64_t source_ranks,
                                            uint64_t destination_ranks) {
  KVSAFE_TRY(shards_held(shard_count, 0, source_ranks));
  KVSAFE_TRY(shards_held(shard_count, 0, destination_ranks));
  const uint64_t source_copies = std::max<uint64_t>(source_ranks / shard_count, 1);
  const uint64_t destination_copies = std::max<uint64_t>(destination_ranks / shard_count, 1);
  std::vector<ShardRoute> routes;
  for (uint64_t destination = 0; destination < destination_ranks; ++destination) {
    const uint64_t copy = destination % destination_copies * source_copies / destination_copies;
    for (Range left = *shards_held(shard_count, destination, destination_ranks); !left.empty();) {
      const uint64_t source = left.begin * source_ranks / shard_count + copy;
      routes.push_back(
          {source, destination, left.intersect(*shards_held(shard_count, source, source_ranks))});
      left.begin = routes.back().shards.end;
    }
  }
  return routes;
}

}  // namespace kvsafe
