#include "pool/memory.h"

namespace kvsafe {

uint64_t total_size(const Runs& runs) {
  uint64_t size_bytes = 0;
  for (const auto run : runs) size_bytes += run.size();
  return size_bytes;
}

Runs Slots::runs(Order order) const {
  Runs found;
  found.reserve(block_count());
  for_each_block([&](const Block& block) {
    block.for_each_run(order, [&](std::span<std::byte> run) {
      if (!found.empty() && std::to_address(found.back().end()) == run.data()) {
        found.back() = {found.back().data(), found.back().size() + run.size()};
      } else {
        found.push_back(run);
      }
    });
  });
  return found;
}

}  // namespace kvsafe
