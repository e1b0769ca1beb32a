#include "pool/layout.h"

#include <algorithm>
#include <bit>

#include "base/sized_struct.h"
#include "base/types.h"

namespace kvsafe {
namespace {

constexpr uint64_t kPlaneAlignment = 4096;

// Copies a caller's array of 1 to kMaxPlanes structs.
template <typename T>
Result<std::vector<T>> read_parts(const T* array, size_t count, size_t stride, const char* noun) {
  if (!array || count == 0 || count > kMaxPlanes) {
    return fail(Code::kInvalidArgument, "the layout has {} {}s, but must have from 1 to {}",
                array ? count : 0, noun, kMaxPlanes);
  }
  return read_structs(array, count, stride, noun);
}

}  // namespace

Result<Layout> Layout::parse(const kvsafe_layout* from, uint64_t pool_tokens) {
  KVSAFE_ASSIGN(const kvsafe_layout given, read_struct(from));
  if (Status known = check_flags(given.flags, KVSAFE_LAYOUT_OVERLAID); !known) {
    return fail(within("the layout", known.error()));
  }
  KVSAFE_ASSIGN(const auto planes,
                read_parts(given.planes, given.plane_count, given.plane_stride, "plane"));
  Layout layout;
  layout.is_overlaid_ = (given.flags & KVSAFE_LAYOUT_OVERLAID) != 0;
  layout.is_plain_ = given.group_count == 0 && given.tensor_ranks <= 1 && given.flags == 0;
  KVSAFE_TRY(layout.add_groups(given, planes, pool_tokens));
  for (size_t index = 0; index < planes.size(); ++index) {
    const Status added = layout.add_plane(planes[index]);
    if (!added) return fail(within(fmt::format("plane {}", index), added.error()));
  }
  if (layout.held_planes_.empty()) return fail(Code::kInvalidArgument, "every plane is elsewhere");
  return layout;
}

Status Layout::add_groups(const kvsafe_layout& given, std::span<const kvsafe_plane> planes,
                          uint64_t pool_tokens) {
  uint64_t count = 0;
  for (size_t index = 0; index < planes.size(); ++index) {
    const uint64_t group = planes[index].group;
    if (group != count && group + 1 != count) {
      return fail(Code::kInvalidArgument,
                  "plane {}: group {} is out of order; list group 0 first, then 1", index, group);
    }
    count = group + 1;
  }
  std::vector<kvsafe_group> groups(count);
  if (given.group_count != 0) {
    KVSAFE_ASSIGN(groups, read_parts(given.groups, given.group_count, given.group_stride, "group"));
  }
  if (groups.size() != count) {
    return fail(Code::kInvalidArgument, "the layout lists {} groups, but its planes name {}",
                groups.size(), count);
  }
  const bool adopts = std::ranges::any_of(planes, [](const auto& plane) { return plane.base; });
  for (const kvsafe_group& listed : groups) {
    const Result<Group> group = Group::parse(listed, given, pool_tokens);
    if (!group && given.group_count == 0) return fail(group.error());
    if (!group) return fail(within(fmt::format("group {}", groups_.size()), group.error()));
    if (adopts && listed.page_count == 0 && given.page_count == 0) {
      return fail(Code::kInvalidArgument, "a layout with adopted memory must give its page_count");
    }
    groups_.push_back(*group);
    if (is_overlaid_ && group->page_count != page_count()) {
      return fail(Code::kInvalidArgument, "overlaid groups need one page_count, not {} and {}",
                  page_count(), group->page_count);
    }
  }
  return {};
}

Status Layout::add_plane(const kvsafe_plane& from) {
  const Group& group = groups_[from.group];
  const uint64_t held_heads = or_default(from.head_count, 1);
  Plane plane{.dtype = static_cast<Dtype>(from.dtype),
              .head_count = held_heads / group.shards.size(),
              .head_size = from.head_size,
              .group = from.group,
              .opaque = (from.flags & KVSAFE_PLANE_OPAQUE) != 0 || group.is_state,
              .is_held = (from.flags & KVSAFE_PLANE_ELSEWHERE) == 0};
  KVSAFE_TRY(check_flags(from.flags, KVSAFE_PLANE_OPAQUE | KVSAFE_PLANE_ELSEWHERE));
  if (from.dtype == 0) return fail(Code::kInvalidArgument, "dtype is not set");
  if (size_of(plane.dtype) == 0) {
    return fail(Code::kUnsupported, "dtype {} is not a KVSAFE_DTYPE_* value", from.dtype);
  }
  if (plane.head_size == 0) return fail(Code::kInvalidArgument, "head_size is 0");
  if (held_heads % group.shards.size() != 0) {
    return fail(Code::kInvalidArgument, "its {} heads do not make this rank's {} equal shards",
                held_heads, group.shards.size());
  }
  const uint64_t block_slots = group.block_slot_count();
  if (plane.head_bytes() > kMaxBlockBytes / block_slots / plane.head_count) {
    return fail(Code::kInvalidArgument,
                "a block of {} tokens, {} heads and {} bytes a head exceeds the limit of {} bytes",
                block_slots, plane.head_count, plane.head_bytes(), kMaxBlockBytes);
  }
  if (plane.opaque && group.block_tokens != group.page_tokens) {
    return fail(Code::kInvalidArgument, "an opaque plane needs block_tokens equal to page_tokens");
  }
  if (plane.is_held) {
    KVSAFE_TRY(place_plane(from, plane));
  } else if (from.base) {
    return fail(Code::kInvalidArgument, "it is elsewhere, and so cannot have a base");
  } else {
    footprints_.emplace_back();
    is_plain_ = false;
  }
  planes_.push_back(plane);
  return {};
}

Status Layout::place_plane(const kvsafe_plane& from, Plane& plane) {
  Group& group = groups_[plane.group];
  const uint64_t index = planes_.size();
  if (!held_planes_.empty() && adopts_memory() != (from.base != nullptr)) {
    return fail(Code::kInvalidArgument, "give a base for every plane, or for none");
  }
  if (!group.planes.empty() && group.planes.end != index) {
    return fail(Code::kInvalidArgument, "a stage holds one run of group {}'s planes, not several",
                plane.group);
  }
  const uint64_t head_page_bytes = group.slot_count() * plane.head_bytes();
  plane.base = static_cast<std::byte*>(from.base);
  plane.token_stride = or_default(plane.opaque ? 0 : from.token_stride, plane.head_bytes());
  plane.head_stride =
      or_default(from.flags & KVSAFE_PLANE_OPAQUE ? 0 : from.head_stride, head_page_bytes);
  plane.page_stride =
      or_default(from.page_stride, group.shards.size() * plane.head_count * head_page_bytes);
  KVSAFE_ASSIGN(Footprint footprint, Footprint::of(plane, group));
  if (plane.base && from.size_bytes != 0 && footprint.span_bytes() > from.size_bytes) {
    return fail(Code::kInvalidArgument, "its {} pages reach {} bytes, but its size_bytes is {}",
                group.page_count, footprint.span_bytes(), from.size_bytes);
  }
  for (size_t other = 0; plane.base && other < index; ++other) {
    if (!planes_[other].is_held) continue;
    const bool may_overlay = is_overlaid_ && planes_[other].group != plane.group;
    if (may_overlay && footprint.keeps_pages_in_step_with(footprints_[other])) continue;
    if (!footprint.is_disjoint_from(footprints_[other])) {
      return fail(Code::kInvalidArgument, "its memory overlaps plane {}'s; {}", other,
                  may_overlay ? "a page may overlay only that of the same number"
                              : "planes lie apart, or interleave with equal strides");
    }
  }
  footprints_.push_back(std::move(footprint));
  for (Range* held : {&group.planes, &held_planes_}) {
    *held = {held->empty() ? index : held->begin, index + 1};
  }
  return {};
}

Status Layout::check_held(const Region& region) const {
  const auto not_held = [&] {
    return fail(Code::kInvalidArgument,
                "{} are none, or not within the planes and shards that this pool holds",
                describe(region));
  };
  if (region.empty() || !held_planes_.contains(region.planes)) return not_held();
  const Range spanned = groups_in(region);
  uint64_t held_count = 0;
  for (const Group& group : std::span(groups_).subspan(spanned.begin, spanned.size())) {
    if (!group.is_like(group_of(region))) {
      return fail(Code::kInvalidArgument,
                  "{} span groups that differ in their pages, blocks or shards; take one at a time",
                  describe(region));
    }
    const Range planes = group.planes.intersect(region.planes);
    if (!planes.empty() && group.shards.contains(region.shards)) held_count += planes.size();
  }
  if (held_count != region.planes.size()) return not_held();
  return {};
}

bool Layout::needs_host_to_pick() const {
  return is_overlaid_ || std::ranges::any_of(groups_, &Group::window_tokens);
}

uint64_t Layout::token_capacity(uint64_t reserved_pages) const {
  const auto fits = [&](uint64_t token_count) {
    uint64_t needed = reserved_pages;
    return std::ranges::all_of(groups_, [&](const Group& group) {
      needed = (is_overlaid_ ? needed : reserved_pages) + group.pages_needed_by(token_count);
      return needed <= group.page_count;
    });
  };
  uint64_t longest = 0;
  for (uint64_t bit = std::bit_ceil(kMaxPages * kMaxPageTokens); bit != 0; bit /= 2) {
    if (fits(longest + bit)) longest += bit;
  }
  return longest;
}

bool Layout::has_opaque(Range planes) const {
  return std::ranges::any_of(std::span(planes_).subspan(planes.begin, planes.size()),
                             &Plane::opaque);
}

uint64_t Layout::bytes_in(const Region& region) const {
  const Group& group = group_of(region);
  const uint64_t token_count = region.positions.size();
  uint64_t total = 0;
  for (const Plane& plane : std::span(planes_).subspan(region.planes.begin, region.planes.size())) {
    total += plane.token_bytes() *
             (plane.opaque ? group.pages_for(token_count) * group.slot_count() : token_count);
  }
  return total * region.shards.size();
}

bool Layout::is_by_position() const {
  return std::ranges::all_of(planes_, [](const Plane& plane) {
    return !plane.is_held || plane.opaque || plane.head_count == 1 ||
           plane.head_stride < plane.token_stride;
  });
}

std::vector<std::span<std::byte>> Layout::extents() const {
  std::vector<std::span<std::byte>> ranges;
  ranges.reserve(planes_.size());
  for (size_t index = 0; index < planes_.size(); ++index) {
    if (planes_[index].is_held) ranges.push_back(span_of(index));
  }
  std::ranges::sort(ranges, {}, [](auto range) { return range.data(); });

  const auto address = [](const std::byte* byte) { return reinterpret_cast<uintptr_t>(byte); };
  std::vector<std::span<std::byte>> merged;
  for (const auto range : ranges) {
    const uint64_t begin = merged.empty() ? 0 : address(merged.back().data());
    // The rest of a page of memory is mapped if its start is.
    if (merged.empty() ||
        address(range.data()) > round_up(begin + merged.back().size(), kPlaneAlignment)) {
      merged.push_back(range);
    } else {
      const uint64_t size_bytes = address(range.data()) + range.size() - begin;
      merged.back() = {merged.back().data(), std::max(merged.back().size(), size_bytes)};
    }
  }
  return merged;
}

uint64_t Layout::allocation_of(size_t index) const {
  return round_up(footprints_[index].span_bytes(), kPlaneAlignment);
}

uint64_t Layout::bytes_to_allocate() const {
  uint64_t total = 0;
  for (size_t index = 0; index < planes_.size(); ++index) total += allocation_of(index);
  return total;
}

void Layout::place_at(std::byte* memory) {
  for (size_t index = 0; index < planes_.size(); ++index) {
    if (planes_[index].is_held) planes_[index].base = memory;
    memory += allocation_of(index);
  }
}

kvsafe_plane Layout::export_plane(size_t index) const {
  const Plane& plane = planes_[index];
  const Group& group = groups_[plane.group];
  return {.struct_size = sizeof(kvsafe_plane),
          .base = plane.base,
          .page_stride = plane.page_stride,
          .token_stride = plane.token_stride,
          .head_stride = plane.head_stride,
          .dtype = static_cast<uint32_t>(plane.dtype),
          .head_count = static_cast<uint32_t>(plane.head_count * group.shards.size()),
          .head_size = static_cast<uint32_t>(plane.head_size),
          .group = plane.group,
          .flags = (plane.opaque && !group.is_state ? uint64_t{KVSAFE_PLANE_OPAQUE} : 0) |
                   (plane.is_held ? 0 : uint64_t{KVSAFE_PLANE_ELSEWHERE}),
          .size_bytes = span_of(index).size()};
}

Status check_starts_block(const Layout& layout, const Region& region) {
  KVSAFE_TRY(layout.check_held(region));
  const Group& group = layout.group_of(region);
  if (region.positions.begin % group.block_tokens == 0) return {};
  if (group.is_state) {
    return fail(Code::kInvalidArgument, "{} are of a state, which starts at position 0",
                describe(region));
  }
  return fail(Code::kInvalidArgument, "{} do not start a block of {} tokens", describe(region),
              group.block_tokens);
}

bool is_whole_blocks(const Layout& layout, const Region& part, const Region& whole) {
  return is_whole_blocks(layout.group_of(whole).block_tokens, part, whole);
}

}  // namespace kvsafe
