package kvsafe

// #include <kvsafe.h>
import "C"

// Route is the shards that one rank sends to another.
type Route struct {
	SourceRank      int
	DestinationRank int
	FirstShard      int
	ShardCount      int
}

// Routes lists the transfers that bring each destination rank each of its shards of a group exactly
// once, in an order that every release keeps.
func Routes(shardCount, sourceRanks, destinationRanks int) (routes []Route, err error) {
	raw, err := readArray(8, func(c *call, to output[C.kvsafe_route]) C.kvsafe_code {
		return C.kvsafe_route_list(u32("shardCount", shardCount), u32("sourceRanks", sourceRanks),
			u32("destinationRanks", destinationRanks), to.first, to.room, C.sizeof_kvsafe_route,
			to.count, c.err)
	})
	for _, route := range raw {
		routes = append(routes, Route{
			SourceRank:      int(route.source_rank),
			DestinationRank: int(route.destination_rank),
			FirstShard:      int(route.first_shard),
			ShardCount:      int(route.shard_count),
		})
	}
	return routes, err
}
