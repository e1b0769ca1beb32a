#pragma once

#include <list>
#include <memory>
#include <optional>
#include <span>

#include "node/event_queue.h"
#include "node/stop_reason.h"

namespace kvsafe {

// Passes on at most each hundredth of some work, so that its events do not grow with its size.
class ProgressMeter {
 public:
  std::optional<Event> update(uint64_t done, uint64_t total);

 private:
  uint64_t next_ = 0;
};

// The host's view of a request, a transfer or a seal. Its end event is allocated at the start and
// posted by the destructor if by nothing else, so an end state is never lost.
class Operation {
 public:
  // `stop_reason` is that of the node or endpoint that will run it, if one will.
  static Result<std::shared_ptr<Operation>> create(std::shared_ptr<EventQueue> queue,
                                                   uint64_t user_data, State state,
                                                   std::shared_ptr<const StopReason> stop_reason);
  Operation(const Operation&) = delete;
  ~Operation();

  // The call that made it has succeeded. Until then, dropping it posts nothing.
  void mark_started() { started_ = true; }

  void accept();
  void progress(uint64_t done, uint64_t total);
  // Fills in their `user_data`.
  Status emit(std::span<Event> events, Wakeups& wakeups);
  void end(Outcome outcome) noexcept;
  // For the KV layer, whose operations simply succeed or fail.
  void end(const Status& result, const Delivery& delivery = {}) noexcept;

 private:
  Operation(uint64_t user_data, State state);
  void notify(Event event);

  std::shared_ptr<EventQueue> queue_;
  std::shared_ptr<const StopReason> stop_reason_;
  uint64_t user_data_;
  State state_;
  std::list<Event> end_event_;  // Empty once it has been posted.
  ProgressMeter meter_;
  bool started_ = false;
};

}  // namespace kvsafe
