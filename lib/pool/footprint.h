#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.h"

namespace kvsafe {

struct Group;
struct Plane;

// The bytes that a plane occupies. If two slots shared one, a write to one request's page could
// land in another's with every tag in order, so a layout must prove that none do.
class Footprint {
 public:
  // Fails if the plane's own slots overlap, or it is too large.
  static Result<Footprint> of(const Plane& plane, const Group& group);

  // From the base to the last byte.
  uint64_t span_bytes() const { return spans_.back(); }

  // True if the two lie apart, or interleave with equal strides and never meet.
  bool is_disjoint_from(const Footprint& other) const;
  // True if a page of one can meet no page of the other but that of the same number.
  bool keeps_pages_in_step_with(const Footprint& other) const;

 private:
  bool misses(size_t depth, const Footprint& other, size_t other_depth, int64_t offset) const;

  uintptr_t base_ = 0;
  std::vector<int64_t> strides_;     // Innermost first.
  std::vector<int64_t> spans_{0};    // Of a head, and then with each axis added.
  std::optional<size_t> page_axis_;  // In `strides_`, unless there is only one page.
};

}  // namespace kvsafe
