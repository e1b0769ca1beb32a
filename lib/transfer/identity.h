#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"
#include "pool/pool.h"

namespace kvsafe {

// What peers tell each other when they connect.
struct Identity {
  static constexpr uint32_t kOldestProtocol = 1;
  static constexpr uint32_t kNewestProtocol = 1;

  using Field = Format::Field;

  static Identity of(const Pool& pool, std::string service, std::string arithmetic);

  // Fails, naming the first field that differs, unless the two can exchange KV.
  Status check_compatible(const Identity& theirs) const;

  uint32_t oldest_protocol = kOldestProtocol;
  uint32_t newest_protocol = kNewestProtocol;
  std::vector<Field> fields;  // Must all match.

  // These may differ.
  std::string arithmetic;
  uint64_t context_tokens = 0;
  uint64_t pool_tokens = 0;
};

}  // namespace kvsafe
