#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/loop.h"
#include "base/unique_fd.h"
#include "node/stop_reason.h"
#include "request/report.h"

namespace kvsafe {

// A kvsafe_event, without its fixed buffers.
struct Event {
  uint64_t user_data = 0;
  uint32_t kind = 0;
  State state = State::kAccepted;
  Token token = 0;
  float logprob = 0;
  uint64_t progress = 0;
  uint64_t progress_total = 0;
  Code reason = Code::kOk;
  uint64_t kv_bytes_verified = 0;
  std::string text;  // Or, in an end event, the message.
};

// Passes on at most each hundredth of some work, so that its events do not grow with its size.
class ProgressMeter {
 public:
  std::optional<Event> update(uint64_t done, uint64_t total);

 private:
  uint64_t next_ = 0;
};

// Events on their way to the host. Thread-safe.
class EventQueue {
 public:
  static constexpr size_t kMaxOperations = 65536;
  static constexpr size_t kMaxEvents = size_t{1} << 20;

  static Result<std::shared_ptr<EventQueue>> create();

  int fd() const { return ready_.get(); }

  // Takes up to `max_count` events, waiting for the first. Fails once the queue is closed.
  Result<std::list<Event>> take(size_t max_count, std::optional<Duration> timeout);
  void close();

  // Fails if the host has fallen too far behind.
  Status push(Event event);

 private:
  friend class Operation;

  EventQueue() = default;
  void append(std::list<Event>& events) noexcept;

  UniqueFd ready_;  // Readable while there are events.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Event> events_;
  size_t operation_count_ = 0;  // Those whose end has not been taken.
  bool closed_ = false;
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
  Status emit(Event event);
  void end(Outcome outcome) noexcept;
  // For the KV layer, whose operations simply succeed or fail.
  void end(const Status& result, uint64_t kv_bytes_verified = 0) noexcept;

 private:
  Operation(uint64_t user_data, State state);

  std::shared_ptr<EventQueue> queue_;
  std::shared_ptr<const StopReason> stop_reason_;
  uint64_t user_data_;
  State state_;
  std::list<Event> end_event_;  // Empty once it has been posted.
  ProgressMeter meter_;
  bool started_ = false;
};

}  // namespace kvsafe
