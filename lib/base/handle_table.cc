#include "base/handle_table.h"

#include <atomic>

#include "base/entropy.h"

namespace kvsafe {
namespace {

constinit std::atomic<uint64_t> next_id = 0;  // Zero until it is first needed.

// Far from zero, from small integers passed by mistake, and from wrapping round.
uint64_t random_start() { return (SystemEntropy().draw<uint64_t>() >> 2) | (uint64_t{1} << 62); }

}  // namespace

uint64_t next_handle_id() {
  if (uint64_t unset = 0; next_id == unset) next_id.compare_exchange_strong(unset, random_start());
  return next_id.fetch_add(1, std::memory_order_relaxed);
}

void restart_handle_ids() noexcept { next_id = 0; }

}  // namespace kvsafe
