#include "pool/footprint.h"

#include <algorithm>
#include <array>

#include "pool/layout.h"

namespace kvsafe {
namespace {

// With kMaxPlanes, this keeps every sum of sizes far inside 64 bits.
constexpr uint64_t kMaxPlaneBytes = uint64_t{1} << 48;

}  // namespace

Result<Footprint> Footprint::of(const Plane& plane, const Group& group) {
  struct Axis {
    uint64_t stride;
    uint64_t count;
    const char* name;
    bool is_pages = false;
  };
  std::array<Axis, 3> axes = {
      {{plane.token_stride, group.slot_count(), "token_stride"},
       {plane.head_stride, plane.head_count * group.shards.size(), "head_stride"},
       {plane.page_stride, group.page_count, "page_stride", true}}};
  std::ranges::sort(axes, {}, &Axis::stride);

  Footprint footprint;
  footprint.base_ = reinterpret_cast<uintptr_t>(plane.base);
  footprint.spans_ = {static_cast<int64_t>(plane.head_bytes())};
  for (const Axis& axis : axes) {
    if (axis.count == 1) continue;
    const uint64_t span = footprint.span_bytes();
    if (axis.stride < span) {
      return fail(Code::kInvalidArgument, "{} of {} bytes makes slots overlap; it needs {}",
                  axis.name, axis.stride, span);
    }
    if (axis.stride > kMaxPlaneBytes / axis.count) {
      return fail(Code::kInvalidArgument, "{} times {} of {} bytes exceeds the limit of {} bytes",
                  axis.count, axis.name, axis.stride, kMaxPlaneBytes);
    }
    if (axis.is_pages) footprint.page_axis_ = footprint.strides_.size();
    footprint.strides_.push_back(static_cast<int64_t>(axis.stride));
    footprint.spans_.push_back(static_cast<int64_t>(span + axis.stride * (axis.count - 1)));
  }
  return footprint;
}

bool Footprint::is_disjoint_from(const Footprint& other) const {
  return misses(strides_.size(), other, other.strides_.size(),
                static_cast<int64_t>(other.base_ - base_));
}

bool Footprint::keeps_pages_in_step_with(const Footprint& other) const {
  if (!page_axis_ || !other.page_axis_) return true;
  const auto offset = static_cast<int64_t>(other.base_ - base_);
  if (offset == 0 && strides_ == other.strides_ && spans_ == other.spans_) {
    return page_axis_ == other.page_axis_;
  }
  // Otherwise each page must lie in one piece, and short of the other's neighbouring pages.
  if (*page_axis_ + 1 != strides_.size() || *other.page_axis_ + 1 != other.strides_.size()) {
    return false;
  }
  const int64_t stride = strides_.back();
  return stride == other.strides_.back() && spans_[*page_axis_] <= stride + offset &&
         offset + other.spans_[*other.page_axis_] <= stride;
}

// Compares the innermost `depth` axes of each, with the other's `offset` bytes after ours.
bool Footprint::misses(size_t depth, const Footprint& other, size_t other_depth,
                       int64_t offset) const {
  if (offset >= spans_[depth] || offset <= -other.spans_[other_depth]) return true;
  if (depth == 0 || other_depth == 0) return false;
  const int64_t stride = strides_[depth - 1];
  if (stride != other.strides_[other_depth - 1]) return false;
  // Both repeat alike, so each of our repeats has only two of the other's for neighbours.
  const int64_t after = (offset % stride + stride) % stride;
  return misses(depth - 1, other, other_depth - 1, after) &&
         misses(depth - 1, other, other_depth - 1, after - stride);
}

}  // namespace kvsafe
