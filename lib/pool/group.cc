#include "pool/group.h"

#include "base/sized_struct.h"
#include "pool/shards.h"
#include "request/limits.h"

namespace kvsafe {
namespace {

Status check_paging(const Group& group) {
  if (group.page_tokens > kMaxPageTokens) {
    return fail(Code::kInvalidArgument, "page_tokens is {}, but must be at most {}",
                group.page_tokens, kMaxPageTokens);
  }
  if (group.page_tokens % group.block_tokens != 0) {
    return fail(Code::kInvalidArgument, "block_tokens of {} must divide page_tokens of {}",
                group.block_tokens, group.page_tokens);
  }
  if (group.window_tokens > kMaxContextTokens) {
    return fail(Code::kInvalidArgument, "window_tokens is {}, but must be at most {}",
                group.window_tokens, kMaxContextTokens);
  }
  return {};
}

}  // namespace

Result<Group> Group::parse(const kvsafe_group& given, const kvsafe_layout& layout,
                           uint64_t pool_tokens) {
  KVSAFE_TRY(check_flags(given.flags, KVSAFE_GROUP_STATE));
  Group group{.shard_count = or_default(given.shard_count, 1),
              .window_tokens = given.window_tokens,
              .is_state = (given.flags & KVSAFE_GROUP_STATE) != 0};
  KVSAFE_ASSIGN(group.shards, shards_held(group.shard_count, layout.tensor_rank,
                                          or_default(layout.tensor_ranks, 1)));
  if (!group.is_state) {
    group.page_tokens =
        or_default(given.page_tokens, or_default(layout.page_tokens, kDefaultPageTokens));
    group.block_tokens =
        or_default(given.block_tokens, or_default(layout.block_tokens, group.page_tokens));
    KVSAFE_TRY(check_paging(group));
  } else if (given.window_tokens == 0 && given.page_tokens == 0 && given.block_tokens == 0) {
    group.page_tokens = group.block_tokens = kMaxContextTokens;
  } else {
    return fail(Code::kInvalidArgument,
                "a state has no window_tokens, page_tokens or block_tokens");
  }
  group.page_count =
      or_default(given.page_count, or_default(layout.page_count, group.pages_for(pool_tokens)));
  if (group.page_count == 0 || group.page_count > kMaxPages) {
    return fail(Code::kInvalidArgument, "the pool has {} pages, but must have from 1 to {}",
                group.page_count, kMaxPages);
  }
  return group;
}

uint64_t Group::pages_needed_by(uint64_t position_count) const {
  const uint64_t all = pages_for(position_count);
  if (is_state) return std::min<uint64_t>(all, 1);
  return window_tokens == 0 ? all : std::min(all, pages_for(window_tokens - 1) + 1);
}

bool Group::is_like(const Group& other) const {
  return page_tokens == other.page_tokens && block_tokens == other.block_tokens &&
         shard_count == other.shard_count;
}

}  // namespace kvsafe
