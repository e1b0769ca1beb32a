#include "tests/sim/page_checker.h"

#include <algorithm>

namespace kvsafe::sim {

PageChecker::Touches PageChecker::begin(const kvsafe_step& step) const {
  const Layout& layout = pool_.layout();
  Touches touches;
  for (const kvsafe_sequence& sequence : std::span(step.sequences, step.sequence_count)) {
    const uint64_t end = sequence.first_position + sequence.token_count;
    if (end > pool_.limits().max_positions() || end > sequence.page_count * layout.page_tokens()) {
      run_.violation("page", "a step reaches position {} with {} pages", end, sequence.page_count);
    }
    Owner writer = Owner::kNobody;
    for (size_t group = 0; group < layout.groups().size(); ++group) {
      for (uint64_t ordinal = 0; ordinal < sequence.page_count; ++ordinal) {
        touch(group, PageIndex{sequence.page_tables[group][ordinal]}, ordinal, writer, touches);
        if (ordinal >= sequence.first_position / layout.page_tokens() &&
            is_full(pool_.tag_of(group, touches.back().page))) {
          run_.violation("page", "a step would write page {}, which is full",
                         static_cast<size_t>(touches.back().page));
        }
      }
    }
  }
  std::vector<bool> taken(layout.groups().size() * layout.page_count());
  for (const auto& [group, page, owner] : touches) {
    if (is_full(pool_.tag_of(group, page))) continue;
    auto is_taken = taken[group * layout.page_count() + static_cast<size_t>(page)];
    if (is_taken) run_.violation("page", "page {} is in a step twice", static_cast<size_t>(page));
    is_taken = true;
  }
  return touches;
}

PageChecker::Touches PageChecker::begin(const Slots& slots) const {
  Touches touches;
  Owner writer = Owner::kNobody;
  const Range groups = pool_.layout().groups_in(slots.region);
  for (size_t group = groups.begin; group < groups.end; ++group) {
    uint64_t ordinal = slots.region.positions.begin / pool_.layout().page_tokens();
    for (const PageIndex page : slots.pages[group]) touch(group, page, ordinal++, writer, touches);
  }
  return touches;
}

// A carrier is given bare addresses, so the pages are worked out from those.
PageChecker::Touches PageChecker::begin(const Runs& runs) const {
  const Layout& layout = pool_.layout();
  Touches touches;
  Owner writer = Owner::kNobody;
  for (const Plane& plane : layout.planes()) {
    const auto page_at = [&](const std::byte* byte) {
      return static_cast<uint64_t>(byte - plane.base) / plane.page_stride;
    };
    for (const auto run : runs) {
      const std::byte* first = std::max(run.data(), plane.base);
      const std::byte* end =
          std::min(run.data() + run.size(), plane.base + layout.page_count() * plane.page_stride);
      if (first >= end) continue;
      for (uint64_t index = page_at(first); index <= page_at(end - 1); ++index) {
        const auto page = static_cast<PageIndex>(index);
        if (!touches.empty() && touches.back().group == plane.group &&
            touches.back().page == page) {
          continue;
        }
        touch(plane.group, page, pool_.tag_of(plane.group, page).ordinal, writer, touches);
      }
    }
  }
  return touches;
}

// A full page may be shared. All of a request's others have one owner, `writer`.
void PageChecker::touch(size_t group, PageIndex page, uint64_t ordinal, Owner& writer,
                        Touches& touches) const {
  const Tag tag = pool_.tag_of(group, page);
  touches.push_back({group, page, tag.owner});
  if (writer == Owner::kNobody && !is_full(tag)) writer = tag.owner;
  if (tag.owner == Owner::kNobody || (tag.owner != writer && !is_full(tag)) ||
      tag.ordinal != ordinal) {
    run_.violation("page", "page {} is used as entry {} of owner {}, but is entry {} of owner {}",
                   static_cast<size_t>(page), ordinal, static_cast<uint64_t>(writer), tag.ordinal,
                   static_cast<uint64_t>(tag.owner));
  }
}

void PageChecker::land(const Touches& touches) const {
  if (const Touch* moved = find_moved(touches)) {
    run_.violation("page", "page {} passed from owner {} to {} under a kernel, a copy or a read",
                   static_cast<size_t>(moved->page), static_cast<uint64_t>(moved->owner),
                   static_cast<uint64_t>(pool_.tag_of(moved->group, moved->page).owner));
  }
}

const PageChecker::Touch* PageChecker::find_moved(const Touches& touches) const {
  const auto moved = std::ranges::find_if(touches, [&](const Touch& touch) {
    return pool_.tag_of(touch.group, touch.page).owner != touch.owner;
  });
  return moved == touches.end() ? nullptr : &*moved;
}

void PageChecker::audit() const {
  if (const Status audited = pool_.audit(); !audited) {
    run_.violation("page", "{}", audited.error().message);
  }
  uint64_t owned_count = 0;
  for (size_t group = 0; group < pool_.layout().groups().size(); ++group) {
    for (uint32_t page = 0; page < pool_.layout().page_count(); ++page) {
      owned_count += pool_.tag_of(group, PageIndex{page}).owner != Owner::kNobody;
    }
  }
  if (const PageCounts counts = pool_.counts();
      counts.in_use + counts.cached != owned_count || counts.quarantined > owned_count) {
    run_.violation("page", "{} pages have an owner, but {} count as held and {} as quarantined",
                   owned_count, counts.in_use + counts.cached, counts.quarantined);
  }
}

}  // namespace kvsafe::sim
