package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"context"
	"runtime"
	"time"
)

// Check is one result of [Node.Preflight] or [InspectNetwork].
type Check struct {
	Name     string
	Result   Code      // OK if it passed.
	Message  string    // What was seen, with the numbers.
	Prefill  PrefillID // The prefill node that it is about, or PrefillLocal.
	Duration time.Duration

	// Only "link" has these.

	Transport      string
	RoundTrip      time.Duration
	BytesPerSecond uint64
}

func readChecks(read func(*call, output[C.kvsafe_check]) C.kvsafe_code) ([]Check, error) {
	var checks []Check
	raw, err := readArray(16, read)
	for i := range raw {
		check := &raw[i]
		checks = append(checks, Check{
			Name:           goString(check.name[:]),
			Result:         Code(check.result),
			Message:        goString(check.message[:]),
			Prefill:        PrefillID(check.prefill),
			Duration:       time.Duration(check.duration_ms) * time.Millisecond,
			Transport:      goString(check.transport[:]),
			RoundTrip:      time.Duration(check.round_trip_ns),
			BytesPerSecond: uint64(check.bytes_per_second),
		})
	}
	return checks, err
}

// PreflightOptions says what to check.
type PreflightOptions struct {
	Prefill    PrefillID      // Default: each prefill node in turn, or this node alone.
	LinkOnly   bool           // Only match the peers and time the link. It is safe beside traffic.
	OnProgress func(Progress) // It is called by the goroutine that called Preflight.
}

func releasePreflight(id C.kvsafe_preflight, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_preflight_release(id, err)
}

// Preflight checks a decode node and its prefill nodes, through the path that requests take. It
// occupies a whole context on both, so run it before they take traffic. It gives the checks that
// have ended, with an error unless all have run and passed. If the context ends it, there are none.
func (n *Node) Preflight(ctx context.Context, options PreflightOptions) ([]Check, error) {
	op := newOperation(n.router)
	h, err := open(releasePreflight, func(c *call, id *C.kvsafe_preflight) C.kvsafe_code {
		checkContext(ctx)
		raw := setSize(&C.kvsafe_preflight_options{
			prefill: C.uint32_t(options.Prefill),
			flags:   flagIf(options.LinkOnly, C.KVSAFE_PREFLIGHT_LINK),
		})
		return C.kvsafe_preflight_start(n.h.use(c), raw, n.router.queue.id, n.router.route(c, op),
			id, c.err)
	})
	if err != nil {
		return nil, err
	}
	defer h.close()
	go op.cancelWith(ctx, false, func() { _ = h.close() })
	for last := (Progress{}); options.OnProgress != nil; {
		n.router.wait(op, op.news, func() bool {
			return op.lastProgress() != last || op.hasEnded()
		})
		if op.lastProgress() == last {
			break
		}
		last = op.lastProgress()
		shield("OnProgress", func() { options.OnProgress(last) })
	}
	_, verdict := op.wait()
	runtime.KeepAlive(n)
	checks, err := readChecks(func(c *call, to output[C.kvsafe_check]) C.kvsafe_code {
		return C.kvsafe_preflight_get_checks(h.use(c), to.first, to.room, C.sizeof_kvsafe_check,
			to.count, c.err)
	})
	if verdict != nil {
		return checks, verdict
	}
	if err != nil && ctx.Err() != nil { // It finished, but the context has since released it.
		return nil, contextError(ctx)
	}
	return checks, err
}
