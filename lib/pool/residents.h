#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "pool/lineage.h"
#include "pool/page_set.h"

namespace kvsafe {

// What a page holds, in a pool whose host picks them. It outlasts the page's tag, until the page is
// next added to a lease.
struct Resident {
  std::shared_ptr<Lineage::Segment> segment;  // That of its last position. Null: nobody's known.
  uint32_t ordinal = 0;
  uint32_t holder_count = 0;  // The leases that hold it, or whose pins do.
  uint32_t live_count = 0;    // Those of them that have not given it up.
  uint16_t group = 0;
  bool is_cached = false;   // It is free, and was full.
  bool is_foreign = false;  // It may still have bytes of an earlier scope.
};

// One set of pages whose host picks them: it stands in for their free list. Not thread-safe.
class Residents {
 public:
  Residents(PageSet& tags, uint64_t reserved_count, PageCounts& counts)
      : tags_(&tags),
        residents_(tags.tags().size()),
        reserved_count_(reserved_count),
        counts_(counts) {}

  const Resident& operator[](PageIndex page) const { return residents_[static_cast<size_t>(page)]; }
  // The highest, or all of them if there are fewer.
  std::vector<uint32_t> find_free(uint64_t count) const;

  // Whether a lease could ever hold it.
  Status check_is_usable(uint32_t page) const;
  // Holds each of them, with no other change, or none. Then call settle() for each.
  Status hold_free(std::span<const uint32_t> pages);
  void settle(PageIndex page, const Tag& tag, size_t group, const Lineage& lineage,
              uint64_t end_position) noexcept;
  void mark_clean(PageIndex page) noexcept { at(page).is_foreign = false; }

  // For a page that is held or cached. The second gets `revived` for its tag.
  void share(PageIndex page, const Tag& revived) noexcept;

  // Each hold ends in these two steps. Between them the page is quarantined, if nobody else has it.
  void give_up(PageIndex page) noexcept;
  void let_go(PageIndex page, uint64_t page_tokens) noexcept;

  Status audit() const;

 private:
  Resident& at(PageIndex page) { return residents_[static_cast<size_t>(page)]; }

  PageSet* tags_;
  std::vector<Resident> residents_;
  uint64_t reserved_count_;
  PageCounts& counts_;  // The whole pool's.
};

}  // namespace kvsafe
