#include "node/event_queue.h"

#include <sys/eventfd.h>

#include <cerrno>

namespace kvsafe {

Result<std::shared_ptr<EventQueue>> EventQueue::create() {
  std::shared_ptr<EventQueue> queue(new EventQueue);
  queue->ready_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!queue->ready_) return fail(Code::kIo, "cannot make an eventfd: {}", errno_text(errno));
  return queue;
}

int EventQueue::fd() {
  const std::lock_guard lock(mutex_);
  is_watched_ = true;
  wake();
  return ready_.get();
}

Result<std::list<Event>> EventQueue::take(size_t max_count, std::optional<Duration> timeout) {
  std::unique_lock lock(mutex_);
  const auto is_ready = [this] { return closed_ || !events_.empty(); };
  if (!timeout) {
    changed_.wait(lock, is_ready);
  } else if (*timeout > Duration::zero()) {
    changed_.wait_for(lock, *timeout, is_ready);
  }
  if (closed_) return fail(Code::kInvalidHandle, "the queue was released");

  std::list<Event> taken;
  while (taken.size() < max_count && !events_.empty()) {
    operation_count_ -= events_.front().kind == KVSAFE_EVENT_END ? 1 : 0;
    taken.splice(taken.end(), events_, events_.begin());
  }
  if (!events_.empty()) {
    changed_.notify_one();  // One wake-up may stand for more events than one poller takes.
  } else if (eventfd_t count = 0; std::exchange(is_readable_, false)) {
    eventfd_read(ready_.get(), &count);
  }
  return taken;
}

// What is not kept is freed with `taken`, outside the lock.
void EventQueue::recycle(std::list<Event> taken) noexcept {
  const std::lock_guard lock(mutex_);
  spares_.splice(spares_.begin(), taken);
  while (spares_.size() > operation_count_ * kSparesPerOperation) {
    taken.splice(taken.end(), spares_, std::prev(spares_.end()));
  }
}

void EventQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  events_.clear();
  spares_.clear();
  changed_.notify_all();
}

Status EventQueue::push(const Event& event) {
  const std::lock_guard lock(mutex_);
  KVSAFE_TRY(append(event));
  wake();
  return {};
}

Status EventQueue::append(const Event& event) {
  if (closed_) return {};
  if (events_.size() >= kMaxEvents) {
    return fail(Code::kOverloaded, "{} events wait in the queue; poll it", events_.size());
  }
  if (spares_.empty()) {
    events_.push_back(event);
  } else {
    spares_.front() = event;  // A copy keeps the spare's buffers.
    events_.splice(events_.end(), spares_, spares_.begin());
  }
  return {};
}

void EventQueue::wake() noexcept {
  if (events_.empty()) return;
  if (is_watched_ && !std::exchange(is_readable_, true)) eventfd_write(ready_.get(), 1);
  changed_.notify_one();
}

Status Wakeups::push(const std::shared_ptr<EventQueue>& queue, std::span<const Event> events) {
  if (due_.empty() || due_.back() != queue) due_.push_back(queue);
  const std::lock_guard lock(queue->mutex_);
  for (const Event& event : events) KVSAFE_TRY(queue->append(event));
  return {};
}

void Wakeups::flush() noexcept {
  for (const auto& queue : due_) {
    const std::lock_guard lock(queue->mutex_);
    queue->wake();
  }
  due_.clear();
}

}  // namespace kvsafe
