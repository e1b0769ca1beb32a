package kvsafe

// #include "bridge.h"
import "C"

// Stream is a cudaStream_t of the pool's device, but not cudaStreamPerThread. The library's work
// follows the host's on it. Zero is the legacy default stream, and the only one for host memory.
type Stream uintptr

// PoolConfig says how to make a pool.
type PoolConfig struct {
	Layout         Layout // Required.
	ModelID        string // Required: names the model and its weights. Peers must match.
	ContextTokens  int    // Required: the longest request that the host advertises.
	AllowShortPool bool   // Start even if the pool is smaller than the context, and enforce that.
	Device         string // "cpu", the default, or "cuda:N".

	// HostPicksPages leaves page numbers to the host's own allocator, and the pool keeps the
	// ledger. The layout must adopt memory.
	HostPicksPages bool
	ReservedPages  int // With that, so many first pages of each group are the host's padding.
}

// PoolInfo is what a pool enforces.
type PoolInfo struct {
	ContextTokens int // The true limit on a request: lower than asked if the pool is short.
	PoolTokens    int // The longest request that its pages could hold.
}

// Pool is pages and their tags.
type Pool struct {
	h      *handle[C.kvsafe_pool]
	router *router
	info   PoolInfo
	onHost bool
}

func releasePool(id C.kvsafe_pool, err *C.kvsafe_error) C.kvsafe_code {
	return C.kvsafe_pool_release(id, err)
}

// NewPool makes a pool. It gives [ErrPoolTooSmall] if that cannot hold one request of the context.
func NewPool(config PoolConfig) (*Pool, error) {
	r, err := newRouter()
	if err != nil {
		return nil, err
	}
	defer r.life.release()
	end := newOperation(r)
	h, err := open(releasePool, func(c *call, id *C.kvsafe_pool) C.kvsafe_code {
		return C.kvsafe_pool_create(structsToC(c, C.kvsafe_pool_config{
			layout:           config.Layout.raw(c, r.life),
			model_id:         c.string("ModelID", config.ModelID),
			context_tokens:   u64("ContextTokens", config.ContextTokens),
			allow_short_pool: boolean(config.AllowShortPool),
			device:           c.string("Device", config.Device),
			host_picks_pages: boolean(config.HostPicksPages),
			reserved_pages:   u64("ReservedPages", config.ReservedPages),
			end_queue:        r.queue.id,
			end_user_data:    r.route(c, end),
		}), id, c.err)
	})
	if err != nil {
		return nil, err
	}
	h.closed = end.follow // Its end comes when nothing can touch its memory, and so frees that.
	raw := sized[C.kvsafe_pool_info]()
	err = h.inspect(func(c *call) C.kvsafe_code {
		return C.kvsafe_pool_get_info(h.use(c), raw, c.err)
	})
	if err != nil {
		return nil, err
	}
	info := PoolInfo{ContextTokens: int(raw.context_tokens), PoolTokens: int(raw.pool_tokens)}
	return &Pool{h: h, router: r, info: info, onHost: isHost(config.Device)}, nil
}

// Info gives the pool's limits, which never change.
func (p *Pool) Info() PoolInfo { return p.info }

// Plane tells where a plane lies. Memory that the pool has allocated is valid while the pool, or a
// lease or pin of it, is open and has not been collected.
func (p *Pool) Plane(index int) (PlaneView, error) {
	raw := sized[C.kvsafe_plane]()
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_pool_get_plane(p.h.use(c), u32("index", index), raw, c.err)
	})
	if err != nil {
		return PlaneView{}, err
	}
	return viewOf(raw, p.onHost), nil
}

// Stats reads the pool's page counts.
func (p *Pool) Stats() (Stats, error) {
	return readStats(func(c *call, raw *C.kvsafe_stats) C.kvsafe_code {
		return C.kvsafe_pool_get_stats(p.h.use(c), raw, c.err)
	})
}

// Claim admits a prompt, and claims pages for all of it or for none; where the host picks them, it
// starts with none. KV verifies only in a lease that was claimed with the same scope and prompt.
func (p *Pool) Claim(scope Scope, prompt []uint32) (*Lease, error) {
	return p.claim(func(c *call, id *C.kvsafe_lease) C.kvsafe_code {
		return C.kvsafe_lease_claim(p.h.use(c), scope.raw(c), words(prompt), count(prompt), id,
			c.err)
	})
}

// ProbeOptions says what [Pool.ClaimProbe] claims.
type ProbeOptions struct {
	TokenCount int  // Default: the advertised context.
	Fill       bool // Write a pattern to every position: this is the source.
	Stream     Stream
}

// ClaimProbe claims a made-up prompt, on free pages that the pool picks. Do so on both sides before
// they take traffic, and move it as a request's KV would be moved.
func (p *Pool) ClaimProbe(options ProbeOptions) (*Lease, error) {
	return p.claim(func(c *call, id *C.kvsafe_lease) C.kvsafe_code {
		return C.kvsafe_go_lease_claim_probe(p.h.use(c), u64("TokenCount", options.TokenCount),
			flagIf(options.Fill, C.KVSAFE_PROBE_FILL), C.uintptr_t(options.Stream), id, c.err)
	})
}

func (p *Pool) claim(create func(*call, *C.kvsafe_lease) C.kvsafe_code) (*Lease, error) {
	h, err := open(releaseLease, create)
	if err != nil {
		return nil, err
	}
	return &Lease{h, p.router}, nil
}

// Close releases the pool. What was made from it goes on working, and keeps its memory.
func (p *Pool) Close() error { return p.h.close() }
