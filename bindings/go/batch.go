package kvsafe

// #include "bridge.h"
import "C"

import (
	"context"
	"sync"
	"unsafe"
)

// Batch does on a GPU what [Lease.Check] does on the host, for the very tables that a kernel will
// read. Each step is a round: begin it, check the tables, enqueue attention, and end it. Emit no
// token of that step until its round has passed.
type Batch struct {
	h       *handle[C.kvsafe_batch]
	router  *router
	maxRows int

	ending sync.Mutex
	last   *Round
}

func releaseBatch(id C.kvsafe_batch, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_batch_release(id, err)
}

// NewBatch makes a batch for a pool on a GPU. It blocks a thread while it sets up.
func (p *Pool) NewBatch(maxRows int) (*Batch, error) {
	h, err := open(releaseBatch, func(c *call, id *C.kvsafe_batch) C.kvsafe_code {
		return C.kvsafe_batch_create(p.h.use(c), size("maxRows", maxRows), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &Batch{h: h, router: p.router, maxRows: maxRows}, nil
}

// Begin begins a round: it pins the leases, and tells the device what each expects. Up to 16 rounds
// may be under way, if on the same stream.
func (b *Batch) Begin(rows []Row, stream Stream) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_go_batch_begin(b.h.use(c), rawRows(c, rows), count(rows),
			C.uintptr_t(stream), c.err)
	})
}

// Check enqueues one kernel, which may be captured in a graph. It checks a group's tables against
// the round that is current when it runs. They are on the device, and are maxRows rows of
// rowEntries 32-bit entries. It points every entry of a row that fails at a page of zeros.
func (b *Batch) Check(group int, tables unsafe.Pointer, rowEntries int, stream Stream) error {
	return do(func(c *call) C.kvsafe_code {
		if isGoMemory(tables) {
			refuse(ErrInvalidArgument, "the tables are in Go's memory, but must be on the device")
		}
		return C.kvsafe_go_batch_check(b.h.use(c), u32("group", group), (*C.uint32_t)(tables),
			size("rowEntries", rowEntries), C.uintptr_t(stream), c.err)
	})
}

// End ends the round, and its pins, once the work now on its stream is done.
func (b *Batch) End() (*Round, error) {
	b.ending.Lock()
	defer b.ending.Unlock()
	op := newOperation(b.router)
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_batch_end(b.h.use(c), b.router.queue.id, b.router.route(c, op), c.err)
	})
	if err != nil {
		return nil, err
	}
	round := &Round{judged: make(chan struct{})}
	go b.judge(round, op, b.last)
	b.last = round
	return round, nil
}

// judge takes a round's verdicts, whether or not the host asks. The library gives the oldest first.
func (b *Batch) judge(round *Round, op *operation, previous *Round) {
	defer close(round.judged)
	_, failure := op.wait()
	if previous != nil {
		<-previous.judged
	}
	verdicts, err := readArray(b.maxRows, func(c *call, to output[Code]) C.kvsafe_code {
		return C.kvsafe_batch_take_verdicts(b.h.use(c), (*C.kvsafe_code)(to.first), to.room,
			to.count, c.err)
	})
	if round.err = err; failure != nil {
		round.err = blameRows(failure, verdicts)
	}
}

// Close releases the batch. A round that has yet to pass then fails, and no graph may run its
// check.
func (b *Batch) Close() error { return b.h.close() }

// Round is one step of a [Batch].
type Round struct {
	judged chan struct{}
	err    error
}

// Wait gives nil if every row has passed in every group, and a [*StepError] if some have not. The
// context ends only the wait.
func (r *Round) Wait(ctx context.Context) error {
	if err := awaitClosed(ctx, r.judged); err != nil {
		return err
	}
	return r.err
}
