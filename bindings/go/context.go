package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"context"
	"time"
)

// contextError is for a context that is done.
func contextError(ctx context.Context) *Error {
	if ctx.Err() == context.DeadlineExceeded {
		return errorf(ErrDeadline, "%v", ctx.Err())
	}
	return errorf(ErrCancelled, "%v", ctx.Err())
}

// awaitClosed prefers the channel if the context too is done.
func awaitClosed(ctx context.Context, channel <-chan struct{}) error {
	select {
	case <-channel:
	case <-ctx.Done():
		if !isClosed(channel) {
			return contextError(ctx)
		}
	}
	return nil
}

// checkContext refuses to start an operation for a context that is done.
func checkContext(ctx context.Context) {
	if ctx.Err() != nil {
		panic(refusal{contextError(ctx)})
	}
}

// timeoutOf gives the time that a context has left, as far as the library can count, or zero.
func timeoutOf(ctx context.Context) C.uint64_t {
	deadline, ok := ctx.Deadline()
	left := time.Until(deadline)
	switch {
	case !ok:
		return 0
	case left > longestTimeout:
		left = longestTimeout
	case left <= 0:
		return 1
	}
	return milliseconds("the timeout", left)
}

// cancelWith waits for the end, or calls cancel if the context is done first. If the library has
// the deadline, that is left to it, so that the peer too hears the true reason.
func (op *operation) cancelWith(ctx context.Context, hasDeadline bool, cancel func()) {
	select {
	case <-op.ended:
		return
	case <-ctx.Done():
	}
	overdue := ctx.Err() == context.DeadlineExceeded
	if deadline, _ := ctx.Deadline(); overdue && hasDeadline && time.Until(deadline) <= 0 {
		return
	}
	op.mutex.Lock()
	op.overdue = overdue
	op.mutex.Unlock()
	cancel()
}
