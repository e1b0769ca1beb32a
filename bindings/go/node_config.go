package kvsafe

// #include "bridge.h"
import "C"

import (
	"time"
	"unsafe"
)

// Role is what a node does.
type Role uint32

const (
	// RoleDecode takes requests. It computes their prompts itself, or asks a prefill node.
	RoleDecode Role = C.KVSAFE_ROLE_DECODE
	// RolePrefill computes prompts for decode nodes. It needs a ListenAddress.
	RolePrefill Role = C.KVSAFE_ROLE_PREFILL
)

// NodeConfig says how to make a node. Set exactly one of ModelPath, Runner and CRunner.
type NodeConfig struct {
	Role      Role
	ModelPath string         // A Hugging Face checkpoint folder, for the built-in runner.
	Runner    *Runner        // The host's own kernels, called through Go.
	CRunner   unsafe.Pointer // The host's own kernels, as a kvsafe_runner in C's memory.
	Tokenizer *Tokenizer     // Reads prompts of text, and gives tokens theirs.
	Network   Network        // A decode node needs it only to use prefill nodes.
	Device    string         // "cpu", the default, or "cuda:N".

	ContextTokens  int  // The advertised context. Default: the model's.
	PoolTokens     int  // Default: the adopted memory, or the context but at least 16,384.
	AllowShortPool bool // Start even if the pool is smaller than the context, and enforce that.
	OffloadTokens  int  // Host memory for pages that are evicted or preempted. Default: none.
	NoPrefixCache  bool

	ChunkTokens int           // Prompt tokens in one step. Default: 512.
	MaxRunning  int           // Requests that hold pages. Default: 256.
	MaxRequests int           // Running and waiting together. Default: 4,096.
	TenantQuota Quota         // For each tenant that has none of its own.
	StepTimeout time.Duration // Requests fail while a step has run for longer. Default: 10 min.

	// These are for the built-in runner only.

	Threads         int
	PageTokens      int
	KVDType         DType // Default: F16.
	ActivationDType DType // F32, the default, or BF16.

	Log LogFunc
	// OnProgress hears how much of the weights has been loaded, before NewNode returns.
	OnProgress func(Progress)
	// OnEvent hears the node's own events, in order, on a goroutine that is kept for it. It may
	// block, and may call anything. Its last calls can come after Close has returned.
	OnEvent func(NodeEvent)
}

// Quota is what one tenant may take of a node. Requests without a tenant count as one tenant's.
type Quota struct {
	PoolTokens  int // The pages that its requests hold at once. Default: the whole pool.
	MaxRequests int // Running and waiting together. Default: the node's.
}

// raw leaves out the queues. Whatever the library keeps is held until life ends.
func (config *NodeConfig) raw(c *call, life *lifetime) *C.kvsafe_node_config {
	raw := structsToC(c, C.kvsafe_node_config{
		role:                C.uint32_t(config.Role),
		allow_short_pool:    boolean(config.AllowShortPool),
		model_path:          c.string("ModelPath", config.ModelPath),
		runner:              config.rawRunner(c, life),
		network:             config.Network.raw(c),
		context_tokens:      u64("ContextTokens", config.ContextTokens),
		pool_tokens:         u64("PoolTokens", config.PoolTokens),
		chunk_tokens:        u32("ChunkTokens", config.ChunkTokens),
		max_running:         u32("MaxRunning", config.MaxRunning),
		max_requests:        u32("MaxRequests", config.MaxRequests),
		threads:             u32("Threads", config.Threads),
		kv_dtype:            C.uint32_t(config.KVDType),
		page_tokens:         u32("PageTokens", config.PageTokens),
		activation_dtype:    C.uint32_t(config.ActivationDType),
		device:              c.string("Device", config.Device),
		step_timeout_ms:     milliseconds("StepTimeout", config.StepTimeout),
		offload_tokens:      u64("OffloadTokens", config.OffloadTokens),
		tenant_pool_tokens:  u64("TenantQuota.PoolTokens", config.TenantQuota.PoolTokens),
		tenant_max_requests: u64("TenantQuota.MaxRequests", config.TenantQuota.MaxRequests),
		no_prefix_cache:     boolean(config.NoPrefixCache),
	})
	if config.Tokenizer != nil {
		raw.tokenizer = config.Tokenizer.h.use(c)
	}
	if config.Log != nil {
		C.kvsafe_go_set_node_log(raw, lend(life, config.Log))
	}
	return raw
}

func (config *NodeConfig) rawRunner(c *call, life *lifetime) *C.kvsafe_runner {
	switch {
	case config.Runner != nil && config.CRunner != nil:
		refuse(ErrInvalidArgument, "set only one of Runner and CRunner")
	case config.Runner != nil:
		return config.Runner.raw(c, life, config.Device)
	case isGoMemory(config.CRunner):
		refuse(ErrInvalidArgument, "CRunner is in Go's memory; allocate it in C")
	}
	return (*C.kvsafe_runner)(config.CRunner)
}
