package kvsafe

// #include "bridge.h"
import "C"

import (
	"context"
	"unsafe"
)

// Seal is the checksums of written slots, which it pins until it is closed.
type Seal struct {
	h  *handle[C.kvsafe_seal]
	op *operation
}

func releaseSeal(id C.kvsafe_seal, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_seal_release(id, err)
}

// Seal checksums written slots of the prompt. The region starts a block. For host memory it does so
// before it returns, and on a GPU it enqueues the work.
func (l *Lease) Seal(region Region, stream Stream) (*Seal, error) {
	op := newOperation(l.router)
	h, err := open(releaseSeal, func(c *call, id *C.kvsafe_seal) C.kvsafe_code {
		return C.kvsafe_go_seal_create(l.h.use(c), region.raw(), C.uintptr_t(stream),
			l.router.queue.id, l.router.route(c, op), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	op.follow()
	return &Seal{h, op}, nil
}

// Wait waits for the checksums. The context ends only the wait.
func (s *Seal) Wait(ctx context.Context) error {
	_, err := s.op.await(ctx)
	return err
}

// Manifest waits for the checksums, and gives what [ReceivePin.Verify] takes on the other side.
// Keep the seal until the host's transport has stopped reading.
func (s *Seal) Manifest(ctx context.Context) ([]byte, error) {
	if err := s.Wait(ctx); err != nil {
		return nil, err
	}
	return readArray(4096, func(c *call, to output[byte]) C.kvsafe_code {
		return C.kvsafe_seal_get_manifest(s.h.use(c), unsafe.Pointer(to.first), to.room, to.count,
			c.err)
	})
}

// Close releases the seal. An offer that it was added to keeps it.
func (s *Seal) Close() error { return s.h.close() }
