#pragma once

#include <vector>

#include "base/result.h"
#include "base/types.h"
#include "carrier/verbs_paths.h"
#include "carrier/verbs_plan.h"
#include "pool/memory.h"

// The messages of verbs.fbs. Decoding checks every count, size and index that it can alone.

namespace kvsafe::verbs {

inline constexpr size_t kMaxQueuePairs = 128;  // Of one link.
inline constexpr uint64_t kMaxReadBytes = uint64_t{64} << 20;
// It fills the largest packet, so it also finds a switch whose MTU is too small.
inline constexpr uint64_t kProbeBytes = 4096;

struct LinkRequest {
  std::vector<RailEnd> ends;
};

struct LinkAnswer {
  struct Rail {
    RailEnd end;
    uint32_t partner = 0;
    uint32_t partner_gid = 0;
    uint32_t device = 0;
  };

  std::vector<Rail> rails;
  std::vector<std::vector<Window>> devices;
  Bytes probe;
  uint64_t probe_digest = 0;
};

struct Place {
  Runs runs;  // In the source.
  std::vector<uint32_t> bounce_keys;
};

Bytes encode(const LinkRequest& request);
Bytes encode(const LinkAnswer& answer);
Bytes encode(const Place& place);

Result<LinkRequest> decode_request(ByteView bytes);
Result<LinkAnswer> decode_answer(ByteView bytes, const LinkRequest& request);
Result<Place> decode_place(ByteView bytes, uint64_t size_bytes);

}  // namespace kvsafe::verbs
