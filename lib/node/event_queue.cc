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

void HostNoticeboard::post(const Notice& notice) {
  const Event::Record record{
      {notice.request, notice.trace}, ++last_sequence_, notice.block_hash, notice.parent_hash};
  std::ignore = queue_->push({.user_data = user_data_,
                              .kind = static_cast<uint32_t>(notice.kind),
                              .state = State{},
                              .reason = notice.reason,
                              .text = notice.message,
                              .record = std::make_shared<Event::Record>(record)});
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

Operation::Operation(uint64_t user_data, State state)
    : user_data_(user_data),
      state_(state),
      end_event_{{.user_data = user_data,
                  .kind = KVSAFE_EVENT_END,
                  .record = std::make_shared<Event::Record>()}} {}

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

void Operation::accept() {
  state_ = State::kAccepted;
  notify({.kind = KVSAFE_EVENT_ACCEPTED});
}

void Operation::progress(uint64_t done, uint64_t total) {
  if (auto event = meter_.update(done, total)) notify(std::move(*event));
}

// It may be lost to a full queue, which then fails the request at its first token.
void Operation::notify(Event event) {
  event.user_data = user_data_;
  std::ignore = queue_->push(event);
}

Status Operation::emit(std::span<Event> events, Wakeups& wakeups) {
  for (Event& event : events) event.user_data = user_data_;
  return wakeups.push(queue_, events);
}

void Operation::end(Outcome outcome) noexcept {
  if (end_event_.empty()) return;
  Event& event = end_event_.front();
  event.state = outcome.state;
  event.reason = outcome.reason;
  event.delivery = outcome.delivery;
  event.stop_string = outcome.stop_string;
  event.text = std::move(outcome.message);
  event.record->account = outcome.account;
  const std::lock_guard lock(queue_->mutex_);
  if (queue_->closed_) return end_event_.clear();
  queue_->events_.splice(queue_->events_.end(), end_event_);
  queue_->wake();
}

void Operation::end(const Status& result, const Delivery& delivery) noexcept {
  if (result) return end(Outcome{State::kFinished, Code::kOk, "", delivery});
  auto [code, message] = result.error();
  end(Outcome{state_after_failure(state_, code), code, std::move(message)});
}

}  // namespace kvsafe
