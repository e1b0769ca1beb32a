#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/result.h"

namespace kvsafe {

class Pool;

// What peers tell each other when they connect.
struct Identity {
  static constexpr uint32_t kOldestProtocol = 1;
  static constexpr uint32_t kNewestProtocol = 1;

  struct Field {
    std::string name;
    std::string value;
    bool operator==(const Field&) const = default;
  };

  // Strides, page sizes and page counts are left out: blocks move in a canonical order.
  static Identity of(const Pool& pool, std::string service, std::string arithmetic);

  // Fails, naming the first field that differs, unless the two can exchange KV.
  Status check_compatible(const Identity& theirs) const;

  uint32_t oldest_protocol = kOldestProtocol;
  uint32_t newest_protocol = kNewestProtocol;
  std::vector<Field> fields;  // Must all match.
  std::string arithmetic;     // May differ.
};

}  // namespace kvsafe
