package kvsafe

// #include <kvsafe.h>
import "C"

import (
	"context"
	"runtime"
)

// Transfer is one side of a move of KV.
//
// The context that it was started with lasts for all of it: cancelling that ends it on both sides,
// and its deadline is the transfer's. Without one, it has 10 minutes. It is not collected, and nor
// is its endpoint, until it has ended.
type Transfer struct {
	h  *handle[C.kvsafe_transfer]
	op *operation
}

func releaseTransfer(id C.kvsafe_transfer, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_transfer_release(id, err)
}

// Offer is the source's side of a transfer. It finishes when the other side has verified all that
// it asked for.
type Offer struct{ Transfer }

// Offer offers a region of a lease under a ticket. It need not be written yet: only what
// [Offer.AddSeal] adds can move.
func (e *Endpoint) Offer(
	ctx context.Context, ticket Ticket, lease *Lease, region Region,
) (*Offer, error) {
	t, err := e.start(ctx, func(c *call, s transferStart) C.kvsafe_code {
		return C.kvsafe_transfer_offer(e.h.use(c), ticket.raw(c), count(ticket),
			required("the lease", lease).h.use(c), region.raw(), s.options, e.router.queue.id,
			s.key, s.id, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &Offer{*t}, nil
}

// AddSeal waits for a seal's checksums, and lets what it has of the offer move. One seal can serve
// several offers. The context ends only the wait.
func (o *Offer) AddSeal(ctx context.Context, seal *Seal) error {
	if seal == nil {
		return errorf(ErrInvalidArgument, "the seal is nil")
	}
	if err := seal.Wait(ctx); err != nil {
		return err
	}
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_transfer_add_seal(o.h.use(c), seal.h.use(c), c.err)
	})
}

// PullOptions says what to pull.
type PullOptions struct {
	Region Region // It starts a block, and ends with a block or with the offer.

	// Into is a pin of the lease that covers the region. The slots then become readable only when
	// that is committed. A pull that does not finish spoils it.
	Into *ReceivePin
}

// Pull pulls the offer at HOST:PORT into a lease. Its slots become readable, all at once, when the
// pull has finished.
func (e *Endpoint) Pull(
	ctx context.Context, address string, ticket Ticket, lease *Lease, options PullOptions,
) (*Transfer, error) {
	return e.start(ctx, func(c *call, s transferStart) C.kvsafe_code {
		if options.Into != nil {
			s.options.into = options.Into.h.use(c)
		}
		return C.kvsafe_transfer_pull(e.h.use(c), c.string("address", address), ticket.raw(c),
			count(ticket), required("the lease", lease).h.use(c), options.Region.raw(), s.options,
			e.router.queue.id, s.key, s.id, c.err)
	})
}

// transferStart is the arguments that an offer and a pull have in common.
type transferStart struct {
	options *C.kvsafe_transfer_options
	key     C.uint64_t
	id      *C.kvsafe_transfer
}

func (e *Endpoint) start(
	ctx context.Context, begin func(*call, transferStart) C.kvsafe_code,
) (*Transfer, error) {
	op, timeout := newOperation(e.router), timeoutOf(ctx)
	h, err := open(releaseTransfer, func(c *call, id *C.kvsafe_transfer) C.kvsafe_code {
		checkContext(ctx)
		options := setSize(&C.kvsafe_transfer_options{timeout_ms: timeout})
		return begin(c, transferStart{options, e.router.route(c, op), id})
	})
	if err != nil {
		return nil, err
	}
	op.follow()
	go func() {
		op.cancelWith(ctx, timeout != 0, func() { C.kvsafe_transfer_cancel(h.id, nil) })
		<-op.ended
		runtime.KeepAlive(h)
		runtime.KeepAlive(e)
	}()
	return &Transfer{h, op}, nil
}

// Wait waits for the end. The error is nil only if the transfer has finished. It still works after
// Close.
func (t *Transfer) Wait() (Outcome, error) { return t.op.wait() }

// Done is closed when the transfer has ended, in any way. Wait then tells which.
func (t *Transfer) Done() <-chan struct{} { return t.op.ended }

// Progress tells how many bytes have moved.
func (t *Transfer) Progress() Progress { return t.op.lastProgress() }

// Close cancels the transfer on both sides if it has not ended.
func (t *Transfer) Close() error { return t.h.close() }
