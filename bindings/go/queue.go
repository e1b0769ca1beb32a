package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"os"
	"syscall"
	"time"
)

// Enough that the cost of calling C vanishes, in about 64 KiB.
const eventsPerPoll = 64

// queue is one of the library's queues, registered with the runtime's poller. One goroutine at a
// time may take its events.
type queue struct {
	id   C.kvsafe_queue
	file *os.File // A copy of the descriptor, since a File closes its own.
	conn syscall.RawConn

	// The library fills these at each poll.
	events []C.kvsafe_event
	count  *C.size_t
	err    *C.kvsafe_error
}

func newQueue() (*queue, error) {
	id, fd := new(C.kvsafe_queue), new(C.int)
	err := do(func(c *call) C.kvsafe_code {
		c.must(C.kvsafe_queue_create(id, c.err))
		c.afterwards(func() {
			if c.failed {
				C.kvsafe_queue_release(*id, nil)
			}
		})
		return C.kvsafe_queue_get_fd(*id, fd, c.err)
	})
	if err != nil {
		return nil, err
	}
	q := &queue{
		id:     *id,
		events: make([]C.kvsafe_event, eventsPerPoll),
		count:  new(C.size_t),
		err:    sized[C.kvsafe_error](),
	}
	if err := q.register(uintptr(*fd)); err != nil {
		q.close()
		return nil, errorf(ErrIO, "cannot watch a queue: %v", err)
	}
	return q, nil
}

func (q *queue) register(fd uintptr) (err error) {
	copied, _, errno := syscall.Syscall(syscall.SYS_FCNTL, fd, syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		return errno
	}
	// NewFile gives the poller only a descriptor that does not block.
	err = syscall.SetNonblock(int(copied), true)
	q.file = os.NewFile(copied, "kvsafe queue")
	if err != nil {
		return err
	}
	if q.conn, err = q.file.SyscallConn(); err != nil {
		return err
	}
	return q.file.SetReadDeadline(time.Time{}) // It fails if the poller has refused the file.
}

// poll takes the events that wait now. They are valid until the next poll.
func (q *queue) poll() (events []C.kvsafe_event, more bool) {
	code := C.kvsafe_queue_poll(q.id, &q.events[0], eventsPerPoll, C.sizeof_kvsafe_event, q.count,
		0, q.err)
	if code != C.KVSAFE_OK {
		panic(errorOf(q.err)) // Only for a closed queue or a bad argument: a bug in this file.
	}
	return q.events[:*q.count], *q.count == eventsPerPoll
}

// watch calls drain now, and whenever events have come, until that gives true or interrupt is
// called. The poller reports only changes, so drain must empty the queue before it gives false.
func (q *queue) watch(drain func(fd uintptr) (done bool)) { _ = q.conn.Read(drain) }

// interrupt ends every watch, now and later.
func (q *queue) interrupt() { _ = q.file.SetReadDeadline(time.Unix(1, 0)) }

// close must not be called from inside watch.
func (q *queue) close() {
	_ = q.file.Close()
	C.kvsafe_queue_release(q.id, nil)
}

// listen makes a queue for events that belong to no operation, and a goroutine that passes them to
// hear. After stop it passes on those that are left, closes the queue, and closes stopped.
func listen(hear func(*C.kvsafe_event)) (id C.kvsafe_queue, stop func(), stopped <-chan struct{}) {
	q, err := newQueue()
	if err != nil {
		panic(refusal{err})
	}
	drain := func(uintptr) bool {
		for more := true; more; {
			var events []C.kvsafe_event
			events, more = q.poll()
			for i := range events {
				hear(&events[i])
			}
		}
		return false
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer q.close()
		q.watch(drain)
		drain(0)
	}()
	return q.id, q.interrupt, done
}
