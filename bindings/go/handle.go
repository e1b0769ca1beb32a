package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"errors"
	"runtime"
)

// releaser releases one of the library's handles.
type releaser[ID any] func(ID, *C.kvsafe_error) C.kvsafe_code

// handle owns one of the library's handles. It needs no lock and no flag: the library refuses an id
// that has been released, and of several callers who release one, exactly one succeeds.
type handle[ID any] struct {
	id      ID
	release releaser[ID]
	closed  func() // Optional. It must not refer to the handle, or that could never be collected.
}

func open[ID any](
	release releaser[ID], create func(*call, *ID) C.kvsafe_code,
) (*handle[ID], error) {
	id := new(ID)
	if err := do(func(c *call) C.kvsafe_code { return create(c, id) }); err != nil {
		return nil, err
	}
	h := &handle[ID]{id: *id, release: release}
	// A release can block, and the process has only one goroutine for finalisers.
	runtime.SetFinalizer(h, func(h *handle[ID]) { go h.close() })
	return h, nil
}

// use gives the id for a call, and keeps the handle from being collected until that has returned.
func (h *handle[ID]) use(c *call) ID {
	if h == nil {
		refuse(ErrInvalidHandle, "a handle is the zero value of its type")
	}
	c.afterwards(func() { runtime.KeepAlive(h) })
	return h.id
}

// inspect makes a call that reads what a new handle has settled on, and closes it if that fails.
func (h *handle[ID]) inspect(read func(*call) C.kvsafe_code) error {
	err := do(read)
	if err != nil {
		_ = h.close()
	}
	return err
}

// consume makes a call that releases the handle if it succeeds.
func (h *handle[ID]) consume(end releaser[ID]) error {
	if err := do(func(c *call) C.kvsafe_code { return end(h.use(c), c.err) }); err != nil {
		return err
	}
	runtime.SetFinalizer(h, nil)
	if h.closed != nil {
		h.closed()
	}
	return nil
}

func (h *handle[ID]) close() error {
	if h == nil {
		return nil
	}
	if err := h.consume(h.release); !errors.Is(err, ErrInvalidHandle) {
		return err
	}
	return nil
}

// required refuses a nil argument.
func required[T any](name string, argument *T) *T {
	if argument == nil {
		refuse(ErrInvalidArgument, "%s is nil", name)
	}
	return argument
}
