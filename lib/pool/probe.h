#pragma once

#include "pool/lease.h"

namespace kvsafe {

// A made-up request for a preflight of the KV layer. It is the same in every pool.
class Probe {
 public:
  // On free pages, in any pool. In a group with a window it has the window; a source has as much
  // more as there is room for, since a destination's larger pages may begin earlier.
  static Result<Lease> claim(Pool& pool, uint64_t token_count, bool is_source);
  // Writes a pattern that differs between neighbouring pages, planes and shards.
  static Status fill(Lease& lease, Stream stream);

 private:
  // Takes its part of the free pages, among `rival_count` groups; with 0, the least that it can.
  static Status pick_pages(Lease& lease, size_t group, uint64_t rival_count);
};

}  // namespace kvsafe
