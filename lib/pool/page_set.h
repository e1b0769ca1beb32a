#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/mapping.h"
#include "base/result.h"
#include "pool/region.h"

namespace kvsafe {

enum class PageIndex : uint32_t {};

// A lease. Never reused; kNobody owns the free pages.
enum class Owner : uint64_t { kNobody = 0 };

// What a page holds: the first `written` slots of page number `ordinal` of `owner`'s positions.
struct Tag {
  Owner owner = Owner::kNobody;
  uint32_t ordinal = 0;
  uint32_t written = 0;
};

// The entries of a request's table before `end`, and after the run before, are pages of `owner`'s.
struct OwnerRun {
  Owner owner;
  uint64_t end;
};

// One set of pages: a flat array of tags and, unless the host picks them, a free list. Not
// thread-safe.
class PageSet {
 public:
  static Result<PageSet> make(uint64_t page_count, bool has_free_list, bool lists_changes);
  // What make() allocates.
  static uint64_t size_bytes(uint64_t page_count);

  uint64_t free_count() const { return returned_.size() + page_count_ - first_unused_; }
  std::span<const Tag> tags() const { return {reinterpret_cast<Tag*>(tags_.data()), page_count_}; }
  const Tag& tag(PageIndex page) const { return tags()[static_cast<size_t>(page)]; }
  Tag& change_tag(PageIndex page) noexcept;

  // The tags that have changed, each listed once until it is taken. The oldest goes first.
  uint64_t changed_count() const { return changed_count_; }
  PageIndex take_changed() noexcept;

  // Whether each of those entries of `table` is a page of `owner`'s, in its place and all written.
  bool are_full(std::span<const uint32_t> table, Range ordinals, Owner owner,
                uint64_t page_tokens) const;

  PageIndex take(Owner owner, uint64_t ordinal);
  // A page that is not `owner`'s stays where it is, and fails the audit.
  void give_back(PageIndex page, Owner owner) noexcept;

  Status audit() const;

 private:
  Mapping tags_;
  uint64_t page_count_ = 0;
  // The most recently freed page goes out first, and untouched memory stays untouched.
  std::vector<PageIndex> returned_;
  uint64_t first_unused_ = 0;
  uint64_t wrong_returns_ = 0;

  std::vector<bool> is_changed_;    // Empty unless it lists changes.
  std::vector<PageIndex> changed_;  // A ring.
  uint64_t first_changed_ = 0;
  uint64_t changed_count_ = 0;
};

struct PageCounts {
  uint64_t total = 0;
  uint64_t in_use = 0;
  uint64_t quarantined = 0;
  uint64_t allocated_total = 0;
  uint64_t cached = 0;  // Idle, and so not in use.
};

}  // namespace kvsafe
