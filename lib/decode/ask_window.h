#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "request/prompt.h"

namespace kvsafe {

// The prompts on their way to one prefill node. Those beyond a window wait here, where they can be
// cancelled, and not in the connection, where a burst would delay or overflow everyone's frames.
class AskWindow {
 public:
  static constexpr uint64_t kWindowTokens = uint64_t{1} << 20;

  void add(RequestId id, uint64_t token_count) { waiting_.emplace(id, token_count); }
  // One that was already sent holds its place until it is answered.
  void withdraw(RequestId id) { waiting_.erase(id); }

  // The oldest one that may be sent now.
  std::optional<RequestId> take() {
    if (waiting_.empty() || unanswered_tokens_ >= kWindowTokens) return std::nullopt;
    const auto [id, token_count] = *unanswered_.insert(waiting_.extract(waiting_.begin())).position;
    unanswered_tokens_ += token_count;
    return id;
  }

  void answered(RequestId id) {
    if (const auto entry = unanswered_.extract(id)) unanswered_tokens_ -= entry.mapped();
  }

 private:
  std::map<RequestId, uint64_t> waiting_;
  std::map<RequestId, uint64_t> unanswered_;
  uint64_t unanswered_tokens_ = 0;
};

}  // namespace kvsafe
