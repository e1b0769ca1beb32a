#pragma once

#include <memory>
#include <utility>

#include "base/function.h"
#include "base/loop.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace kvsafe {

// A non-blocking descriptor, and the tasks that wait for it. Destroying the watch cancels them
// and closes the descriptor, even from inside one of them.
class Watch {
 public:
  virtual ~Watch() = default;

  virtual int fd() const = 0;
  // Ends the watch, and leaves the descriptor open.
  static UniqueFd release(std::unique_ptr<Watch> watch) { return watch->take_fd(); }

  // Runs `task` once, when the descriptor is ready or has failed, which it may be already; now and
  // then it runs for nothing. It replaces a task that waits for the same thing.
  virtual void when_readable(Task task) = 0;
  virtual void when_writable(Task task) = 0;

 private:
  virtual UniqueFd take_fd() = 0;
};

// The loop of production: one thread, which sleeps when there is nothing to do.
//
// Timers and watches belong to that thread while it runs. Before start() and after stop() any one
// thread may make and destroy them, and they may outlive the loop.
class EventLoop final : public Loop {
 public:
  static Result<std::shared_ptr<EventLoop>> create();
  ~EventLoop() override;

  // Starts the thread. An exception out of a task goes to `on_exception`, on that thread, and the
  // loop goes on.
  Status start(Function<void(Error)> on_exception, const char* thread_name = "kvsafe-loop");

  // Waits for the running task, joins the thread, and destroys the posted tasks unrun. Call it any
  // number of times, but never from the loop's thread.
  void stop();

  bool in_loop_thread() const;
  // Runs `task` at once on the loop's own thread, and posts it from any other.
  template <typename F>
  void dispatch(F task) {
    if (in_loop_thread()) return task();
    post(std::move(task));
  }

  Instant now() const override;
  WallTime wall_time() const override;
  void post(Task task) override;
  [[nodiscard]] Timer after(Duration delay, Task task) override;

  Result<std::unique_ptr<Watch>> watch(UniqueFd fd);

 private:
  struct State;

  EventLoop();
  void run(const Function<void(Error)>& on_exception);
  void run_oldest_task();

  std::unique_ptr<State> state_;
};

}  // namespace kvsafe
