#pragma once

#include <mutex>

#include "gpu/scratch.h"
#include "gpu/watcher.h"
#include "pool/pool.h"

namespace kvsafe::gpu {

// A pool's tags, in device memory. Thread-safe.
class TagMirror {
 public:
  static Result<std::unique_ptr<TagMirror>> create(Gpu& gpu, const Layout& layout, Stream stream);

  // Copies the tags that have changed, as work on `stream`, which is always the same one.
  Status update(Pool& pool, Gpu& gpu, Scratch& pinned, Watcher& watcher, Stream stream);

  // It has no claims or verdicts yet.
  cuda::Guard guard_of(size_t group) const;

 private:
  TagMirror(Allocation tags, const Layout& layout, std::vector<uint64_t> firsts)
      : tags_(std::move(tags)), layout_(layout), firsts_(std::move(firsts)) {}

  const Allocation tags_;
  const Layout& layout_;                // The pool's.
  const std::vector<uint64_t> firsts_;  // Where each set's tags start.
  std::mutex mutex_;  // Whoever finds no change must find the last ones already on the stream.
};

}  // namespace kvsafe::gpu
