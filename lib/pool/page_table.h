#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "pool/coverage.h"
#include "pool/group.h"
#include "pool/page_set.h"
#include "pool/residents.h"

namespace kvsafe {

// How many slots of some pages will be written by the time that a step's attention reads them.
using ComingWrites = std::unordered_map<uint32_t, uint32_t>;

// One lease's pages in one group, and what it expects of their tags. The home of the ownership
// guarantee. It needs the ledger's lock.
struct PageTable {
  Range held_ordinals() const { return {first_held, pages.size()}; }
  Range held_positions() const { return {first_held * group->page_tokens, position_count}; }
  std::span<const PageIndex> held_pages() const { return std::span(pages).subspan(first_held); }
  Owner owner_of(uint64_t ordinal) const;
  // Whether a host has given another lease one of its pages, from that entry on.
  bool is_shared_from(uint64_t ordinal) const;

  // Sets each of those pages' counts to the slots that are written in every plane and shard.
  void retag(Range ordinals, const Coverage& written) noexcept;

  // Whether a kernel may use `table`, and read the first `readable` positions through it.
  Status check(std::span<const uint32_t> table, uint64_t readable,
               const ComingWrites* coming = nullptr) const;
  // Where the host picks the pages, tags are not enough: a page that was given up keeps its tag
  // while it is quarantined, and no later pin holds it.
  Status check_is_current(std::span<const uint32_t> table, uint64_t readable) const;

  const Group* group;
  size_t number;  // Of the group.
  PageSet* set;
  Residents* residents;  // Null unless the host picks the pages.
  Owner owner;
  std::vector<PageIndex> pages;
  uint64_t first_held = 0;  // Earlier entries stay only for the seals that still read them.
  uint64_t position_count = 0;
  std::vector<OwnerRun> adopted;  // Its first pages, in runs that one lease wrote.
};

}  // namespace kvsafe
