package kvsafe_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"kvsafe.invalid/kvsafe"
)

type side struct {
	*kvsafe.Endpoint
	pool *kvsafe.Pool
}

func newSide(t *testing.T, key string, config kvsafe.PoolConfig) side {
	pool := own(t, must(kvsafe.NewPool(config)))
	return side{own(t, must(pool.NewEndpoint(kvsafe.EndpointConfig{
		Network: kvsafe.Network{KeyFile: key, ListenAddress: "127.0.0.1:0", TransferThreads: 1},
		Log:     func(level kvsafe.LogLevel, message string) { t.Log(level, message) },
	}))), pool}
}

func newSides(t *testing.T) (source, destination side) {
	leaksNothing(t)
	key := newKey(t)
	return newSide(t, key, poolConfig()), newSide(t, key, poolConfig())
}

func arrived(t *testing.T, pool *kvsafe.Pool, lease *kvsafe.Lease, firstHead int) {
	t.Helper()
	check(lease.Check(0, must(lease.Pages(0)), 40))
	eachHead(pool, lease, firstHead, func(head []byte, value [4]byte) { equal(t, head, value[:]) })
}

func TestPlanesMoveWhileLaterOnesAreComputed(t *testing.T) {
	source, destination := newSides(t)
	ticket, from, to := must(kvsafe.NewTicket(0)), claim(t, source.pool), claim(t, destination.pool)
	pull := own(t, must(destination.Pull(background, source.Info().Address, ticket, to,
		kvsafe.PullOptions{})))
	offer := own(t, must(source.Offer(background, ticket, from, kvsafe.Region{})))
	pin := must(from.PinWrite(kvsafe.Region{}, 0))
	eachHead(source.pool, from, 0, func(head []byte, value [4]byte) { copy(head, value[:]) })
	for plane := 0; plane < 2; plane++ {
		check(pin.Advance(plane, 1))
		seal := must(from.Seal(kvsafe.Region{FirstPlane: plane, PlaneCount: 1}, 0))
		check(offer.AddSeal(background, seal))
		check(seal.Close())
		eventually(t, "the plane moved", func() bool {
			return pull.Progress() == kvsafe.Progress{Done: uint64(320 * (plane + 1)), Total: 640}
		})
	}
	check(pin.Commit())
	<-pull.Done()
	equal(t, must(pull.Wait()).KVBytesVerified, 640)
	must(offer.Wait())
	arrived(t, destination.pool, to, 0)
	equal(t, must(source.Stats()).KVBytesSentTotal, 640)
	check(source.ReloadKeys())
}

func TestOneRankSendsToTwo(t *testing.T) {
	leaksNothing(t)
	key := newKey(t)
	source := newSide(t, key, poolConfig())
	family, from := must(kvsafe.NewTicket(time.Minute)), claimWritten(t, source.pool)
	seal := own(t, must(from.Seal(kvsafe.Region{}, 0)))
	routes := must(kvsafe.Routes(2, 1, 2))
	equal(t, routes, []kvsafe.Route{{ShardCount: 1},
		{DestinationRank: 1, FirstShard: 1, ShardCount: 1}})
	for i, route := range routes {
		config := poolConfig()
		config.Layout.TensorRank, config.Layout.TensorRanks = route.DestinationRank, 2
		config.Layout.Planes[0].HeadCount, config.Layout.Planes[1].HeadCount = 1, 1
		destination := newSide(t, key, config)
		ticket, to := must(family.Derive(uint64(i))), claim(t, destination.pool)
		region := kvsafe.Region{FirstShard: route.FirstShard, ShardCount: route.ShardCount}
		check(own(t, must(source.Offer(background, ticket, from, region))).AddSeal(background,
			seal))

		pin := must(to.PinReceive(kvsafe.Region{}, 0))
		options := kvsafe.PullOptions{Region: region, Into: pin}
		must(own(t, must(destination.Pull(background, source.Info().Address, ticket, to,
			options))).Wait())
		fails(t, to.Check(0, must(to.Pages(0)), 40), kvsafe.ErrOwnership)
		check(pin.Commit())
		arrived(t, destination.pool, to, route.FirstShard)
	}
}

func TestAProbeMovesTheWholeContext(t *testing.T) {
	source, destination := newSides(t)
	ticket := must(kvsafe.NewTicket(0))
	from := own(t, must(source.pool.ClaimProbe(kvsafe.ProbeOptions{Fill: true})))
	to := own(t, must(destination.pool.ClaimProbe(kvsafe.ProbeOptions{})))
	offer := own(t, must(source.Offer(background, ticket, from, kvsafe.Region{})))
	check(offer.AddSeal(background, own(t, must(from.Seal(kvsafe.Region{}, 0)))))
	pull := own(t, must(destination.Pull(background, source.Info().Address, ticket, to,
		kvsafe.PullOptions{})))
	equal(t, must(pull.Wait()).KVBytesVerified, 64*2*2*4)
}

func TestEachWayOfEndingReachesBothSides(t *testing.T) {
	source, destination := newSides(t)
	for way, cause := range map[string]error{
		"cancel":   context.Canceled,
		"close":    context.Canceled,
		"deadline": context.DeadlineExceeded,
	} {
		withEnoughTime(t, cause, func(ctx context.Context, cancel func()) bool {
			defer becomesIdle(t, source, destination)
			ticket := must(kvsafe.NewTicket(0))
			from, to := claim(t, source.pool), claim(t, destination.pool)
			defer from.Close()
			defer to.Close()
			offer := must(source.Offer(background, ticket, from, kvsafe.Region{}))
			defer offer.Close()
			check(must(from.PinWrite(kvsafe.Region{PositionCount: 16}, 0)).Commit())
			seal := must(from.Seal(kvsafe.Region{PositionCount: 16}, 0))
			defer seal.Close()
			check(offer.AddSeal(background, seal))

			address := source.Info().Address
			pull, err := destination.Pull(ctx, address, ticket, to, kvsafe.PullOptions{})
			if errors.Is(err, context.DeadlineExceeded) {
				return false
			}
			defer must(pull, err).Close()
			haveMet := func() bool { return pull.Progress().Done > 0 }
			eventually(t, "the sides met", func() bool { return haveMet() || ctx.Err() != nil })
			if way == "cancel" {
				cancel()
			} else if way == "close" {
				check(pull.Close())
			}
			fails(t, errorOf(pull.Wait()), cause)
			if haveMet() {
				fails(t, errorOf(offer.Wait()), cause)
			}
			return haveMet()
		})
	}
}

func TestARefusalReachesTheOtherSide(t *testing.T) {
	source, destination := newSides(t)
	// A ticket may lie inside a struct that has pointers.
	message := &struct {
		address string
		ticket  [64]byte
	}{address: source.Info().Address}
	ticket := kvsafe.Ticket(message.ticket[:copy(message.ticket[:], must(kvsafe.NewTicket(0)))])
	pull := own(t, must(destination.Pull(background, message.address, ticket,
		claim(t, destination.pool), kvsafe.PullOptions{})))
	check(source.Refuse("", ticket, kvsafe.ErrContextExceeded, "too long for me"))
	fails(t, errorOf(pull.Wait()), kvsafe.ErrContextExceeded, "too long for me")

	fails(t, errorOf(source.Offer(background, ticket, nil, kvsafe.Region{})),
		kvsafe.ErrInvalidArgument, "nil")
	offer := own(t, must(source.Offer(background, must(kvsafe.NewTicket(0)), claim(t, source.pool),
		kvsafe.Region{})))
	check(source.Close())
	fails(t, errorOf(offer.Wait()), kvsafe.ErrShuttingDown)
}
