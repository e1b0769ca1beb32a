#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <utility>

#include "base/function.h"

namespace kvsafe {

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
using WallTime = std::chrono::system_clock::time_point;

constexpr int64_t to_ms(Duration duration) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
}

// A task that is due later. Destroying the timer cancels it, even from inside the task itself.
class Alarm {
 public:
  virtual ~Alarm() = default;
};
using Timer = std::unique_ptr<Alarm>;

// All that a state machine knows of time and threads: its tasks run one at a time. Production
// runs them on a thread, and tests under a virtual clock. Always held by a shared_ptr.
class Loop : public std::enable_shared_from_this<Loop> {
 public:
  virtual ~Loop() = default;

  virtual Instant now() const = 0;
  virtual WallTime wall_time() const = 0;

  // Runs `task` after those posted before it, never inside this call. Any thread may post. A
  // stopped loop destroys the task without running it.
  virtual void post(Task task) = 0;

  [[nodiscard]] virtual Timer after(Duration delay, Task task) = 0;

  // A post that must not be lost for want of memory. Any thread may call the result, once, even
  // after the loop is gone, to post `task`. A node's loop allocates here, so that cannot fail.
  virtual Task prepare(Task task) {
    return [weak = weak_from_this(), task = std::move(task)]() mutable {
      if (const auto loop = weak.lock()) loop->post(std::move(task));
    };
  }

  // A prepared post of `handler`, with a result. This is how results come back without re-entering
  // a state machine.
  template <typename T = void, typename Handler>
  Completion<T> completion(Handler handler) {
    auto slot = std::make_unique<std::optional<Result<T>>>();
    auto* const result = slot.get();
    return
        [result, post = prepare([handler = std::move(handler), slot = std::move(slot)]() mutable {
                   handler(std::move(**slot));
                 })](Result<T> given) {
          result->emplace(std::move(given));
          post();
        };
  }
};

}  // namespace kvsafe
