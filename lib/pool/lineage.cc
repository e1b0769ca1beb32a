#include "pool/lineage.h"

#include <algorithm>
#include <bit>

namespace kvsafe {

// One at a time, since a chain can be too long for the stack.
Lineage::Segment::~Segment() {
  for (auto next = std::move(previous); next.use_count() == 1;) next = std::move(next->previous);
}

Lineage::Lineage(const Prompt& prompt) {
  if (auto realm = Realm::of(prompt)) realm_ = std::make_shared<const Realm>(std::move(*realm));
  append(prompt.tokens);
}

void Lineage::append(std::span<const Token> tokens) {
  const uint64_t end = token_count_ + tokens.size();
  reach(end);
  for (uint64_t index = token_count_ / kSegmentTokens; index * kSegmentTokens < end; ++index) {
    segments_[index]->tokens.reserve(
        std::bit_ceil(std::min(end - index * kSegmentTokens, kSegmentTokens)));
  }
  while (!tokens.empty()) {
    std::vector<Token>& into = segments_[token_count_ / kSegmentTokens]->tokens;
    const auto part = tokens.first(std::min<uint64_t>(tokens.size(), kSegmentTokens - into.size()));
    into.insert(into.end(), part.begin(), part.end());
    token_count_ += part.size();
    tokens = tokens.subspan(part.size());
  }
}

void Lineage::reach(uint64_t end) {
  while (segments_.size() * kSegmentTokens < end) {
    auto segment = std::make_shared<Segment>();
    segment->realm = realm_;
    if (!segments_.empty()) segment->previous = segments_.back();
    segments_.push_back(std::move(segment));
  }
}

bool Lineage::has_realm_of(const Segment& theirs) const {
  return realm_ && theirs.realm && *realm_ == *theirs.realm;
}

// Where the two chains meet, all that comes before is one and the same.
bool Lineage::has_tokens_of(const std::shared_ptr<Segment>& theirs, uint64_t end) noexcept {
  const size_t last = (end - 1) / kSegmentTokens;
  const uint64_t count = end - last * kSegmentTokens;
  if (end > token_count_ || theirs->tokens.size() < count ||
      !std::ranges::equal(std::span(theirs->tokens).first(count),
                          std::span(segments_[last]->tokens).first(count))) {
    return false;
  }
  const Segment* segment = theirs.get();
  for (size_t index = last; index > 0 && segment->previous != segments_[index - 1]; --index) {
    segment = segment->previous.get();
    if (segment->tokens != segments_[index - 1]->tokens) return false;
  }
  merge(*theirs, last);
  return true;
}

// Both chains are equal before `index`, so one copy goes. Each of ours is replaced at most once, or
// pages that alternate between two writers would have us compare everything again for each.
void Lineage::merge(Segment& theirs, size_t index) noexcept {
  Segment* after = &theirs;
  for (size_t at = index; at > 0 && after->previous != segments_[at - 1]; --at) {
    if (at <= merged_count_) {
      after->previous = segments_[at - 1];
      break;
    }
    segments_[at]->previous = segments_[at - 1] = after->previous;
    after = after->previous.get();
  }
  merged_count_ = std::max(merged_count_, index);
}

}  // namespace kvsafe
