package kvsafe

// #include "bridge.h"
import "C"

import (
	"context"
	"unsafe"
)

func releasePin(id C.kvsafe_pin, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_pin_release(id, err)
}

func commitPin(id C.kvsafe_pin, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_pin_commit(id, err)
}

// ReadPin keeps a lease's pages from reuse while something reads them.
//
// A pin of any type lasts until it is committed, closed or collected, and the work that its stream
// has by then is done. So keep it until then, and keep the stream too.
type ReadPin struct{ h *handle[C.kvsafe_pin] }

// PinRead pins all of the lease's pages.
func (l *Lease) PinRead(stream Stream) (*ReadPin, error) {
	h, err := open(releasePin, func(c *call, id *C.kvsafe_pin) C.kvsafe_code {
		return C.kvsafe_go_pin_read(l.h.use(c), C.uintptr_t(stream), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &ReadPin{h}, nil
}

// Close releases the pin. It fails, and leaves the pin, while the stream is being captured.
func (p *ReadPin) Close() error { return p.h.close() }

// WritePin is the sole right to write some slots. They stay unreadable unless it is committed.
type WritePin struct{ h *handle[C.kvsafe_pin] }

// PinWrite reserves unwritten slots for a kernel. The region starts a page, or follows a written
// slot.
func (l *Lease) PinWrite(region Region, stream Stream) (*WritePin, error) {
	h, err := open(releasePin, func(c *call, id *C.kvsafe_pin) C.kvsafe_code {
		return C.kvsafe_go_pin_write(l.h.use(c), region.raw(), C.uintptr_t(stream), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &WritePin{h}, nil
}

// Advance declares that the kernels have written the slots of some planes, or are on the pin's
// stream. Those can then be sealed, and move while later layers are computed.
func (p *WritePin) Advance(firstPlane, planeCount int) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_pin_advance(p.h.use(c), u32("firstPlane", firstPlane),
			u32("planeCount", planeCount), c.err)
	})
}

// Commit declares that the kernels have finished, or are on the pin's stream. It makes the slots
// readable, and closes the pin.
func (p *WritePin) Commit() error { return p.h.consume(commitPin) }

// Close releases the pin. After Commit it does nothing, so it can be deferred.
func (p *WritePin) Close() error { return p.h.close() }

// ReceivePin reserves slots for KV from other nodes: from the host's own transport, or from several
// ranks. Keep it until that transport reports completion or a fence; a timeout is neither.
type ReceivePin struct {
	h      *handle[C.kvsafe_pin]
	router *router
}

// PinReceive reserves unwritten slots. The region starts a block.
func (l *Lease) PinReceive(region Region, stream Stream) (*ReceivePin, error) {
	h, err := open(releasePin, func(c *call, id *C.kvsafe_pin) C.kvsafe_code {
		return C.kvsafe_go_pin_receive(l.h.use(c), region.raw(), C.uintptr_t(stream), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &ReceivePin{h, l.router}, nil
}

// Verify starts to check what the host's own transport has finished writing against a sender's
// manifest. Any failure spoils the pin.
func (p *ReceivePin) Verify(manifest []byte) (*Verification, error) {
	op := newOperation(p.router)
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_pin_verify(p.h.use(c), unsafe.Pointer(copyToC(c, manifest)),
			count(manifest), p.router.queue.id, p.router.route(c, op), c.err)
	})
	if err != nil {
		return nil, err
	}
	op.follow()
	return &Verification{op}, nil
}

// Verdict is this rank's: nil if every block has arrived exactly once and been verified. Commit on
// all ranks if all say so, and otherwise close on all.
func (p *ReceivePin) Verdict() error {
	return do(func(c *call) C.kvsafe_code { return C.kvsafe_pin_get_verdict(p.h.use(c), c.err) })
}

// Commit makes the slots readable, and closes the pin. It fails, and leaves the pin, unless Verdict
// would pass.
func (p *ReceivePin) Commit() error { return p.h.consume(commitPin) }

// Close releases the pin. After Commit it does nothing, so it can be deferred.
func (p *ReceivePin) Close() error { return p.h.close() }

// Verification is a check of a manifest.
type Verification struct{ op *operation }

// Wait gives nil if the KV matches. The context ends only the wait.
func (v *Verification) Wait(ctx context.Context) (Outcome, error) { return v.op.await(ctx) }
