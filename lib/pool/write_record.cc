#include "pool/write_record.h"

#include <algorithm>

namespace kvsafe {
namespace {

// The positions of the page that `position` is inside. None if it starts one.
Range page_around(const Group& group, uint64_t position) {
  return group.positions_of(group.ordinals_of({position, position}));
}

}  // namespace

Status check_clear_of(std::span<const Region> held, const Region& region) {
  for (const Region& other : held) {
    if (other.overlaps(region)) {
      return fail(Code::kInvalidState, "{} are still held by a write pin or a seal",
                  describe(other));
    }
  }
  return {};
}

Status WriteRecord::check_writable(const Group& group, const Region& region,
                                   uint64_t first_end) const {
  if (written_.overlaps(region)) {
    return fail(Code::kInvalidState, "some of {} are already written", describe(region));
  }
  // A page fills from its first slot, so that one count in its tag says what may be read.
  const uint64_t begin = region.positions.begin;
  const Range continued = page_around(group, begin);
  if (!written_.covers(region.at({continued.begin, begin}))) {
    return fail(Code::kInvalidState, "{} neither start a page nor follow a written slot",
                describe(region));
  }
  KVSAFE_TRY(check_clear_of(reserved_, region));
  KVSAFE_TRY(check_clear_of(sealed_tails_, region));
  if (continued.empty()) return {};
  if (group.is_state && continued_.overlaps(region)) {
    return fail(Code::kInvalidState, "{} follow an abandoned write, so their state is lost",
                describe(region));
  }
  // This page will not be zeroed, so what an abandoned write left in it must be overwritten.
  if (continued_.overlaps(region.at({first_end, continued.end}))) {
    return fail(Code::kInvalidState,
                "{} stop short of an abandoned write, whose bytes would stay in the page's tail",
                describe(region));
  }
  return {};
}

void WriteRecord::reserve(const Group& group, const Region& region) {
  make_room_for_one(reserved_);
  const auto [begin, end] = region.positions;
  continued_.add(region.at(page_around(group, begin).intersect({0, end})));
  reserved_.push_back(region);
}

Status WriteRecord::reserve_tail(const Region& tail) {
  KVSAFE_TRY(check_clear_of(reserved_, tail));
  sealed_tails_.push_back(tail);
  return {};
}

void WriteRecord::unreserve(const Region& region) noexcept {
  std::erase(reserved_, region);
  const auto tail = std::ranges::find(sealed_tails_, region);
  if (tail != sealed_tails_.end()) sealed_tails_.erase(tail);
}

void WriteRecord::truncate(std::span<const Group> groups, uint64_t position) {
  // What an abandoned write left in the page that is cut must still be overwritten.
  uint64_t kept_end = position;
  for (const Group& group : groups) {
    const Region page = group.region(page_around(group, position));
    if (!page.empty() && continued_.overlaps(page.at({written_.reach(page), page.positions.end}))) {
      kept_end = std::max(kept_end, page.positions.end);
    }
  }
  written_.cut(position);
  continued_.cut(kept_end);
}

}  // namespace kvsafe
