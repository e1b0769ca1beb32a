#pragma once

#include <cstdint>

#include "base/result.h"
#include "base/types.h"
#include "pool/region.h"

namespace kvsafe {

inline constexpr uint64_t kMaxPages = (uint64_t{1} << 31) - 1;
inline constexpr uint64_t kMaxPageTokens = 65536;
inline constexpr uint32_t kDefaultPageTokens = 16;

// The planes that share a page table, and how their positions and heads are divided.
struct Group {
  // It has no planes yet. Without a page count, it gets the least that holds `pool_tokens`.
  static Result<Group> parse(const kvsafe_group& given, const kvsafe_layout& layout,
                             uint64_t pool_tokens);

  Region region(Range positions) const { return {planes, positions, shards}; }
  uint64_t slot_count() const { return is_state ? 1 : page_tokens; }
  uint64_t block_slot_count() const { return is_state ? 1 : block_tokens; }
  uint64_t pages_for(uint64_t position_count) const {
    return divide_up(position_count, page_tokens);
  }
  Range ordinals_of(Range positions) const {
    return {positions.begin / page_tokens, pages_for(positions.end)};
  }
  Range positions_of(Range ordinals) const {
    return {ordinals.begin * page_tokens, ordinals.end * page_tokens};
  }
  // The first entry of a table that the token at `position` reads.
  uint64_t first_page_read_by(uint64_t position) const {
    return window_tokens == 0 || position < window_tokens
               ? 0
               : (position + 1 - window_tokens) / page_tokens;
  }
  // The most that a request must hold at once, if it comes a token at a time.
  uint64_t pages_needed_by(uint64_t position_count) const;
  // Whether one region can span both.
  bool is_like(const Group& other) const;

  Range planes;  // Those that this pool holds, which may be none.
  Range shards;  // Likewise, but never none.
  uint64_t shard_count;
  uint64_t page_count;
  // A state is one page and one block, which stand for every position that there can be.
  uint64_t page_tokens;
  uint64_t block_tokens;
  uint64_t window_tokens;  // Zero if there is no window.
  bool is_state;
};

}  // namespace kvsafe
