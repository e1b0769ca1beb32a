#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <vector>

#include "base/function.h"
#include "pool/page_set.h"
#include "pool/residents.h"

namespace kvsafe {

class SharedPage;

// A pool's bookkeeping. `mutex` guards it and the state of every lease, since a pin may be
// dropped on any thread.
struct Ledger {
  Owner new_owner() { return Owner{++last_owner}; }

  // Call these without the lock.
  void announce_freed() noexcept {
    if (const Task task = exchange_watcher({})) task();
  }
  Task exchange_watcher(Task task) noexcept {
    const std::lock_guard lock(mutex);
    return std::exchange(watcher, std::move(task));
  }

  mutable std::recursive_mutex mutex;  // For Pool::lock_ledger().
  std::vector<PageSet> sets;           // By Layout::set_of().
  std::vector<Residents> residents;    // Likewise, if the host picks the pages.
  uint64_t last_owner = 0;
  // Unless the host picks the pages, `in_use` and `cached` follow from the lists, and stay zero.
  PageCounts counts;
  std::list<SharedPage*> idle_pages;  // The least recently used first.
  Task watcher;                       // Of the next pages to come back, or to fall idle.
};

}  // namespace kvsafe
