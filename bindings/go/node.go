package kvsafe

// #include <kvsafe.h>
import "C"

import "time"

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
	h, err := open(releaseNode, func(c *call, id *C.kvsafe_node) C.kvsafe_code {
		raw := config.raw(c, r.life)
		raw.progress_queue = relayProgress(c, config.OnProgress)
		raw.event_queue = relayEvents(r.life, config.OnEvent)
		return C.kvsafe_node_create(raw, id, c.err)
	})
	if err != nil {
		r.life.release()
		return nil, err
	}
	h.closed = func() {
		r.catchUp() // The ends of requests that nobody reads would keep the queue open.
		r.life.release()
	}
	n := &Node{h: h, router: r, hasText: config.Tokenizer != nil}
	if n.info, err = n.readInfo(); err != nil {
		_ = n.Close()
		return nil, err
	}
	return n, nil
}

// Prefill is a decode node's number for one of its prefill nodes.
type Prefill uint32

// PrefillLocal stands for the node itself.
const PrefillLocal Prefill = C.KVSAFE_PREFILL_LOCAL

// AddPrefill tells a decode node of a prefill node at HOST:PORT. It connects in the background.
func (n *Node) AddPrefill(address string) (Prefill, error) {
	var prefill C.uint32_t
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_add_prefill(n.h.use(c), c.string("address", address), &prefill, c.err)
	})
	return Prefill(prefill), err
}

// RemovePrefill gives a prefill node no more requests. Those that it has go on.
func (n *Node) RemovePrefill(prefill Prefill) error {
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
