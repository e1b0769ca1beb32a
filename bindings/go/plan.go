package kvsafe

// #include <kvsafe.h>
import "C"

// Plan is the memory that a node with the built-in runner needs.
type Plan struct {
	ContextTokens      int
	Concurrency        int // Requests of the full context that hold pages at once.
	PoolTokens         int // What to set in NodeConfig.
	ModelContextTokens int

	TokenBytes   uint64 // The KV of one position.
	PoolBytes    uint64
	WeightBytes  uint64
	WorkingBytes uint64
	TotalBytes   uint64 // The sum of those three.
}

// PlanNode sizes a node from its checkpoint's config.json alone.
//
// With memoryBytes 0, it gives the memory for so many requests of the context. Otherwise it gives
// what fits: with concurrency 0 the most requests, and with another the longest context.
func PlanNode(config NodeConfig, concurrency int, memoryBytes uint64) (Plan, error) {
	life, raw := newLifetime(), sized[C.kvsafe_plan]()
	defer life.release()
	err := do(func(c *call) C.kvsafe_code {
		return C.kvsafe_node_plan(config.raw(c, life), u64("concurrency", concurrency),
			C.uint64_t(memoryBytes), raw, c.err)
	})
	return Plan{
		ContextTokens:      int(raw.context_tokens),
		Concurrency:        int(raw.concurrency),
		PoolTokens:         int(raw.pool_tokens),
		ModelContextTokens: int(raw.model_context_tokens),
		TokenBytes:         uint64(raw.token_bytes),
		PoolBytes:          uint64(raw.pool_bytes),
		WeightBytes:        uint64(raw.weight_bytes),
		WorkingBytes:       uint64(raw.working_bytes),
		TotalBytes:         uint64(raw.total_bytes),
	}, err
}
