package kvsafe

// #include <kvsafe.h>
import "C"

// Region is some positions of some shards of some planes, each numbered as in the whole model. The
// zero Region is all that the pool holds of the prompt.
type Region struct {
	FirstPosition int
	PositionCount int // Default: to the end of the prompt.
	FirstPlane    int
	PlaneCount    int // Default: those that the pool holds, from FirstPlane on.
	FirstShard    int
	ShardCount    int // Default: those that the pool holds, from FirstShard on.
}

func (r Region) raw() *C.kvsafe_region {
	return setSize(&C.kvsafe_region{
		first_position: u64("FirstPosition", r.FirstPosition),
		position_count: u64("PositionCount", r.PositionCount),
		first_plane:    u32("FirstPlane", r.FirstPlane),
		plane_count:    u32("PlaneCount", r.PlaneCount),
		first_shard:    u32("FirstShard", r.FirstShard),
		shard_count:    u32("ShardCount", r.ShardCount),
	})
}
