#include "request/limits.h"

namespace kvsafe {

Result<Limits> Limits::make(std::string owner, uint64_t context_tokens, uint64_t pool_tokens,
                            bool allow_short_pool) {
  if (context_tokens == 0 || context_tokens > kMaxContextTokens) {
    return fail(Code::kInvalidArgument, "context_tokens is {}, but must be from 1 to {}",
                context_tokens, kMaxContextTokens);
  }
  if (pool_tokens < context_tokens && !allow_short_pool) {
    return fail(Code::kPoolTooSmall,
                "the {} pool of {} tokens cannot hold one request of the context of {} tokens; "
                "raise pool_tokens, lower the context, or allow a short pool",
                owner, pool_tokens, context_tokens);
  }
  return Limits(std::move(owner), context_tokens, pool_tokens);
}

Status Limits::check_length(const char* what, uint64_t token_count) const {
  if (token_count <= max_positions()) return {};
  if (pool_tokens_ < context_tokens_) {
    return fail(Code::kPoolTooSmall,
                "{} of {} tokens exceeds the {} pool of {} tokens; shorten it or raise pool_tokens",
                what, token_count, owner_, pool_tokens_);
  }
  return fail(Code::kContextExceeded,
              "{} of {} tokens exceeds the {} context of {} tokens; shorten it", what, token_count,
              owner_, context_tokens_);
}

}  // namespace kvsafe
