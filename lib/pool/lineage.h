#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pool/label.h"

namespace kvsafe {

// One request's scope and tokens, kept so that its pages can say what they hold after it has gone.
// They are cut at fixed positions into a chain of segments. A page keeps only the segment in which
// it ends and those before, and requests that have shared a page share those too. Not thread-safe.
class Lineage {
 public:
  static constexpr uint64_t kSegmentTokens = 256;

  struct Segment {
    ~Segment();

    std::shared_ptr<const Realm> realm;  // Null if it shares with nobody.
    std::shared_ptr<Segment> previous;   // Full, by the time that this one has a token.
    std::vector<Token> tokens;
  };

  explicit Lineage(const Prompt& prompt);

  uint64_t token_count() const { return token_count_; }
  // Adds all of them or, if it throws, none.
  void append(std::span<const Token> tokens);

  // Makes the segments up to position `end`, whose tokens may come later.
  void reach(uint64_t end);
  const std::shared_ptr<Segment>& segment_ending(uint64_t end) const {
    return segments_[(end - 1) / kSegmentTokens];
  }

  bool has_realm_of(const Segment& theirs) const;
  // Whether every token before `end` is ours. `theirs` is another's segment_ending(end).
  bool has_tokens_of(const std::shared_ptr<Segment>& theirs, uint64_t end) noexcept;

 private:
  void merge(Segment& theirs, size_t index) noexcept;

  std::shared_ptr<const Realm> realm_;
  std::vector<std::shared_ptr<Segment>> segments_;
  uint64_t token_count_ = 0;
  size_t merged_count_ = 0;  // The first so many segments came from other requests.
};

}  // namespace kvsafe
