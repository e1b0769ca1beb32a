#include "pool/coverage.h"

#include <algorithm>

#include "base/types.h"

namespace kvsafe {
namespace {

// The first range that reaches `position` or lies beyond it.
template <typename Ranges>
auto first_reaching(Ranges& ranges, uint64_t position) {
  return std::ranges::lower_bound(ranges, position, {}, &Range::end);
}

void insert(std::vector<Range>& ranges, Range added) {
  const auto first = first_reaching(ranges, added.begin);
  const auto last = std::ranges::upper_bound(first, ranges.end(), added.end, {}, &Range::begin);
  if (first == last) {
    ranges.insert(first, added);
    return;
  }
  *first = {std::min(first->begin, added.begin), std::max((last - 1)->end, added.end)};
  ranges.erase(first + 1, last);
}

template <typename Bands>
auto band_holding(Bands& bands, uint64_t row) {
  return std::ranges::upper_bound(bands, row, {}, [](const auto& band) { return band.rows.end; });
}

Range rows_of(const Region& region, uint64_t shard) {
  return {shard * kMaxPlanes + region.planes.begin, shard * kMaxPlanes + region.planes.end};
}

// Visits the positions of each band that has some of the region's rows.
template <typename Bands, typename Visit>
void for_each_band(Bands& bands, const Region& region, Visit visit) {
  for (uint64_t shard = region.shards.begin; shard < region.shards.end; ++shard) {
    const Range rows = rows_of(region, shard);
    for (auto band = band_holding(bands, rows.begin);
         band != bands.end() && band->rows.begin < rows.end; ++band) {
      visit(band->positions);
    }
  }
}

}  // namespace

void Coverage::add(const Region& region) {
  if (region.empty()) return;
  if (!bands_.empty()) return add_to_bands(region);
  Range& held = only_.positions;
  if (held.empty()) {
    only_ = region;
  } else if (region.at(held) == only_ && region.positions.begin <= held.end &&
             held.begin <= region.positions.end) {
    held = {std::min(held.begin, region.positions.begin), std::max(held.end, region.positions.end)};
  } else {
    Coverage banded;
    banded.bands_.push_back({{0, UINT64_MAX}, {}});
    banded.add_to_bands(only_);
    banded.add_to_bands(region);
    *this = std::move(banded);
  }
}

void Coverage::add_to_bands(const Region& region) {
  for (uint64_t shard = region.shards.begin; shard < region.shards.end; ++shard) {
    split_at(rows_of(region, shard).begin);
    split_at(rows_of(region, shard).end);
  }
  // Splitting changes no answer, and nothing fails once one band has changed.
  for_each_band(bands_, region, [](auto& positions) { make_room_for_one(positions); });
  for_each_band(bands_, region, [&](auto& positions) { insert(positions, region.positions); });
  for (auto band = bands_.end() - 1; band != bands_.begin(); --band) {
    if ((band - 1)->positions != band->positions) continue;
    (band - 1)->rows.end = band->rows.end;
    band = bands_.erase(band);
  }
}

void Coverage::cut(uint64_t position) noexcept {
  only_.positions = only_.positions.intersect({0, position});
  for (Band& band : bands_) {
    std::erase_if(band.positions, [&](Range range) { return range.begin >= position; });
    if (band.positions.empty()) continue;
    band.positions.back().end = std::min(band.positions.back().end, position);
  }
}

bool Coverage::overlaps(const Region& region) const {
  if (bands_.empty() || region.empty()) return only_.overlaps(region);
  bool found = false;
  for_each_band(bands_, region, [&](const auto& positions) {
    const auto range = first_reaching(positions, region.positions.begin + 1);
    found |= range != positions.end() && range->begin < region.positions.end;
  });
  return found;
}

uint64_t Coverage::reach(const Region& region) const {
  const uint64_t from = region.positions.begin;
  if (region.planes.empty() || region.shards.empty()) return UINT64_MAX;
  if (bands_.empty()) {
    return only_.contains(region.at({from, from + 1})) ? only_.positions.end : from;
  }
  uint64_t shortest = UINT64_MAX;
  for_each_band(bands_, region, [&](const auto& positions) {
    const auto range = first_reaching(positions, from);
    const bool is_inside = range != positions.end() && range->begin <= from;
    shortest = std::min(shortest, is_inside ? range->end : from);
  });
  return shortest;
}

void Coverage::split_at(uint64_t row) {
  const auto band = band_holding(bands_, row);
  if (band->rows.begin == row) return;
  const auto lower = bands_.insert(band, Band(*band));
  lower->rows.end = row;
  (lower + 1)->rows.begin = row;
}

}  // namespace kvsafe
