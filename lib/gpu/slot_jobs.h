#pragma once

#include <span>
#include <vector>

#include "gpu/scratch.h"
#include "gpu/watcher.h"

namespace kvsafe::gpu {

// Fills, hashes and copies one pool's slots with kernels, as Memory says, on streams that are never
// null. What it is made with outlives it. Thread-safe once the pool is in use.
class SlotJobs {
 public:
  enum class Direction : bool { kGather, kScatter };

  SlotJobs(Gpu& gpu, Watcher& watcher, Scratch& on_device, Scratch& pinned)
      : gpu_(gpu), watcher_(watcher), on_device_(on_device), pinned_(pinned) {}

  // Call it first, once the layout has its place. Blocks.
  Status describe_planes(const Layout& layout, Stream stream);
  // Buffers within `host_memory` need no copy of their own from now on.
  void note_pinned(std::span<std::byte> host_memory, std::byte* on_device) {
    host_memory_ = host_memory;
    host_memory_on_device_ = on_device;
  }

  void fill(Slots slots, std::byte value, Stream stream);
  void digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done);
  void copy(Slots slots, Buffer buffer, Direction direction, Stream stream, Completion<> done);

 private:
  struct Upload;

  // All but the pages.
  Upload describe_slots(const Layout& layout, const Region& region) const;
  Result<Upload> prepare(Slots slots) const;
  Status enqueue_fill(const Slots& slots, std::byte value, Stream stream) noexcept;
  // Null unless the device can use the buffer in place.
  std::byte* address_on_device(const Buffer& buffer) const;

  Gpu& gpu_;
  Watcher& watcher_;
  Scratch& on_device_;
  Scratch& pinned_;
  Allocation constants_;  // XXH3's secret, and then the planes of each shard that the pool holds.
  std::span<std::byte> host_memory_;
  std::byte* host_memory_on_device_ = nullptr;
};

}  // namespace kvsafe::gpu
