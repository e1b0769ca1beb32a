package kvsafe

// #include <kvsafe.h>
import "C"

import "time"

// Health says whether to restart a node, and whether to send it requests.
type Health struct {
	Live    bool // If not, it will not recover: close it, and make another.
	Ready   bool
	Message string // Why it is not ready.
}

// Health reads the node's health.
func (n *Node) Health() (Health, error) {
	raw := sized[C.kvsafe_health]()
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_get_health(n.h.use(c), raw, c.err)
	})
	return Health{Live: raw.live != 0, Ready: raw.ready != 0,
		Message: goString(raw.message[:])}, err
}

// Load is how busy a node is, for a router.
type Load struct {
	Connected       bool // If not, all the rest is zero.
	Ready           bool
	ContextTokens   int
	PageTokens      int
	PagesFree       int // In each group, counting those that are merely cached.
	RequestsWaiting int
	RequestsRunning int
	PromptTokens    int           // On a prefill node, of all those requests.
	Age             time.Duration // How long ago the node said so.
}

// Load reads a prefill node's load as of its last heartbeat, or with [PrefillLocal] this node's.
func (n *Node) Load(prefill PrefillID) (Load, error) {
	raw := sized[C.kvsafe_load]()
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_get_load(n.h.use(c), C.uint32_t(prefill), raw, c.err)
	})
	return Load{
		Connected:       raw.connected != 0,
		Ready:           raw.ready != 0,
		ContextTokens:   int(raw.context_tokens),
		PageTokens:      int(raw.page_tokens),
		PagesFree:       int(raw.pages_free),
		RequestsWaiting: int(raw.requests_waiting),
		RequestsRunning: int(raw.requests_running),
		PromptTokens:    int(raw.prompt_tokens),
		Age:             time.Duration(raw.age_ms) * time.Millisecond,
	}, err
}

// Metrics gives the node's metrics, in Prometheus's text format 0.0.4.
func (n *Node) Metrics() (string, error) {
	text, err := readArray(64<<10, func(c *call, to output[C.char]) C.kvsafe_code {
		return C.kvsafe_node_get_metrics(n.h.use(c), to.first, to.room, to.count, c.err)
	})
	return string(asBytes(text)), err
}

// Stats are the gauges and totals of a node, a pool or an endpoint. Those that do not apply are
// zero.
type Stats struct {
	PagesTotal          uint64
	PagesInUse          uint64 // Neither free nor merely cached; the quarantined ones too.
	PagesQuarantined    uint64 // Their request has ended, but a pin still holds them.
	PagesCached         uint64
	PagesOffloaded      uint64
	PagesAllocatedTotal uint64

	KVBytesSentTotal     uint64
	KVBytesVerifiedTotal uint64

	RequestsActive         uint64
	RequestsFinishedTotal  uint64
	RequestsRejectedTotal  uint64
	RequestsFailedTotal    uint64
	RequestsCancelledTotal uint64
	CachedTokensTotal      uint64
	PreemptionsTotal       uint64

	PeersConnected uint64
	PeersUnlike    uint64 // Connected peers whose arithmetic differs.
}

// Stats reads the node's gauges and totals.
func (n *Node) Stats() (Stats, error) {
	return readStats(func(c *call, raw *C.kvsafe_stats) C.kvsafe_code {
		return C.kvsafe_node_get_stats(n.h.use(c), raw, c.err)
	})
}

func readStats(read func(*call, *C.kvsafe_stats) C.kvsafe_code) (Stats, error) {
	raw := sized[C.kvsafe_stats]()
	err := do(func(c *call) C.kvsafe_code { return read(c, raw) })
	return Stats{
		PagesTotal:             uint64(raw.pages_total),
		PagesInUse:             uint64(raw.pages_in_use),
		PagesQuarantined:       uint64(raw.pages_quarantined),
		PagesCached:            uint64(raw.pages_cached),
		PagesOffloaded:         uint64(raw.pages_offloaded),
		PagesAllocatedTotal:    uint64(raw.pages_allocated_total),
		KVBytesSentTotal:       uint64(raw.kv_bytes_sent_total),
		KVBytesVerifiedTotal:   uint64(raw.kv_bytes_verified_total),
		RequestsActive:         uint64(raw.requests_active),
		RequestsFinishedTotal:  uint64(raw.requests_finished_total),
		RequestsRejectedTotal:  uint64(raw.requests_rejected_total),
		RequestsFailedTotal:    uint64(raw.requests_failed_total),
		RequestsCancelledTotal: uint64(raw.requests_cancelled_total),
		CachedTokensTotal:      uint64(raw.cached_tokens_total),
		PreemptionsTotal:       uint64(raw.preemptions_total),
		PeersConnected:         uint64(raw.peers_connected),
		PeersUnlike:            uint64(raw.peers_unlike),
	}, err
}
