package kvsafe

// #include "bridge.h"
import "C"

import "math"

// NoPage is a table's entry for a page behind a window, which the lease does not hold.
const NoPage uint32 = C.KVSAFE_NO_PAGE

// Lease is one request's pages.
type Lease struct {
	h      *handle[C.kvsafe_lease]
	router *router
}

func releaseLease(id C.kvsafe_lease, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_lease_release(id, err)
}

// Grow claims pages until the lease holds so many positions. It is not for a pool whose host picks
// the pages.
func (l *Lease) Grow(positionCount int) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_lease_grow(l.h.use(c), u64("positionCount", positionCount), c.err)
	})
}

// Truncate makes the positions from positionCount on unwritten again, as for rejected speculative
// tokens. Their pages stay. It cannot cut one whose token was named by [Lease.AddTokens].
func (l *Lease) Truncate(positionCount int) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_lease_truncate(l.h.use(c), u64("positionCount", positionCount), c.err)
	})
}

// Pages gives a group's page table.
func (l *Lease) Pages(group int) ([]uint32, error) {
	return readArray(64, func(c *call, to output[uint32]) C.kvsafe_code {
		return C.kvsafe_lease_get_pages(l.h.use(c), u32("group", group), (*C.uint32_t)(to.first),
			to.room, to.count, c.err)
	})
}

// Check checks the page table that a kernel is about to use. It gives [ErrOwnership] unless every
// page is this lease's, at that place, and the first positionCount positions are readable.
func (l *Lease) Check(group int, pages []uint32, positionCount int) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_lease_check(l.h.use(c), u32("group", group), words(pages), count(pages),
			u64("positionCount", positionCount), c.err)
	})
}

// PinCount counts what can still touch the pages. At zero, Close frees them at once.
func (l *Lease) PinCount() (int, error) {
	var pins C.uint64_t
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_lease_get_pin_count(l.h.use(c), &pins, c.err)
	})
	return int(pins), err
}

// AddPages appends free pages that the host has picked to a table, and zeroes those that last
// served another scope. It gives [ErrOwnership] for a page that a lease holds, and [ErrPoolFull],
// which may pass, for one that is still pinned.
func (l *Lease) AddPages(group int, pages []uint32, stream Stream) error {
	return l.addPages(group, pages, 0, stream)
}

// AddIncomingPages is [Lease.AddPages] for pages that a transfer is about to fill. They are zeroed
// only if that fails, or if a kernel is the first to write them.
func (l *Lease) AddIncomingPages(group int, pages []uint32, stream Stream) error {
	return l.addPages(group, pages, C.KVSAFE_PAGES_INCOMING, stream)
}

func (l *Lease) addPages(group int, pages []uint32, flags C.uint32_t, stream Stream) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_go_lease_add_pages(l.h.use(c), u32("group", group), words(pages),
			count(pages), flags, C.uintptr_t(stream), c.err)
	})
}

// SharePages makes the full pages of a prefix-cache hit the first entries of a table, to be read
// only. It gives [ErrOwnership] unless each was claimed for that place, in the same scope, and with
// the same tokens from position 0 to its end.
func (l *Lease) SharePages(group int, pages []uint32) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_lease_share_pages(l.h.use(c), u32("group", group), words(pages),
			count(pages), c.err)
	})
}

// TrimPages gives up the entries of a table before firstPage, which are behind the group's window,
// and those from endPage on, which are unwritten and not shared. An endPage of [math.MaxInt] keeps
// the end.
func (l *Lease) TrimPages(group, firstPage, endPage int) error {
	return do(func(c *call) C.kvsafe_code {
		end := size("endPage", endPage)
		if endPage == math.MaxInt {
			end = C.SIZE_MAX
		}
		return C.kvsafe_lease_trim_pages(l.h.use(c), u32("group", group),
			size("firstPage", firstPage), end, c.err)
	})
}

// AddTokens appends tokens of the reply, once they are final and rejected drafts have been
// truncated, so that their pages can be shared.
func (l *Lease) AddTokens(tokens []uint32) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_lease_add_tokens(l.h.use(c), words(tokens), count(tokens), c.err)
	})
}

// Close ends the lease. Its pages are quarantined until its pins, seals and pulls are gone.
func (l *Lease) Close() error { return l.h.close() }
