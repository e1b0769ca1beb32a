#include "pool/page_table.h"

#include <algorithm>
#include <cstring>

namespace kvsafe {
namespace {

Status check_entries(const PageTable& own, std::span<const uint32_t> table, Range ordinals,
                     uint64_t readable, const ComingWrites* coming) {
  const uint64_t page_tokens = own.group->page_tokens;
  const std::span<const Tag> tags = own.set->tags();
  for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
    const uint32_t page = table[ordinal];
    Tag tag = page < tags.size() ? tags[page] : Tag{};
    if (tag.owner != own.owner_of(ordinal) || tag.ordinal != ordinal) {
      return fail(Code::kOwnership,
                  "entry {} of group {}'s table is page {}, which is tagged as entry {} of owner "
                  "{}; this request expects owner {}",
                  ordinal, own.number, page, tag.ordinal, static_cast<uint64_t>(tag.owner),
                  static_cast<uint64_t>(own.owner_of(ordinal)));
    }
    const uint64_t needed =
        std::min(readable - std::min(readable, ordinal * page_tokens), page_tokens);
    if (own.group->is_state && tag.written != needed) {
      return fail(Code::kOwnership, "group {}'s page {} holds the state after {} tokens, not {}",
                  own.number, page, tag.written, needed);
    }
    if (coming && coming->contains(page)) tag.written = coming->at(page);
    if (tag.written < needed) {
      return fail(Code::kOwnership,
                  "entry {} of group {}'s table is page {}, which has {} written slots, but {} "
                  "would be read",
                  ordinal, own.number, page, tag.written, needed);
    }
  }
  return {};
}

}  // namespace

Owner PageTable::owner_of(uint64_t ordinal) const {
  const auto run = std::ranges::upper_bound(adopted, ordinal, {}, &OwnerRun::end);
  return run == adopted.end() ? owner : run->owner;
}

bool PageTable::is_shared_from(uint64_t ordinal) const {
  return residents && std::ranges::any_of(std::span(pages).subspan(ordinal), [&](PageIndex page) {
           return (*residents)[page].holder_count > 1;
         });
}

void PageTable::retag(Range ordinals, const Coverage& written) noexcept {
  if (group->planes.empty()) return;
  uint64_t reach = 0;
  for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
    const Range page = group->positions_of({ordinal, ordinal + 1});
    if (reach < page.end) reach = written.reach(group->region(page));
    set->change_tag(pages[ordinal]).written =
        static_cast<uint32_t>(std::min(reach, page.end) - page.begin);
    if (residents && reach > page.begin) residents->mark_clean(pages[ordinal]);
  }
}

// What is expected comes from this request's own id, or the pages that its tokens matched, and the
// entry's place. `pages` is not consulted, so a wrong table cannot vouch for itself.
Status PageTable::check(std::span<const uint32_t> table, uint64_t readable,
                        const ComingWrites* coming) const {
  const uint64_t page_tokens = group->page_tokens;
  if (table.size() * page_tokens < readable) {
    return fail(Code::kOwnership, "a table of {} pages cannot hold {} positions", table.size(),
                readable);
  }
  uint64_t checked = group->first_page_read_by(readable);
  if (checked < first_held) {
    return fail(Code::kOwnership,
                "position {} reads entry {} of group {}'s table, but those before {} were given up",
                readable, checked, number, first_held);
  }
  // Nearly all of a long table is full pages, whose tags are known to the bit.
  const uint64_t full_count = readable / page_tokens;
  const auto pass = [&](OwnerRun run) {
    const Range full{checked, std::max(checked, std::min(run.end, full_count))};
    if (!set->are_full(table, full, run.owner, page_tokens)) return false;
    checked = full.end;
    return true;
  };
  if (std::ranges::all_of(adopted, pass)) pass({owner, full_count});
  return check_entries(*this, table, {checked, table.size()}, readable, coming);
}

Status PageTable::check_is_current(std::span<const uint32_t> table, uint64_t readable) const {
  const uint64_t first = group->first_page_read_by(readable);
  if (first >= table.size() ||
      (table.size() <= pages.size() &&
       std::memcmp(&table[first], &pages[first], table.subspan(first).size_bytes()) == 0)) {
    return {};
  }
  return fail(Code::kOwnership, "group {}'s table has a page that this request has given up",
              number);
}

}  // namespace kvsafe
