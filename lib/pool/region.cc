#include "pool/region.h"

#include <fmt/core.h>

namespace kvsafe {

std::string describe(const Region& region) {
  const auto& [planes, positions, shards] = region;
  return fmt::format(
      "positions [{}, {}) of planes [{}, {}){}", positions.begin, positions.end, planes.begin,
      planes.end,
      shards == Range{0, 1} ? "" : fmt::format(" in shards [{}, {})", shards.begin, shards.end));
}

bool is_whole_blocks(uint64_t block_tokens, const Region& part, const Region& whole) {
  const auto [begin, end] = part.positions;
  return !part.empty() && whole.contains(part) && begin % block_tokens == 0 &&
         (end % block_tokens == 0 || end == whole.positions.end);
}

}  // namespace kvsafe
