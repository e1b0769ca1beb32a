#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/result.h"

namespace kvsafe {

inline constexpr uint64_t kMaxContextTokens = uint64_t{1} << 24;

// How long a request may be. The home of the capacity guarantee: there is no way to get one whose
// pool is silently shorter than its context.
class Limits {
 public:
  // `owner` names the pool in messages, as in "the prefill pool".
  static Result<Limits> make(std::string owner, uint64_t context_tokens, uint64_t pool_tokens,
                             bool allow_short_pool);

  uint64_t context_tokens() const { return context_tokens_; }
  uint64_t pool_tokens() const { return pool_tokens_; }

  // The true limit on a request's positions, which is what a node reports.
  uint64_t max_positions() const { return std::min(context_tokens_, pool_tokens_); }

  // Fails, with both numbers, if `what` (such as "prompt") of this length can never be held.
  Status check_length(const char* what, uint64_t token_count) const;

 private:
  Limits(std::string owner, uint64_t context_tokens, uint64_t pool_tokens)
      : owner_(std::move(owner)), context_tokens_(context_tokens), pool_tokens_(pool_tokens) {}

  std::string owner_;
  uint64_t context_tokens_;
  uint64_t pool_tokens_;
};

}  // namespace kvsafe
