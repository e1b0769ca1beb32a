package kvsafe

import "sync/atomic"

// lifetime counts the users of what Go lends to the library: queues, callbacks and memory.
type lifetime struct {
	users    atomic.Int64
	cleanups []func()
}

// newLifetime counts the caller as its first user.
func newLifetime() *lifetime {
	l := new(lifetime)
	l.users.Store(1)
	return l
}

// atEnd may be called only by the first user.
func (l *lifetime) atEnd(cleanup func()) { l.cleanups = append(l.cleanups, cleanup) }

// retain adds a user, unless the lifetime is over.
func (l *lifetime) retain() bool {
	for {
		users := l.users.Load()
		if users == 0 {
			return false
		}
		if l.users.CompareAndSwap(users, users+1) {
			return true
		}
	}
}

func (l *lifetime) release() {
	if l.users.Add(-1) != 0 {
		return
	}
	for i := len(l.cleanups) - 1; i >= 0; i-- {
		l.cleanups[i]()
	}
	l.cleanups = nil
}
