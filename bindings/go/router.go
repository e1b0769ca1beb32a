package kvsafe

// #include <kvsafe.h>
import "C"

import "sync"

// router carries the events of a node's or a pool's queue to their operations.
//
// It has no goroutine. Those who wait take turns: one watches the queue and delivers everyone's
// events until its own has come, and the rest sleep. So a token of a lone stream wakes one
// goroutine and not two. Delivery never blocks, so no reader can hold up another.
type router struct {
	life  *lifetime
	queue *queue
	turn  chan struct{} // It has a value while nobody watches.

	// These belong to whoever has the turn.
	waiter    func() bool
	drainOnce func(uintptr) bool
	token     Token      // The latest, which waits here in case more of its text follows.
	tokenOf   *operation // Nil if there is no such token.

	mutex      sync.Mutex
	operations map[C.uint64_t]*operation
	lastKey    C.uint64_t
}

// newRouter begins a lifetime. The caller is its first user, and each operation is one until its
// end has been delivered.
func newRouter() (*router, error) {
	q, err := newQueue()
	if err != nil {
		return nil, err
	}
	r := &router{
		life:       newLifetime(),
		queue:      q,
		turn:       make(chan struct{}, 1),
		operations: map[C.uint64_t]*operation{},
	}
	r.drainOnce = func(uintptr) bool { return r.drain(r.waiter) }
	r.life.atEnd(q.close)
	r.turn <- struct{}{}
	return r, nil
}

// route gives the user_data with which c starts op. Someone must then wait for op to end.
func (r *router) route(c *call, op *operation) C.uint64_t {
	if !r.life.retain() {
		refuse(ErrInvalidHandle, "the node or pool is closed")
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.lastKey++
	key := r.lastKey
	r.operations[key] = op
	c.afterwards(func() {
		if c.failed {
			r.mutex.Lock()
			delete(r.operations, key)
			r.mutex.Unlock()
			r.life.release()
		}
	})
	return key
}

// wait returns once ready gives true, which it must when op has ended. Whatever else makes it true
// must signal wake.
func (r *router) wait(op *operation, wake <-chan struct{}, ready func() bool) {
	for !ready() {
		select {
		case <-wake:
		case <-op.ended:
		case <-r.turn:
			r.withTurn(func() {
				r.waiter = ready
				r.queue.watch(r.drainOnce)
				r.waiter = nil
			})
		}
	}
}

// catchUp delivers the events that have come, unless another goroutine is doing so.
func (r *router) catchUp() {
	select {
	case <-r.turn:
		r.withTurn(func() { r.drain(func() bool { return false }) })
	default:
	}
}

// withTurn keeps the queue open while use runs, and then passes the turn on.
func (r *router) withTurn(use func()) {
	if r.life.retain() {
		defer r.life.release()
		use()
	}
	r.turn <- struct{}{}
}

// drain delivers events until ready gives true, or there are no more.
func (r *router) drain(ready func() bool) bool {
	for more := true; !ready(); {
		if !more {
			return false
		}
		var events []C.kvsafe_event
		events, more = r.queue.poll()
		r.deliver(events)
		if !more {
			r.flushToken()
		}
	}
	return true
}

func (r *router) deliver(events []C.kvsafe_event) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for i := range events {
		event := &events[i]
		if event.kind == C.KVSAFE_EVENT_TEXT {
			r.token.Text += textOf(event)
			continue
		}
		r.flushToken()
		switch op := r.operations[event.user_data]; event.kind {
		case C.KVSAFE_EVENT_TOKEN:
			r.token, r.tokenOf = tokenOf(event), op
		case C.KVSAFE_EVENT_ACCEPTED:
			close(op.accepted)
		case C.KVSAFE_EVENT_PROGRESS:
			op.setProgress(progressOf(event))
		case C.KVSAFE_EVENT_END:
			delete(r.operations, event.user_data)
			r.life.release() // Never the last, since withTurn is a user.
			op.end(outcomeOf(event))
		}
	}
}

func (r *router) flushToken() {
	if r.tokenOf != nil {
		r.tokenOf.addToken(r.token)
		r.token, r.tokenOf = Token{}, nil
	}
}
