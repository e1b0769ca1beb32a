// Movepages shows the KV layer alone: one engine computes a prompt's KV, and another pulls and
// verifies it. They would usually be on two machines, and a router would give both the ticket.
//
//	go run ./examples/movepages
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"kvsafe.invalid/kvsafe"
)

const pageCount, pageTokens, promptTokens = 8, 16, 40

// engine has its own memory, with one byte for each token, and picks its own page numbers.
type engine struct {
	cache    *kvsafe.Memory
	pool     *kvsafe.Pool
	endpoint *kvsafe.Endpoint
	lease    *kvsafe.Lease
	table    []uint32
}

func start(network kvsafe.Network, table []uint32) *engine {
	e := &engine{cache: must(kvsafe.NewMemory(pageCount * pageTokens)), table: table}
	e.pool = must(kvsafe.NewPool(kvsafe.PoolConfig{
		Layout: kvsafe.Layout{
			Planes:     []kvsafe.Plane{{Memory: e.cache, DType: kvsafe.U8, HeadSize: 1}},
			PageCount:  pageCount,
			PageTokens: pageTokens,
		},
		ModelID:        "my-model@v1",
		ContextTokens:  128,
		HostPicksPages: true,
	}))
	e.endpoint = must(e.pool.NewEndpoint(kvsafe.EndpointConfig{Network: network}))

	// Both sides claim pages for the same tenant and prompt.
	e.lease = must(e.pool.Claim(kvsafe.Scope{Tenant: "alice"}, make([]uint32, promptTokens)))
	check(e.lease.AddPages(0, table, 0))
	return e
}

func (e *engine) close() {
	check(e.lease.Close())
	check(e.endpoint.Close())
	check(e.pool.Close())
	check(e.cache.Close())
}

func (e *engine) slot(position int) int {
	return int(e.table[position/pageTokens])*pageTokens + position%pageTokens
}

// prefill has its tables checked, and only then runs its kernel.
func (e *engine) prefill() {
	tables := kvsafe.Tables{Pages: e.table, RowEntries: len(e.table)}
	for position := 0; position < promptTokens; position++ {
		tables.Slots = append(tables.Slots, int64(e.slot(position)))
	}
	rows := []kvsafe.Row{{Lease: e.lease, TokenCount: promptTokens}}
	step := must(e.pool.PinStep(rows, []kvsafe.Tables{tables}, 0))
	defer step.Close()
	for position, slot := range tables.Slots {
		e.cache.Bytes()[slot] = byte(position)
	}
	check(step.Commit())
}

func main() {
	folder := must(os.MkdirTemp("", "movepages"))
	defer os.RemoveAll(folder)
	key := filepath.Join(folder, "cluster.key")
	check(kvsafe.GenerateKey(key))
	source := start(kvsafe.Network{KeyFile: key, ListenAddress: "127.0.0.1:0"}, []uint32{0, 1, 2})
	defer source.close()
	destination := start(kvsafe.Network{KeyFile: key}, []uint32{7, 3, 5})
	defer destination.close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	ticket := must(kvsafe.NewTicket(0))
	pull := must(destination.endpoint.Pull(ctx, source.endpoint.Info().Address, ticket,
		destination.lease, kvsafe.PullOptions{}))
	defer pull.Close()

	offer := must(source.endpoint.Offer(ctx, ticket, source.lease, kvsafe.Region{}))
	defer offer.Close()
	source.prefill()
	seal := must(source.lease.Seal(kvsafe.Region{}, 0))
	defer seal.Close()
	check(offer.AddSeal(ctx, seal))
	must(offer.Wait())

	outcome := must(pull.Wait())
	// Before each step, check the very table that attention will use.
	check(destination.lease.Check(0, destination.table, promptTokens))
	fmt.Printf("verified %d bytes; the last is %d\n", outcome.KVBytesVerified,
		destination.cache.Bytes()[destination.slot(promptTokens-1)])
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
