#pragma once

#include <array>
#include <mutex>
#include <vector>

#include "gpu/gpu.h"
#include "pool/memory.h"

namespace kvsafe::gpu {

// Lends buffers for work in flight. It frees nothing while it lives, since that can wait for the
// whole device. So can allocating, which is why it can be stocked in advance. Thread-safe, and
// always held by a shared_ptr.
class Scratch : public std::enable_shared_from_this<Scratch> {
 public:
  static constexpr uint64_t kMaxBytes = uint64_t{2} << 30;

  // One of the allocations that it cuts up.
  struct Slab {
    Allocation memory;
    uint64_t size_bytes;
  };

  Scratch(std::shared_ptr<Gpu> gpu, Place place) : gpu_(std::move(gpu)), place_(place) {}

  // Enough for the lists of pages and the digests of ordinary work.
  Status stock();
  // It comes back with the last copy of its pin.
  Result<Buffer> take(uint64_t size_bytes);
  Slab slab_of(const std::byte* lent) const;

 private:
  // Buffers whose size is one power of two.
  struct Shelf {
    std::vector<std::byte*> free;
    size_t count = 0;
  };

  Status add_buffer(Shelf& shelf, uint64_t buffer_bytes);
  Result<std::span<std::byte>> add_slab(uint64_t size_bytes);

  const std::shared_ptr<Gpu> gpu_;
  const Place place_;
  mutable std::mutex mutex_;
  std::array<Shelf, 32> shelves_;
  std::vector<Slab> slabs_;
  std::span<std::byte> uncut_;
  uint64_t total_bytes_ = 0;
};

}  // namespace kvsafe::gpu
