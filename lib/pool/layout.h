#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/result.h"
#include "base/types.h"
#include "pool/footprint.h"
#include "pool/group.h"

namespace kvsafe {

inline constexpr uint64_t kMaxBlockBytes = uint64_t{8} << 20;

// One tensor of the cache. `base` may be memory that this processor cannot read: only a Memory
// and the kernels dereference it.
struct Plane {
  std::byte* base;  // Of the first shard that this pool holds.
  uint64_t page_stride;
  uint64_t token_stride;
  uint64_t head_stride;
  Dtype dtype;
  uint64_t head_count;  // In one shard.
  uint64_t head_size;
  uint32_t group;
  bool opaque;   // A state is too.
  bool is_held;  // If not, another pipeline stage has it.

  uint64_t head_bytes() const { return head_size * size_of(dtype); }
  uint64_t token_bytes() const { return head_count * head_bytes(); }
  uint64_t shard_stride() const { return head_count * head_stride; }
};

// A checked kvsafe_layout with its defaults filled in. No offset within it can overflow.
class Layout {
 public:
  // If `from` gives no page count, it is the least that holds `pool_tokens`.
  static Result<Layout> parse(const kvsafe_layout* from, uint64_t pool_tokens = 0);

  const std::vector<Plane>& planes() const { return planes_; }
  const std::vector<Group>& groups() const { return groups_; }
  // For a region that has passed check_held(). Any other group that it spans is like this one.
  const Group& group_of(const Region& region) const {
    return groups_[planes_[region.planes.begin].group];
  }
  // The numbers of the groups that such a region spans.
  Range groups_in(const Region& region) const {
    return {planes_[region.planes.begin].group, planes_[region.planes.end - 1].group + uint64_t{1}};
  }
  // Fails unless this pool holds those planes and shards, and one region can span them.
  Status check_held(const Region& region) const;
  // From the first plane that it holds to the last.
  Range held_planes() const { return held_planes_; }

  // A set of page numbers serves one group or, if they are overlaid, all.
  bool is_overlaid() const { return is_overlaid_; }
  size_t set_count() const { return is_overlaid_ ? 1 : groups_.size(); }
  size_t set_of(size_t group) const { return is_overlaid_ ? 0 : group; }
  // Whether it has a window or is overlaid, which a pool's own allocator knows nothing of.
  bool needs_host_to_pick() const;
  // The longest request that it holds, without the first pages of each set.
  uint64_t token_capacity(uint64_t reserved_pages = 0) const;

  // A node's layout is plain: it holds every plane, in one shard and in groups that are all alike.
  // The rest of this paragraph is for those alone.
  bool is_plain() const { return is_plain_; }
  uint64_t page_count() const { return groups_.front().page_count; }
  uint64_t page_tokens() const { return groups_.front().page_tokens; }
  uint64_t block_tokens() const { return groups_.front().block_tokens; }
  Region all_planes(Range positions) const { return {{0, planes_.size()}, positions}; }
  Region page_region(uint64_t ordinal) const {
    return all_planes(groups_.front().positions_of({ordinal, ordinal + 1}));
  }
  uint64_t page_bytes() const { return bytes_in(page_region(0)); }
  // How many pages to fill, copy or hash in one task. A whole context at once could outlast a
  // peer's patience.
  uint64_t slice_pages() const { return divide_up(uint64_t{4} << 20, page_bytes()); }

  bool has_opaque(Range planes) const;
  // Blocks in one plane of one shard of a region that starts a block.
  uint64_t blocks_in(const Region& region) const {
    return divide_up(region.positions.size(), group_of(region).block_tokens);
  }
  // The bytes that hashing or moving such a region touches.
  uint64_t bytes_in(const Region& region) const;

  // Whether a position's heads lie together in every plane, as in the layout called NHD.
  bool is_by_position() const;
  // From a plane's base to its last byte; empty if it is elsewhere.
  std::span<std::byte> span_of(size_t index) const {
    return {planes_[index].base, footprints_[index].span_bytes()};
  }
  // The memory that holds the planes, by address. Planes that interleave or touch make one range.
  std::vector<std::span<std::byte>> extents() const;

  bool adopts_memory() const { return planes_[held_planes_.begin].base != nullptr; }
  // For a pool that allocates: the bytes it needs, and then where they are.
  uint64_t bytes_to_allocate() const;
  void place_at(std::byte* memory);

  kvsafe_plane export_plane(size_t index) const;

 private:
  Status add_groups(const kvsafe_layout& given, std::span<const kvsafe_plane> planes,
                    uint64_t pool_tokens);
  Status add_plane(const kvsafe_plane& from);
  // Fills in the strides of a plane that this pool holds.
  Status place_plane(const kvsafe_plane& from, Plane& plane);
  uint64_t allocation_of(size_t index) const;

  std::vector<Plane> planes_;
  std::vector<Footprint> footprints_;
  std::vector<Group> groups_;
  Range held_planes_;
  bool is_overlaid_ = false;
  bool is_plain_ = true;
};

// Fails unless `region` starts a block of `layout`.
Status check_starts_block(const Layout& layout, const Region& region);

// With the blocks of `whole`, which `layout` holds.
bool is_whole_blocks(const Layout& layout, const Region& part, const Region& whole);

}  // namespace kvsafe
