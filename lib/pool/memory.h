#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/function.h"
#include "base/types.h"
#include "base/unique_fd.h"
#include "pool/layout.h"
#include "pool/page_list.h"

namespace kvsafe {

class Pool;

// Keeps a lease's pages from reuse, for as long as any copy of it lives.
using Pin = std::shared_ptr<const void>;

// The order of a block's bytes, whatever the strides.
enum class Order : uint8_t {
  kCanonical,   // Head, position, element. Digests are always of this one.
  kByPosition,  // Position, head, element: for moving blocks between pools that both store them so.
};

// The unit of hashing and copying: `token_count` positions of one shard of one plane, within one
// page.
struct Block {
  const Plane& plane;
  std::byte* address;
  uint64_t token_count;

  uint64_t size_bytes() const { return token_count * plane.token_bytes(); }

  // Visits its bytes in runs that are as long as its strides allow.
  template <typename Visit>
  void for_each_run(Order order, Visit visit) const {
    struct Axis {
      uint64_t count;
      uint64_t stride;
    };
    Axis outer{plane.head_count, plane.head_stride};
    Axis inner{token_count, plane.token_stride};
    if (order == Order::kByPosition && !plane.opaque) std::swap(outer, inner);
    uint64_t run_bytes = plane.head_bytes();
    if (inner.count == 1 || inner.stride == run_bytes) {
      run_bytes *= std::exchange(inner.count, 1);
      if (outer.stride == run_bytes) run_bytes *= std::exchange(outer.count, 1);
    }
    for (uint64_t i = 0; i < outer.count; ++i) {
      for (uint64_t j = 0; j < inner.count; ++j) {
        visit(std::span(address + i * outer.stride + j * inner.stride, run_bytes));
      }
    }
  }
};

// Stretches of memory that together hold one string of bytes.
using Runs = std::vector<std::span<std::byte>>;
uint64_t total_size(const Runs& runs);

// A region that starts a block, resolved to pages and pinned. Whoever works on it holds it, so
// the pages cannot be reused under a copy that is still running.
struct Slots {
  Pin pin;
  const Layout* layout = nullptr;
  Region region;
  PageList pages;  // From the region's first page, in the groups that it spans.

  uint64_t block_count() const {
    return region.shards.size() * region.planes.size() * layout->blocks_in(region);
  }

  // Where the blocks lie, end to end. Neighbouring pages make one run.
  Runs runs(Order order) const;

  // Visits shard by shard, within a shard plane by plane, and within a plane by position.
  template <typename Visit>
  void for_each_block(Visit visit) const {
    const Group& group = layout->group_of(region);
    const uint64_t page_tokens = group.page_tokens;
    const uint64_t block_tokens = group.block_tokens;
    const auto [begin, end] = region.positions;
    for (uint64_t shard = region.shards.begin; shard < region.shards.end; ++shard) {
      for (uint64_t index = region.planes.begin; index < region.planes.end; ++index) {
        const Plane& plane = layout->planes()[index];
        std::byte* const base = plane.base + (shard - group.shards.begin) * plane.shard_stride();
        for (uint64_t position = begin; position < end; position += block_tokens) {
          const PageIndex page = pages[plane.group][position / page_tokens - begin / page_tokens];
          visit(Block{plane,
                      base + static_cast<uint64_t>(page) * plane.page_stride +
                          position % page_tokens * plane.token_stride,
                      plane.opaque ? group.slot_count() : std::min(block_tokens, end - position)});
        }
      }
    }
  }
};

// Memory outside the pool, and what keeps it from reuse.
struct Buffer {
  static Buffer of(const std::shared_ptr<Bytes>& bytes) { return {bytes, *bytes}; }

  Pin pin;
  std::span<std::byte> bytes;
  bool is_for_device = false;  // The pool's device can reach it, and this processor might not.
};

// A device's queue of work, in the host's terms. Null is the pool's own.
using Stream = void*;

// All access to a pool's bytes, which the host may be unable to read. Work on one stream happens
// in order. Each call drops its pins and then completes, on any thread, perhaps before it returns.
class Memory {
 public:
  virtual ~Memory() = default;

  // Called once, first. It may give a place to a layout that has none.
  virtual Status attach(Layout& /*layout*/) { return {}; }
  // Whether it keeps a copy of the tags, and so must hear which have changed.
  virtual bool mirrors_tags() const { return false; }
  // For one long-lived buffer. Drop the result before that is freed.
  virtual Result<Pin> prepare_for_copies(std::span<std::byte> /*host_memory*/) { return Pin(); }
  // A failure is for good.
  virtual Status health() const { return {}; }

  // Whether this processor may read and write the pool itself, from any thread.
  virtual bool is_host() const { return false; }
  // For a network card: a dma-buf of the whole pages of memory that hold `range`. None if this
  // memory cannot make one.
  virtual UniqueFd export_dma_buf(std::span<std::byte> /*range*/) { return {}; }

  // The stream that a host means, if work on it can be followed to its end.
  virtual Result<Stream> accept_stream(void* given) const {
    if (!given) return nullptr;
    return fail(Code::kInvalidArgument, "a pool in host memory has no streams; pass NULL");
  }
  // Whether that is still so.
  virtual Status check_is_live(Stream /*stream*/) const { return {}; }
  // Keeps `pin` until the result is dropped and the stream's work until then has stopped. Null if
  // there are no streams.
  virtual Pin extend(const Pin& /*pin*/, Stream /*stream*/) { return Pin(); }
  // Slots of a lease, which its own pin names, are about to be called written, though their writer
  // may still be on that stream.
  virtual void note_write(const Pin& /*lease*/, Stream /*stream*/) {}
  // Makes a stream wait for those writes; with null, for every lease's. A failure shows in
  // health().
  virtual void follow_writes(const Pin& /*lease*/, Stream /*stream*/) {}
  // For a writer that knows no stream, such as a network card. `pin` keeps the pool until then.
  virtual void after_own_work(const Pin& /*pin*/, Completion<> done) { done({}); }
  // Blocks until kernels on any stream would see the pool's own work so far, and its tags.
  virtual Status prepare_step(Pool& /*pool*/) { return {}; }
  // Blocks until the pool's own stream has no work left.
  virtual void drain() noexcept {}

  // Sets every byte. A failure shows in health().
  virtual void fill(Slots slots, std::byte value, Stream stream) = 0;
  // XXH3 of each block.
  virtual void digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done) = 0;
  // The buffer holds the blocks, end to end, and no more.
  virtual void gather(Slots slots, Buffer into, Stream stream, Completion<> done) = 0;
  virtual void scatter(Slots slots, Buffer from, Stream stream, Completion<> done) = 0;
};

// Memory that this processor can read. It does the work on the calling thread.
std::unique_ptr<Memory> make_host_memory();

}  // namespace kvsafe
