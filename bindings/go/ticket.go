package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"time"
	"unsafe"
)

// Ticket names one transfer: give it to both sides. It is opaque, unguessable and single-use.
type Ticket []byte

// NewTicket makes a ticket. The two sides must meet within its lifetime, which is 30 seconds if
// zero, and at most 10 minutes. A source refuses tickets that are older than itself.
func NewTicket(lifetime time.Duration) (Ticket, error) {
	return readArray(C.KVSAFE_TICKET_SIZE, func(c *call, to output[byte]) C.kvsafe_code {
		return C.kvsafe_ticket_create(milliseconds("lifetime", lifetime), unsafe.Pointer(to.first),
			to.room, to.count, c.err)
	})
}

// Derive gives a ticket of this one's family. So one ticket can name all of a request's transfers,
// if both sides number them alike.
func (t Ticket) Derive(index uint64) (Ticket, error) {
	return readArray(C.KVSAFE_TICKET_SIZE, func(c *call, to output[byte]) C.kvsafe_code {
		return C.kvsafe_ticket_derive(t.raw(c), count(t), C.uint64_t(index),
			unsafe.Pointer(to.first), to.room, to.count, c.err)
	})
}

// raw copies it, since cgo refuses a void* into a struct that also holds pointers.
func (t Ticket) raw(c *call) unsafe.Pointer { return unsafe.Pointer(copyToC(c, t)) }
