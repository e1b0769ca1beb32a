#include "node/operation.h"

#include <algorithm>

namespace kvsafe {

std::optional<Event> ProgressMeter::update(uint64_t done, uint64_t total) {
  if (done < next_) return std::nullopt;
  next_ = std::min(done + divide_up(total, 100), total);
  return Event{.kind = KVSAFE_EVENT_PROGRESS, .progress = done, .progress_total = total};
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
  end(Outcome{state_after_failure(state_, code), code, std::move(message), delivery});
}

}  // namespace kvsafe
