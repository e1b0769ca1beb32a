#include "pool/page_set.h"

#include <bit>
#include <cstddef>

#include "base/invariant.h"

namespace kvsafe {
namespace {

// A tag in one vector register: its owner, then its ordinal and its count of written slots.
using TagBits = uint64_t __attribute__((vector_size(sizeof(Tag))));
static_assert(std::endian::native == std::endian::little && offsetof(Tag, ordinal) == 8 &&
              offsetof(Tag, written) == 12);

constexpr size_t kAhead = 64;  // Entries, by which a tag is asked for before it is compared.

}  // namespace

Result<PageSet> PageSet::make(uint64_t page_count, bool has_free_list, bool lists_changes) {
  PageSet set;
  KVSAFE_ASSIGN(set.tags_, Mapping::allocate(page_count * sizeof(Tag), "the pool's tags"));
  set.page_count_ = page_count;
  if (has_free_list) set.returned_.reserve(page_count);  // So that giving one back cannot fail.
  set.is_changed_.resize(lists_changes ? page_count : 0);
  set.changed_.resize(lists_changes ? page_count : 0);
  return set;
}

Tag& PageSet::change_tag(PageIndex page) noexcept {
  const auto index = static_cast<size_t>(page);
  if (!is_changed_.empty() && !is_changed_[index]) {
    is_changed_[index] = true;
    changed_[(first_changed_ + changed_count_++) % page_count_] = page;
  }
  return reinterpret_cast<Tag*>(tags_.data())[index];
}

PageIndex PageSet::take_changed() noexcept {
  const PageIndex page = changed_[first_changed_++ % page_count_];
  --changed_count_;
  is_changed_[static_cast<size_t>(page)] = false;
  return page;
}

uint64_t PageSet::size_bytes(uint64_t page_count) {
  return page_count * (sizeof(Tag) + sizeof(PageIndex));
}

// No branch waits for a tag, so the processor fetches many at once.
bool PageSet::are_full(std::span<const uint32_t> table, Range ordinals, Owner owner,
                       uint64_t page_tokens) const {
  const std::span<const Tag> all = tags();
  TagBits expected{static_cast<uint64_t>(owner), ordinals.begin | (page_tokens << 32)};
  TagBits differences{};
  const std::span<const uint32_t> pages = table.subspan(ordinals.begin, ordinals.size());
#pragma GCC unroll 4
  for (size_t at = 0; at < pages.size(); ++at) {
    if (at + kAhead < pages.size()) {
      __builtin_prefetch(&all[std::min<size_t>(pages[at + kAhead], all.size() - 1)], 0, 2);
    }
    const uint32_t page = pages[at];
    if (page >= all.size()) return false;
    differences |= std::bit_cast<TagBits>(all[page]) ^ expected;
    expected += TagBits{0, 1};
  }
  return (differences[0] | differences[1]) == 0;
}

PageIndex PageSet::take(Owner owner, uint64_t ordinal) {
  invariant(free_count() > 0, "a page is taken only when one is free");
  PageIndex page{};
  if (returned_.empty()) {
    page = static_cast<PageIndex>(first_unused_++);
  } else {
    page = returned_.back();
    returned_.pop_back();
  }
  invariant(tag(page).owner == Owner::kNobody, "a free page has no owner");
  change_tag(page) = {owner, static_cast<uint32_t>(ordinal), 0};
  return page;
}

void PageSet::give_back(PageIndex page, Owner owner) noexcept {
  if (tag(page).owner != owner) {
    ++wrong_returns_;
    return;
  }
  change_tag(page) = {};
  returned_.push_back(page);
}

Status PageSet::audit() const {
  if (wrong_returns_ != 0) {
    return fail(Code::kInternal, "{} pages were freed by other than their owner", wrong_returns_);
  }
  std::vector<uint32_t> times_listed(page_count_);
  for (const PageIndex page : returned_) ++times_listed[static_cast<size_t>(page)];
  for (uint64_t page = 0; page < page_count_; ++page) {
    const uint32_t times_free = times_listed[page] + (page >= first_unused_ ? 1 : 0);
    const Owner owner = tags()[page].owner;
    if (times_free != (owner == Owner::kNobody ? 1 : 0)) {
      return fail(Code::kInternal, "page {} is free {} times, and tagged with owner {}", page,
                  times_free, static_cast<uint64_t>(owner));
    }
  }
  return {};
}

}  // namespace kvsafe
