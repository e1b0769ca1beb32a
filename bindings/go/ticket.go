package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"time"
	"unsafe"
)

// Ticket names one transfer: give it to both sides. It is opaque, unguessable and single-use.
type Ticket []byte

// NewTicket makes a ticket. The two sides must meet within its lifetime, which is 30 seconds if
// zero, and at most 10 minutes. A source refuses tickets that are older than itself.
func NewTicket(lifetime time.Duration) (Ticket, error) {
	return readArray(C.KVSAFE_TICKET_SIZE, func(c *call, to output[byte]) C.kvsafe_code {
		return C.kvsafe_ticket_create(milliseconds("lifetime", lifetime), unsafe.Pointer(to.first),
			to.room, to.count, c.err)
	})
}

// Derive gives a ticket of this one's family. So one ticket can name all of a request's transfers,
// if both sides number them alike.
func (t Ticket) Derive(index uint64) (Ticket, error) {
	return readArray(C.KVSAFE_TICKET_SIZE, func(c *call, to output[byte]) C.kvsafe_code {
		return C.kvsafe_ticket_derive(t.raw(c), count(t), C.uint64_t(index),
			unsafe.Pointer(to.first), to.room, to.count, c.err)
	})
}

// raw copies it, since cgo refuses a void* into a struct that also holds pointers.
func (t Ticket) raw(c *call) unsafe.Pointer { return unsafe.Pointer(copyToC(c, t)) }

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
		return C.kvsafe_routes(u32("shardCount", shardCount), u32("sourceRanks", sourceRanks),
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
