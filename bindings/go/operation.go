package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"context"
	"sync"
)

// operation is what has been heard of something that ends later. It refers to no handle, so that
// one that is forgotten can be collected.
type operation struct {
	router   *router
	accepted chan struct{} // Closed if a request is admitted.
	ended    chan struct{} // Closed once outcome is set.
	news     chan struct{} // Signals a token or progress to one goroutine.
	outcome  Outcome

	mutex    sync.Mutex
	tokens   []Token
	taken    int // So many of tokens have been read.
	progress Progress
	overdue  bool // It was cancelled because its context's deadline had passed.
}

func newOperation(r *router) *operation {
	return &operation{
		router:   r,
		accepted: make(chan struct{}),
		ended:    make(chan struct{}),
		news:     make(chan struct{}, 1),
	}
}

func isClosed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

func (op *operation) hasEnded() bool { return isClosed(op.ended) }

func (op *operation) signal() {
	select {
	case op.news <- struct{}{}:
	default:
	}
}

func (op *operation) addToken(token Token) {
	op.mutex.Lock()
	// Reusing the space of those that were read keeps a long reply in constant memory.
	if len(op.tokens) == cap(op.tokens) && op.taken > len(op.tokens)/2 {
		op.tokens = op.tokens[:copy(op.tokens, op.tokens[op.taken:])]
		op.taken = 0
	}
	op.tokens = append(op.tokens, token)
	op.mutex.Unlock()
	op.signal()
}

func (op *operation) hasToken() bool {
	op.mutex.Lock()
	defer op.mutex.Unlock()
	return op.taken < len(op.tokens)
}

func (op *operation) takeToken() (token Token, ok bool) {
	op.mutex.Lock()
	defer op.mutex.Unlock()
	if op.taken == len(op.tokens) {
		return token, false
	}
	op.taken++
	return op.tokens[op.taken-1], true
}

func (op *operation) setProgress(progress Progress) {
	op.mutex.Lock()
	op.progress = progress
	op.mutex.Unlock()
	op.signal()
}

func (op *operation) lastProgress() Progress {
	op.mutex.Lock()
	defer op.mutex.Unlock()
	return op.progress
}

func (op *operation) end(outcome Outcome) {
	op.mutex.Lock()
	if op.overdue && outcome.Reason == ErrCancelled {
		outcome.Reason, outcome.Message = ErrDeadline, context.DeadlineExceeded.Error()
	}
	op.mutex.Unlock()
	op.outcome = outcome
	close(op.ended)
}

func (op *operation) wait() (Outcome, error) {
	op.router.wait(op, nil, op.hasEnded)
	return op.outcome, op.outcome.err()
}

// follow sees to it that the end is taken from the queue, though the host may never wait for it.
func (op *operation) follow() {
	if !op.hasEnded() {
		op.router.catchUp()
	}
	if !op.hasEnded() {
		go op.wait()
	}
}

// await waits for an operation that is being followed. The context ends only the wait.
func (op *operation) await(ctx context.Context) (Outcome, error) {
	if err := awaitClosed(ctx, op.ended); err != nil {
		return Outcome{}, err
	}
	return op.wait()
}
