package kvsafe

// #include <kvsafe.h>
import "C"

import "time"

// NodeInfo is what a node enforces.
type NodeInfo struct {
	ContextTokens int // The true limit on a prompt: lower than asked if the pool is short.
	PoolTokens    int
	PageTokens    int
	VocabSize     int
	Address       string // The HOST:PORT that it listens on, or empty.
}

// Node prefills, or decodes.
type Node struct {
	h       *handle[C.kvsafe_node]
	router  *router
	info    NodeInfo
	hasText bool
}

func releaseNode(id C.kvsafe_node, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_node_release(id, err)
}

// NewNode starts a node. It gives [ErrPoolTooSmall] if the pool cannot hold one request of the full
// context. It blocks a thread while the model loads.
func NewNode(config NodeConfig) (*Node, error) {
	r, err := newRouter()
	if err != nil {
		return nil, err
	}
	lent := newLifetime() // The router's can outlast the node, while its requests are read.
	release := func() {
		lent.release()
		r.catchUp() // The ends of requests that nobody reads would keep the queue open.
		r.life.release()
	}
	h, err := open(releaseNode, func(c *call, id *C.kvsafe_node) C.kvsafe_code {
		raw := config.raw(c, lent)
		raw.progress_queue = relayProgress(c, config.OnProgress)
		raw.event_queue = relayEvents(r.life, config.OnEvent)
		return C.kvsafe_node_create(raw, id, c.err)
	})
	if err != nil {
		release()
		return nil, err
	}
	h.closed = release
	raw := sized[C.kvsafe_node_info]()
	err = h.inspect(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_get_info(h.use(c), raw, c.err)
	})
	if err != nil {
		return nil, err
	}
	info := NodeInfo{
		ContextTokens: int(raw.context_tokens),
		PoolTokens:    int(raw.pool_tokens),
		PageTokens:    int(raw.page_tokens),
		VocabSize:     int(raw.vocab_size),
		Address:       goString(raw.address[:C.KVSAFE_ADDRESS_SIZE]),
	}
	return &Node{h: h, router: r, info: info, hasText: config.Tokenizer != nil}, nil
}

// Info gives the node's limits and address, which never change.
func (n *Node) Info() NodeInfo { return n.info }

// Prefill is a decode node's number for one of its prefill nodes.
type PrefillID uint32

// PrefillLocal stands for the node itself.
const PrefillLocal PrefillID = C.KVSAFE_PREFILL_LOCAL

// AddPrefill tells a decode node of a prefill node at HOST:PORT. It connects in the background.
func (n *Node) AddPrefill(address string) (PrefillID, error) {
	var prefill C.uint32_t
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_add_prefill(n.h.use(c), c.string("address", address), &prefill, c.err)
	})
	return PrefillID(prefill), err
}

// RemovePrefill gives a prefill node no more requests. Those that it has go on.
func (n *Node) RemovePrefill(prefill PrefillID) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_remove_prefill(n.h.use(c), C.uint32_t(prefill), c.err)
	})
}

// SetQuota gives a tenant a quota of its own. Nil takes it away.
func (n *Node) SetQuota(tenant string, quota *Quota) error {
	return do(func(c *call) C.kvsafe_code {
		var raw *C.kvsafe_quota
		if quota != nil {
			raw = setSize(&C.kvsafe_quota{
				pool_tokens:  u64("PoolTokens", quota.PoolTokens),
				max_requests: u64("MaxRequests", quota.MaxRequests),
			})
		}
		return C.kvsafe_node_set_quota(n.h.use(c), c.bytes(tenant), C.size_t(len(tenant)), raw,
			c.err)
	})
}

// Purge zeroes a tenant's cached pages, here and on the prefill nodes, and tells how many of those
// did not confirm it within 30 seconds. It blocks a thread.
func (n *Node) Purge(tenant string) (unreached int, err error) {
	var raw C.uint32_t
	err = do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_purge(n.h.use(c), c.bytes(tenant), C.size_t(len(tenant)), &raw, c.err)
	})
	return int(raw), err
}

// ReloadKeys reads the key file again, for later connections.
func (n *Node) ReloadKeys() error {
	return do(func(c *call) C.kvsafe_code { return C.kvsafe_node_reload_keys(n.h.use(c), c.err) })
}

// Drain makes the node reject new requests, for good. It blocks a thread until the others have
// ended and every page is back. After the timeout it fails them, and gives [ErrDeadline].
func (n *Node) Drain(timeout time.Duration) error {
	return do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_drain(n.h.use(c), milliseconds("timeout", timeout), c.err)
	})
}

// Close stops the node, and ends its requests with [ErrShuttingDown]. It blocks a thread until the
// runner is released.
func (n *Node) Close() error { return n.h.close() }
