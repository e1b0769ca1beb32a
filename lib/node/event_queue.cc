#include "node/event_queue.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>

namespace kvsafe {

std::optional<Event> ProgressMeter::update(uint64_t done, uint64_t total) {
  if (done < next_) return std::nullopt;
  next_ = std::min(done + divide_up(total, 100), total);
  return Event{.kind = KVSAFE_EVENT_PROGRESS, .progress = done, .progress_total = total};
}

Result<std::shared_ptr<EventQueue>> EventQueue::create() {
  std::shared_ptr<EventQueue> queue(new EventQueue);
  queue->ready_ = UniqueFd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!queue->ready_) return fail(Code::kIo, "cannot make an eventfd: {}", errno_text(errno));
  return queue;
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
  if (eventfd_t count = 0; events_.empty() && !taken.empty()) eventfd_read(fd(), &count);
  return taken;
}

void EventQueue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  events_.clear();
  changed_.notify_all();
}

Status EventQueue::push(Event event) {
  std::list<Event> one;
  one.push_back(std::move(event));
  const std::lock_guard lock(mutex_);
  if (events_.size() >= kMaxEvents) {
    return fail(Code::kOverloaded, "{} events wait in the queue; poll it", events_.size());
  }
  append(one);
  return {};
}

// Needs the lock.
void EventQueue::append(std::list<Event>& events) noexcept {
  if (closed_) return events.clear();
  if (events_.empty()) eventfd_write(fd(), 1);
  events_.splice(events_.end(), events);
  changed_.notify_one();
}

Operation::Operation(uint64_t user_data, State state)
    : user_data_(user_data),
      state_(state),
      end_event_{{.user_data = user_data, .kind = KVSAFE_EVENT_END}} {}

Result<std::shared_ptr<Operation>> Operation::create(
    std::shared_ptr<EventQueue> queue, uint64_t user_data, State state,
    std::shared_ptr<const StopReason> stop_reason) {
  std::shared_ptr<Operation> operation(new Operation(user_data, state));
  const std::lock_guard lock(queue->mutex_);
  if (queue->operation_count_ >= EventQueue::kMaxOperations) {
    return fail(Code::kOverloaded, "the queue has {} operations whose end has not been polled",
                queue->operation_count_);
  }
  ++queue->operation_count_;
  operation->queue_ = std::move(queue);
  operation->stop_reason_ = std::move(stop_reason);
  return operation;
}

Operation::~Operation() {
  if (!queue_ || end_event_.empty()) return;
  if (started_) {
    end(fail(stop_reason_ ? stop_reason_->get() : Error{Code::kInternal, "it was dropped"}));
  } else {
    const std::lock_guard lock(queue_->mutex_);
    --queue_->operation_count_;
  }
}

// Both of these may be lost to a full queue, which then fails the request at its first token.
void Operation::accept() {
  state_ = State::kAccepted;
  std::ignore = emit({.kind = KVSAFE_EVENT_ACCEPTED});
}

void Operation::progress(uint64_t done, uint64_t total) {
  if (const auto event = meter_.update(done, total)) std::ignore = emit(*event);
}

Status Operation::emit(Event event) {
  event.user_data = user_data_;
  return queue_->push(std::move(event));
}

void Operation::end(Outcome outcome) noexcept {
  if (end_event_.empty()) return;
  Event& event = end_event_.front();
  event.state = outcome.state;
  event.reason = outcome.reason;
  event.kv_bytes_verified = outcome.kv_bytes_verified;
  event.text = std::move(outcome.message);
  const std::lock_guard lock(queue_->mutex_);
  queue_->append(end_event_);
}

void Operation::end(const Status& result, uint64_t kv_bytes_verified) noexcept {
  if (result) return end(Outcome{State::kFinished, Code::kOk, "", kv_bytes_verified});
  auto [code, message] = result.error();
  end(Outcome{state_after_failure(state_, code), code, std::move(message)});
}

}  // namespace kvsafe
