#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/hash.h"
#include "base/result.h"
#include "base/types.h"
#include "pool/region.h"
#include "request/prompt.h"

namespace kvsafe {

using Checksums = std::vector<uint64_t>;

// What binds checksums to one request: a hash of its pool's format, its scope and its prompt.
Hash128 binding_of(const Hash128& format, const Prompt& prompt);

// Of one value for each block of `whole`, those of such a part.
std::vector<uint64_t> select_blocks(uint64_t block_tokens, const Region& part, const Region& whole,
                                    std::span<const uint64_t> values);

// What a sender vouches for: one checksum for each block of a region, in the order of Slots.
struct Manifest {
  // Turns the blocks' digests into checksums, each bound to the request, the shard, the plane and
  // the positions, so that good bytes in the wrong place fail.
  static Manifest bind(const Hash128& binding, const Region& region, uint64_t block_tokens,
                       std::vector<uint64_t> digests);

  // For a host's own transport. That has no handshake, so these compare the pools' formats.
  static Result<Manifest> decode(ByteView bytes, const Hash128& format);
  Bytes encode(const Hash128& format) const;

  // What it has of `wanted`. It may have come from anywhere.
  Result<Manifest> part_in(const Region& wanted, uint64_t block_tokens) const;

  Region region;
  Checksums checksums;
};

}  // namespace kvsafe
