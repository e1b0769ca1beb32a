package kvsafe

// #include <kvsafe.h>
import "C"

import "unsafe"

// DType is an element type.
type DType uint32

// The KV layer needs only their sizes, and that both peers name the same one.
const (
	F32    DType = C.KVSAFE_DTYPE_F32
	F16    DType = C.KVSAFE_DTYPE_F16
	BF16   DType = C.KVSAFE_DTYPE_BF16
	U8     DType = C.KVSAFE_DTYPE_U8 // Also for any packed format.
	F8E4M3 DType = C.KVSAFE_DTYPE_F8_E4M3
	F8E5M2 DType = C.KVSAFE_DTYPE_F8_E5M2
)

func (d DType) size() int {
	switch d {
	case F32:
		return 4
	case F16, BF16:
		return 2
	case U8, F8E4M3, F8E5M2:
		return 1
	}
	return 0
}

// Plane is one tensor of the KV cache, such as a layer's keys. The elements of one head of one slot
// are contiguous, at Offset + page*PageStride + slot*TokenStride + head*HeadStride.
type Plane struct {
	DType     DType // Required.
	HeadSize  int   // Required: elements.
	HeadCount int   // Those that this rank holds. Default: 1.
	Group     int   // Planes of a group share a page table. List group 0 first, then 1.

	Memory *Memory // To adopt. If it is nil in every plane, the pool allocates.
	Offset int     // Bytes into Memory, which planes may share.

	PageStride  int // Bytes. Default: the size of a page.
	TokenStride int // Bytes. Default: HeadSize elements.
	HeadStride  int // Bytes. Default: HeadSize elements for each slot of a page.

	Opaque    bool // Only the kernels know the order within a head's page, so pages move whole.
	Elsewhere bool // Another pipeline stage holds it.
}

// Group is the planes that share a page table.
type Group struct {
	PageCount    int  // Default: the layout's.
	PageTokens   int  // Default: the layout's.
	BlockTokens  int  // Default: the layout's if that is set, or else PageTokens.
	WindowTokens int  // A token attends to so many positions. Default: all.
	ShardCount   int  // The model's heads form so many shards, the same on every node. Default: 1.
	State        bool // A request has one slot, which each step rewrites: a recurrent state.
}

// Layout is the shape of a pool.
type Layout struct {
	Planes      []Plane
	Groups      []Group // Optional. One for each group that the planes name.
	PageCount   int     // In each group. Required with adopted memory.
	PageTokens  int     // Slots in a page. Default: 16.
	BlockTokens int     // Positions under one checksum: a divisor of PageTokens.
	TensorRank  int
	TensorRanks int  // Default: 1.
	Overlaid    bool // The groups lie in the same memory, and share one set of page numbers.
}

// raw keeps the adopted memory until life ends.
func (l *Layout) raw(c *call, life *lifetime) *C.kvsafe_layout {
	var groups []C.kvsafe_group
	for _, group := range l.Groups {
		groups = append(groups, C.kvsafe_group{
			page_count:    u64("a group's PageCount", group.PageCount),
			window_tokens: u64("WindowTokens", group.WindowTokens),
			page_tokens:   u32("a group's PageTokens", group.PageTokens),
			block_tokens:  u32("a group's BlockTokens", group.BlockTokens),
			shard_count:   u32("ShardCount", group.ShardCount),
			flags:         flagIf(group.State, C.KVSAFE_GROUP_STATE),
		})
	}
	raw := structsToC(c, C.kvsafe_layout{
		plane_count:  count(l.Planes),
		plane_stride: C.sizeof_kvsafe_plane,
		page_count:   u64("PageCount", l.PageCount),
		page_tokens:  u32("PageTokens", l.PageTokens),
		block_tokens: u32("BlockTokens", l.BlockTokens),
		groups:       structsToC(c, groups...),
		group_count:  count(groups),
		group_stride: C.sizeof_kvsafe_group,
		tensor_rank:  u32("TensorRank", l.TensorRank),
		tensor_ranks: u32("TensorRanks", l.TensorRanks),
		flags:        C.uint64_t(flagIf(l.Overlaid, C.KVSAFE_LAYOUT_OVERLAID)),
	})
	planes := make([]C.kvsafe_plane, len(l.Planes))
	for i := range planes {
		planes[i] = l.Planes[i].raw(life)
	}
	raw.planes = structsToC(c, planes...)
	return raw
}

func (plane *Plane) raw(life *lifetime) C.kvsafe_plane {
	raw := C.kvsafe_plane{
		page_stride:  u64("PageStride", plane.PageStride),
		token_stride: u64("TokenStride", plane.TokenStride),
		head_stride:  u64("HeadStride", plane.HeadStride),
		dtype:        C.uint32_t(plane.DType),
		head_count:   u32("HeadCount", plane.HeadCount),
		head_size:    u32("HeadSize", plane.HeadSize),
		group:        u32("Group", plane.Group),
		flags: C.uint64_t(flagIf(plane.Opaque, C.KVSAFE_PLANE_OPAQUE) |
			flagIf(plane.Elsewhere, C.KVSAFE_PLANE_ELSEWHERE)),
	}
	if memory := plane.Memory; memory != nil {
		memory.lendTo(life)
		if plane.Offset < 0 || plane.Offset >= memory.size {
			refuse(ErrInvalidArgument, "Offset %d is outside a Memory of %d bytes", plane.Offset,
				memory.size)
		}
		raw.base, raw.size_bytes = unsafe.Add(memory.base, plane.Offset),
			C.uint64_t(memory.size-plane.Offset)
	}
	return raw
}
