#pragma once

#include <algorithm>
#include <cstdint>

#include "base/types.h"
#include "pool/layout.h"

namespace kvsafe {

// Cuts a region into runs of whole blocks, each in one shard and as near to `max_bytes` as one
// block allows. It holds no list of them, so a transfer's memory does not grow with its size.
class Pieces {
 public:
  Pieces(const Layout& layout, const Region& whole, uint64_t max_bytes)
      : layout_(&layout),
        whole_(whole),
        max_bytes_(max_bytes),
        shard_(whole.shards.begin),
        plane_(whole.planes.begin),
        position_(whole.positions.begin) {
    uint64_t widest = 1;
    for (uint64_t plane = whole.planes.begin; plane < whole.planes.end; ++plane) {
      widest = std::max(widest, layout.planes()[plane].token_bytes());
    }
    const uint64_t block_tokens = layout.group_of(whole).block_tokens;
    stripe_tokens_ = std::max(round_down(max_bytes / widest, block_tokens), block_tokens);
  }

  bool empty() const { return position_ == whole_.positions.end; }

  Region take() {
    const Range positions{position_, std::min(position_ + stripe_tokens_, whole_.positions.end)};
    const auto bytes_of = [&](uint64_t plane) {
      return layout_->bytes_in({{plane, plane + 1}, positions});
    };
    const uint64_t first = plane_;
    uint64_t size_bytes = bytes_of(plane_++);
    while (plane_ < whole_.planes.end && size_bytes + bytes_of(plane_) <= max_bytes_) {
      size_bytes += bytes_of(plane_++);
    }
    const Region piece{{first, plane_}, positions, {shard_, shard_ + 1}};
    if (plane_ < whole_.planes.end) return piece;
    plane_ = whole_.planes.begin;
    if (++shard_ < whole_.shards.end) return piece;
    shard_ = whole_.shards.begin;
    position_ = positions.end;
    return piece;
  }

 private:
  const Layout* layout_;
  Region whole_;
  uint64_t max_bytes_;
  uint64_t stripe_tokens_;
  uint64_t shard_;
  uint64_t plane_;
  uint64_t position_;
};

}  // namespace kvsafe
