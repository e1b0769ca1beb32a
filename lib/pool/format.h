#pragma once

#include <string>
#include <vector>

#include "base/hash.h"
#include "pool/layout.h"

namespace kvsafe {

// What two pools must agree on for KV to mean the same in both. It describes the whole model.
// Strides, page sizes and page counts are not part of it, since blocks move in a canonical order.
struct Format {
  struct Field {
    std::string name;
    std::string value;
    bool operator==(const Field&) const = default;
  };

  static Format of(const Layout& layout, std::string model_id);

  std::vector<Field> fields;
  Hash128 hash;
};

}  // namespace kvsafe
