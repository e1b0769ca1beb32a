#include "net/event_loop.h"

#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>

#include <atomic>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/thread.h"

namespace kvsafe {
namespace {

// Shared, because an Asio timer or descriptor must not outlive its context.
using Context = std::shared_ptr<asio::io_context>;

// A task that waits for Asio. Asio's own cancellation misses a handler that is already queued, so
// the handler holds the task weakly.
class WaitingTask {
 public:
  // Returns whether the slot was empty, and so needs a handler.
  bool set(Task task) { return !std::exchange(*task_, std::move(task)); }

  auto handler() const {
    return [weak = std::weak_ptr(task_)](const std::error_code&) {
      if (const auto task = weak.lock()) std::exchange(*task, {})();
    };
  }

 private:
  std::shared_ptr<Task> task_ = std::make_shared<Task>();
};

class AsioAlarm final : public Alarm {
 public:
  AsioAlarm(Context context, Duration delay, Task task)
      : context_(std::move(context)), timer_(*context_, delay) {
    task_.set(std::move(task));
    timer_.async_wait(task_.handler());
  }

 private:
  Context context_;
  asio::steady_timer timer_;
  WaitingTask task_;
};

class AsioWatch final : public Watch {
 public:
  AsioWatch(Context context, UniqueFd fd)
      : context_(std::move(context)), descriptor_(*context_), fd_(std::move(fd)) {
    // Last, since if anything threw after this, Asio would close the descriptor a second time.
    descriptor_.assign(fd_.get());
  }
  // Closing alone would leave the descriptor in the epoll set while a forked child has a copy.
  ~AsioWatch() override { descriptor_.release(); }

  int fd() const override { return fd_.get(); }

  void when_readable(Task task) override {
    if (reader_.set(std::move(task))) descriptor_.async_wait(Wait::wait_read, reader_.handler());
  }
  void when_writable(Task task) override {
    if (writer_.set(std::move(task))) descriptor_.async_wait(Wait::wait_write, writer_.handler());
  }

 private:
  using Wait = asio::posix::descriptor_base::wait_type;

  UniqueFd take_fd() override {
    descriptor_.release();
    return std::move(fd_);
  }

  Context context_;
  asio::posix::stream_descriptor descriptor_;
  UniqueFd fd_;
  WaitingTask reader_;
  WaitingTask writer_;
};

}  // namespace

struct EventLoop::State {
  const Context context = std::make_shared<asio::io_context>(/*concurrency_hint=*/1);

  // Tasks wait here rather than in Asio, so that stop() can destroy them.
  std::mutex tasks_mutex;
  std::list<Task> tasks;  // An empty deque would allocate.
  bool stopped = false;

  std::mutex thread_mutex;
  std::thread thread;
  std::atomic<std::thread::id> thread_id;
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {
  // Asio opens its descriptors for its first timer. Let that fail here, if it must.
  const asio::steady_timer first(*state_->context);
}

EventLoop::~EventLoop() { stop(); }

Result<std::shared_ptr<EventLoop>> EventLoop::create() {
  try {
    return std::shared_ptr<EventLoop>(new EventLoop());
  } catch (const std::system_error& error) {
    return fail(Code::kIo, "cannot make an event loop: {}", error.code().message());
  }
}

Status EventLoop::start(Function<void(Error)> on_exception, const char* thread_name) {
  const std::lock_guard lock(state_->thread_mutex);
  if (state_->thread.joinable() || state_->context->stopped()) {
    return fail(Code::kInvalidState, "an event loop starts only once");
  }
  KVSAFE_ASSIGN(state_->thread, start_thread(thread_name, [this, report = std::move(on_exception)] {
                  state_->thread_id = std::this_thread::get_id();
                  run(report);
                  state_->thread_id = std::thread::id();
                }));
  return {};
}

void EventLoop::run(const Function<void(Error)>& on_exception) {
  const auto keep_running = asio::make_work_guard(*state_->context);
  while (!state_->context->stopped()) {
    try {
      try {
        state_->context->run();
      } catch (...) {
        on_exception(current_exception_error());
      }
    } catch (...) {  // NOLINT(bugprone-empty-catch): nobody is left to tell.
    }
  }
}

void EventLoop::stop() {
  std::list<Task> unrun;  // Destroyed with no lock held: a task's destructor may post.
  const std::lock_guard thread_lock(state_->thread_mutex);
  state_->context->stop();
  if (state_->thread.joinable()) state_->thread.join();

  const std::lock_guard tasks_lock(state_->tasks_mutex);
  state_->stopped = true;
  unrun.swap(state_->tasks);
}

bool EventLoop::in_loop_thread() const { return state_->thread_id == std::this_thread::get_id(); }

Instant EventLoop::now() const { return std::chrono::steady_clock::now(); }

WallTime EventLoop::wall_time() const { return std::chrono::system_clock::now(); }

void EventLoop::post(Task task) {
  const std::lock_guard lock(state_->tasks_mutex);
  if (state_->stopped) return;
  // In this order, running out of memory cannot leave a task without a handler.
  asio::post(*state_->context, [this] { run_oldest_task(); });
  state_->tasks.push_back(std::move(task));
}

void EventLoop::run_oldest_task() {
  std::unique_lock lock(state_->tasks_mutex);
  if (state_->tasks.empty()) return;
  const Task task = std::move(state_->tasks.front());
  state_->tasks.pop_front();
  lock.unlock();
  task();
}

Timer EventLoop::after(Duration delay, Task task) {
  return std::make_unique<AsioAlarm>(state_->context, delay, std::move(task));
}

Result<std::unique_ptr<Watch>> EventLoop::watch(UniqueFd fd) {
  try {
    return std::make_unique<AsioWatch>(state_->context, std::move(fd));
  } catch (const std::system_error& error) {
    return fail(Code::kIo, "cannot watch a socket: {}", error.code().message());
  }
}

}  // namespace kvsafe
