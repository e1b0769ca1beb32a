package kvsafe_test

import (
	"errors"
	"math"
	"testing"

	"kvsafe.invalid/kvsafe"
)

// It has two planes, each of 8 pages of 16 slots of 2 heads of 4 bytes.
const planeBytes = 8 * 16 * 2 * 4

func poolConfig() kvsafe.PoolConfig {
	plane := kvsafe.Plane{DType: kvsafe.F16, HeadCount: 2, HeadSize: 2}
	return kvsafe.PoolConfig{
		Layout: kvsafe.Layout{
			Planes:    []kvsafe.Plane{plane, plane},
			Groups:    []kvsafe.Group{{ShardCount: 2}},
			PageCount: 8,
		},
		ModelID:       "test",
		ContextTokens: 64,
	}
}

func adopting(memory *kvsafe.Memory) kvsafe.PoolConfig {
	config := poolConfig()
	for i := range config.Layout.Planes {
		config.Layout.Planes[i].Memory, config.Layout.Planes[i].Offset = memory, i*planeBytes
	}
	return config
}

func pickingConfig(t *testing.T) kvsafe.PoolConfig {
	config := adopting(own(t, must(kvsafe.NewMemory(2*planeBytes))))
	config.HostPicksPages, config.ReservedPages = true, 1
	return config
}

// eachHead visits a lease's first 40 positions, with a value that is each head's own.
func eachHead(
	pool *kvsafe.Pool, lease *kvsafe.Lease, firstHead int, visit func(head []byte, value [4]byte),
) {
	table := must(lease.Pages(0))
	for plane := 0; plane < 2; plane++ {
		view := must(pool.Plane(plane))
		for position := 0; position < 40; position++ {
			for head := 0; head < view.HeadCount; head++ {
				value := [4]byte{1, byte(plane), byte(position), byte(firstHead + head)}
				visit(view.Head(table[position/16], position%16, head), value)
			}
		}
	}
}

func claim(t *testing.T, pool *kvsafe.Pool) *kvsafe.Lease {
	return own(t, must(pool.Claim(alice, promptOf(40, 0))))
}

func claimWritten(t *testing.T, pool *kvsafe.Pool) *kvsafe.Lease {
	lease := claim(t, pool)
	pin := must(lease.PinWrite(kvsafe.Region{}, 0))
	eachHead(pool, lease, 0, func(head []byte, value [4]byte) { copy(head, value[:]) })
	check(pin.Commit())
	return lease
}

func TestOnlyCommittedSlotsAreReadable(t *testing.T) {
	leaksNothing(t)
	pool := own(t, must(kvsafe.NewPool(poolConfig())))
	equal(t, len(must(pool.Plane(1)).Bytes()), planeBytes)
	lease, other := claim(t, pool), claimWritten(t, pool)
	table := must(lease.Pages(0))
	pin := must(lease.PinWrite(kvsafe.Region{}, 0))
	check(pin.Close())
	fails(t, pin.Commit(), kvsafe.ErrInvalidHandle)
	fails(t, lease.Check(0, table, 40), kvsafe.ErrOwnership)

	pin = must(lease.PinWrite(kvsafe.Region{}, 0))
	check(pin.Commit())
	check(pin.Close())
	check(lease.Check(0, table, 40))
	fails(t, other.Check(0, table, 40), kvsafe.ErrOwnership)

	check(lease.Grow(49))
	equal(t, must(lease.Pages(0))[:3], table)
	equal(t, len(must(lease.Pages(0))), 4)
	check(lease.Truncate(39))
	fails(t, lease.Check(0, table, 40), kvsafe.ErrOwnership)
	equal(t, fails(t, errorOf(pool.Claim(alice, promptOf(40, 0))), kvsafe.ErrPoolFull).Retryable,
		true)

	reading := must(lease.PinRead(0))
	equal(t, must(lease.PinCount()), 1)
	check(lease.Close())
	equal(t, must(pool.Stats()).PagesQuarantined, 4)
	check(reading.Close())
	equal(t, must(pool.Stats()).PagesInUse, 3)
}

func TestAShortPoolTellsItsTrueLimit(t *testing.T) {
	config := poolConfig()
	config.ContextTokens, config.AllowShortPool = 1000, true
	info := own(t, must(kvsafe.NewPool(config))).Info()
	equal(t, []int{info.ContextTokens, info.PoolTokens}, []int{128, 128})
}

func slots(first, count int64) (slots []int64) {
	for slot := first; slot < first+count; slot++ {
		slots = append(slots, slot)
	}
	return slots
}

func TestAStepNamesTheRowsThatAreWrong(t *testing.T) {
	pool := own(t, must(kvsafe.NewPool(pickingConfig(t))))
	first, second := claim(t, pool), claim(t, pool)
	check(first.AddPages(0, []uint32{3}, 0))
	fails(t, second.AddPages(0, []uint32{3}, 0), kvsafe.ErrOwnership)
	fails(t, second.AddPages(0, []uint32{0}, 0), kvsafe.ErrOwnership)
	check(second.AddIncomingPages(0, []uint32{5}, 0))

	rows := []kvsafe.Row{{Lease: first, TokenCount: 2}, {Lease: second, TokenCount: 1},
		{TokenCount: 1}}
	step := func(pages []uint32, slots ...int64) (*kvsafe.WritePin, error) {
		return pool.PinStep(rows, []kvsafe.Tables{{Pages: pages, RowEntries: 1, Slots: slots}}, 0)
	}
	for _, err := range []error{
		errorOf(step([]uint32{3, 3, 0}, 48, 49, 80, -1)),
		errorOf(step([]uint32{3, 5, 0}, 48, 49, 50, -1)),
	} {
		var wrong *kvsafe.StepError
		fails(t, err, kvsafe.ErrOwnership)
		equal(t, errors.As(err, &wrong), true)
		equal(t, wrong.Verdicts, []kvsafe.Code{kvsafe.OK, kvsafe.ErrOwnership, kvsafe.OK})
	}
	fails(t, errorOf(step([]uint32{3, 5}, 48, 49, 80, -1)), kvsafe.ErrInvalidArgument, "3 rows")
	fails(t, errorOf(step([]uint32{3, 5, 0}, []int64{}...)), kvsafe.ErrInvalidArgument, "0 slots")
	fails(t, errorOf(pool.PinStep(nil, []kvsafe.Tables{{RowEntries: 1}}, 0)),
		kvsafe.ErrInvalidArgument)
	equal(t, must(first.PinCount()), 0)

	check(must(step([]uint32{3, 5, 0}, 48, 49, 80, -1)).Commit())
	check(first.Check(0, []uint32{3}, 2))
	check(second.Close())
	fails(t, errorOf(step([]uint32{3, 5, 0}, 48, 49, 80, -1)), kvsafe.ErrInvalidHandle)
}

func TestOnlyTheSameScopeAndTokensSharePages(t *testing.T) {
	pool, tokens := own(t, must(kvsafe.NewPool(pickingConfig(t)))), promptOf(40, 0)
	writer := own(t, must(pool.Claim(alice, tokens[:20])))
	check(writer.AddPages(0, []uint32{1, 2}, 0))
	tables := []kvsafe.Tables{{Pages: []uint32{1, 2}, RowEntries: 2, Slots: slots(16, 32)}}
	check(must(pool.PinStep([]kvsafe.Row{{Lease: writer, TokenCount: 32}}, tables, 0)).Commit())
	reader := claim(t, pool)
	fails(t, reader.SharePages(0, []uint32{1, 2}), kvsafe.ErrOwnership)
	check(writer.AddTokens(tokens[20:32]))
	check(reader.SharePages(0, []uint32{1, 2}))
	check(reader.Check(0, []uint32{1, 2}, 32))
	stranger := own(t, must(pool.Claim(kvsafe.Scope{Tenant: "bob"}, tokens)))
	fails(t, stranger.SharePages(0, []uint32{1}), kvsafe.ErrOwnership)
}

func TestPagesBehindAWindowCanBeGivenUp(t *testing.T) {
	config := pickingConfig(t)
	config.Layout.Groups[0].WindowTokens = 8
	lease := claim(t, own(t, must(kvsafe.NewPool(config))))
	check(lease.AddPages(0, []uint32{1, 2, 3, 4}, 0))
	check(must(lease.PinWrite(kvsafe.Region{}, 0)).Commit())
	check(lease.TrimPages(0, 1, math.MaxInt))
	equal(t, must(lease.Pages(0)), []uint32{kvsafe.NoPage, 2, 3, 4})
	check(lease.TrimPages(0, 2, 3))
	equal(t, must(lease.Pages(0)), []uint32{kvsafe.NoPage, kvsafe.NoPage, 3})
}

func TestAHostsOwnTransportIsVerified(t *testing.T) {
	leaksNothing(t)
	source, destination := own(t, must(kvsafe.NewPool(poolConfig()))),
		own(t, must(kvsafe.NewPool(poolConfig())))
	seal := own(t, must(claimWritten(t, source).Seal(kvsafe.Region{}, 0)))
	manifest := must(seal.Manifest(background))
	receive := func(damage byte) (*kvsafe.Lease, *kvsafe.ReceivePin) {
		lease := claim(t, destination)
		pin := own(t, must(lease.PinReceive(kvsafe.Region{}, 0)))
		eachHead(destination, lease, 0, func(head []byte, value [4]byte) { copy(head, value[:]) })
		must(destination.Plane(1)).Head(must(lease.Pages(0))[2], 7, 1)[3] ^= damage
		return lease, pin
	}

	_, pin := receive(1)
	fails(t, errorOf(must(pin.Verify(manifest)).Wait(background)), kvsafe.ErrIntegrity)
	fails(t, pin.Commit(), kvsafe.ErrIntegrity)

	lease, pin := receive(0)
	fails(t, pin.Verdict(), kvsafe.ErrIntegrity)
	equal(t, must(must(pin.Verify(manifest)).Wait(background)).KVBytesVerified, 40*2*2*4)
	check(pin.Verdict())
	check(pin.Commit())
	check(lease.Check(0, must(lease.Pages(0)), 40))
}
