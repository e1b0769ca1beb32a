package kvsafe

// #include "bridge.h"
import "C"

// EndpointConfig says how to make an endpoint.
type EndpointConfig struct {
	Network Network // Required. To make offers, give a ListenAddress.
	Log     LogFunc
}

// EndpointInfo is what an endpoint has settled on.
type EndpointInfo struct {
	Address string // The HOST:PORT that it listens on, or empty.
}

// Endpoint is a pool on the network.
type Endpoint struct {
	h      *handle[C.kvsafe_endpoint]
	router *router
	info   EndpointInfo
}

func releaseEndpoint(id C.kvsafe_endpoint, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_endpoint_release(id, err)
}

// NewEndpoint puts the pool on the network.
func (p *Pool) NewEndpoint(config EndpointConfig) (*Endpoint, error) {
	logLife := newLifetime()
	h, err := open(releaseEndpoint, func(c *call, id *C.kvsafe_endpoint) C.kvsafe_code {
		raw := structsToC(c, C.kvsafe_endpoint_config{network: config.Network.raw(c)})
		if config.Log != nil {
			C.kvsafe_go_set_endpoint_log(raw, lend(logLife, config.Log))
		}
		return C.kvsafe_endpoint_create(p.h.use(c), raw, id, c.err)
	})
	if err != nil {
		logLife.release()
		return nil, err
	}
	h.closed = logLife.release
	raw := sized[C.kvsafe_endpoint_info]()
	err = h.inspect(func(c *call) C.kvsafe_code {
		return C.kvsafe_endpoint_get_info(h.use(c), raw, c.err)
	})
	if err != nil {
		return nil, err
	}
	return &Endpoint{h, p.router, EndpointInfo{Address: goString(raw.address[:])}}, nil
}

// Info gives the endpoint's address, which never changes.
func (e *Endpoint) Info() EndpointInfo { return e.info }

// Stats reads the gauges and totals of the endpoint and its pool.
func (e *Endpoint) Stats() (Stats, error) {
	return readStats(func(c *call, raw *C.kvsafe_stats) C.kvsafe_code {
		return C.kvsafe_endpoint_get_stats(e.h.use(c), raw, c.err)
	})
}

// ReloadKeys reads the key file again, for later connections.
func (e *Endpoint) ReloadKeys() error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_endpoint_reload_keys(e.h.use(c), c.err)
	})
}

// Refuse tells the other side of a ticket that this side will not take part. Its transfer ends with
// the reason and the message. A destination gives the source's address, and a source gives none.
func (e *Endpoint) Refuse(address string, ticket Ticket, reason Code, message string) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_transfer_refuse(e.h.use(c), c.string("address", address), ticket.raw(c),
			count(ticket), C.kvsafe_code(reason), c.message(message), c.err)
	})
}

// Close ends the endpoint's transfers with [ErrShuttingDown]. It blocks a thread until the
// endpoint's own are gone.
func (e *Endpoint) Close() error { return e.h.close() }
