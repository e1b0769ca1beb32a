#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/hash.h"
#include "base/result.h"
#include "base/types.h"
#include "pool/region.h"

namespace kvsafe {

using Checksums = std::vector<uint64_t>;

// What a sender vouches for: one checksum for each block of a region, plane by plane.
struct Manifest {
  // Turns the blocks' digests into checksums, each bound to the request, the plane and the
  // positions, so that good bytes in the wrong place fail.
  static Manifest bind(const Hash128& binding, const Region& region, uint64_t block_tokens,
                       std::vector<uint64_t> digests);

  // For a host's own transport. That has no handshake, so these compare the pools' formats.
  static Result<Manifest> decode(ByteView bytes, const Hash128& format);
  Bytes encode(const Hash128& format) const;

  Region region;
  Checksums checksums;
};

}  // namespace kvsafe
