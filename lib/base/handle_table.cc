#include "base/handle_table.h"

#include <atomic>

#include "base/entropy.h"

namespace kvsafe {
namespace {

uint64_t random_start() {
  uint64_t start = 0;
  SystemEntropy().fill(std::as_writable_bytes(std::span(&start, 1)));
  // Far from zero, from small integers passed by mistake, and from wrapping round.
  return (start >> 2) | (uint64_t{1} << 62);
}

}  // namespace

uint64_t next_handle_id() {
  static std::atomic<uint64_t> next{random_start()};
  return next.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace kvsafe
