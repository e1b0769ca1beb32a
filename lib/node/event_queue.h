#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/loop.h"
#include "base/unique_fd.h"
#include "request/report.h"

namespace kvsafe {

// A kvsafe_event, without its fixed buffers.
struct Event {
  // What no token's event has, and so need not carry.
  struct Record {
    Account account;
    uint64_t sequence = 0;
    uint64_t page_hash = 0;
    uint64_t parent_hash = 0;
  };

  uint64_t user_data = 0;
  uint32_t kind = 0;
  State state = State::kAccepted;
  Token token = 0;
  float logprob = 0;
  uint64_t progress = 0;
  uint64_t progress_total = 0;
  Code reason = Code::kOk;
  Delivery delivery;
  uint32_t stop_string = 0;
  std::vector<TokenLogprob> top;
  std::string text;  // Or, beside a record, the message.
  std::shared_ptr<Record> record;
};

// Events on their way to the host. Thread-safe.
class EventQueue {
 public:
  static constexpr size_t kMaxOperations = 65536;
  static constexpr size_t kMaxEvents = size_t{1} << 20;

  static Result<std::shared_ptr<EventQueue>> create();

  // Readable while there are events. Until this is first called, that costs no system call.
  int fd();

  // Takes up to `max_count` events, waiting for the first. Fails once the queue is closed.
  Result<std::list<Event>> take(size_t max_count, std::optional<Duration> timeout);
  // Takes back what take() gave, so that later events need no new memory.
  void recycle(std::list<Event> taken) noexcept;
  void close();

  // Fails if the host has fallen too far behind.
  Status push(const Event& event);

 private:
  friend class Operation;
  friend class Wakeups;

  // Enough for a host that polls only every few steps. An idle queue keeps none.
  static constexpr size_t kSparesPerOperation = 16;

  EventQueue() = default;
  // These need the lock.
  Status append(const Event& event);
  void wake() noexcept;

  UniqueFd ready_;
  bool is_watched_ = false;
  bool is_readable_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Event> events_;
  std::list<Event> spares_;
  size_t operation_count_ = 0;  // Those whose end has not been taken.
  bool closed_ = false;
};

// Puts off waking the pollers of queues, so that all the tokens of a step cost one wake-up. For one
// thread.
class Wakeups {
 public:
  // As EventQueue::push(), but no poll falls between the events, and a poller that is asleep stays
  // so until flush().
  Status push(const std::shared_ptr<EventQueue>& queue, std::span<const Event> events);
  void flush() noexcept;

 private:
  std::vector<std::shared_ptr<EventQueue>> due_;
};

}  // namespace kvsafe
