package kvsafe

// #include <kvsafe.h>
import "C"

// Scope says who may share cached KV, and is bound into every lease and checksum made with it.
// Requests share only if all the fields are the same, and one with no tenant shares with nobody.
// Each field is any bytes, at most 1,024.
type Scope struct {
	Tenant  string
	Adapter string
	Salt    string

	// Group, if set, shares with every tenant in that group. Each of them can then tell which
	// prompts the others have sent. Quotas and purges still go by tenant.
	Group string
}

// HashPages gives, for a router, the PageHash of each full page of a prompt, on nodes with
// pages of that size. There are none without a tenant.
func (s Scope) HashPages(prompt []uint32, pageTokens int) ([]uint64, error) {
	return readArray(len(prompt)/16, func(c *call, to output[uint64]) C.kvsafe_code {
		return C.kvsafe_scope_hash_pages(s.raw(c), words(prompt), count(prompt),
			u32("pageTokens", pageTokens), (*C.uint64_t)(to.first), to.room, to.count, c.err)
	})
}

func (s Scope) raw(c *call) C.kvsafe_scope {
	if s == (Scope{}) {
		return C.kvsafe_scope{}
	}
	var own, shared C.kvsafe_scope
	c.must(C.kvsafe_scope_create(c.bytes(s.Tenant), C.size_t(len(s.Tenant)), c.bytes(s.Adapter),
		C.size_t(len(s.Adapter)), c.bytes(s.Salt), C.size_t(len(s.Salt)), &own, c.err))
	c.afterwards(func() { C.kvsafe_scope_release(own, nil) })
	if s.Group == "" {
		return own
	}
	c.must(C.kvsafe_scope_create_shared(own, c.bytes(s.Group), C.size_t(len(s.Group)), &shared,
		c.err))
	c.afterwards(func() { C.kvsafe_scope_release(shared, nil) })
	return shared
}
