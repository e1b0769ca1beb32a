#pragma once

#include <cstdint>
#include <optional>

#include "node/node.h"

namespace kvsafe {

// kvsafe_node_plan(), for settings with the built-in runner. Each size comes from the part that
// would allocate it.
Result<kvsafe_plan> plan_node(const NodeSettings& settings, std::optional<uint64_t> concurrency,
                              std::optional<uint64_t> memory_bytes);

}  // namespace kvsafe
