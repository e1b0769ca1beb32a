#include "carrier/verbs_connectors.h"

#include "base/thread.h"

namespace kvsafe::verbs {

Status Connectors::run(Task task) {
  const std::lock_guard lock(mutex_);
  if (waiting_.size() >= kMaxWaiting) {
    return fail(Code::kPeerUnavailable, "{} RDMA paths are waiting to connect already",
                kMaxWaiting);
  }
  for (Slot& slot : slots_) {
    if (slot.is_busy) continue;
    if (slot.thread.joinable()) slot.thread.join();
    KVSAFE_ASSIGN(slot.thread, start_thread("kvsafe-connect", [this, &slot] { work(slot); }));
    slot.is_busy = true;
    break;
  }
  waiting_.push_back(std::move(task));
  return {};
}

void Connectors::join() noexcept {
  {
    const std::lock_guard lock(mutex_);
    waiting_.clear();
  }
  for (Slot& slot : slots_) {
    if (slot.thread.joinable()) slot.thread.join();
  }
}

void Connectors::work(Slot& slot) noexcept {
  std::unique_lock lock(mutex_);
  while (!waiting_.empty()) {
    try {
      const Task task = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      task();
    } catch (...) {  // NOLINT(bugprone-empty-catch): what it held reports its own destruction.
    }
    lock.lock();
  }
  slot.is_busy = false;
}

}  // namespace kvsafe::verbs
