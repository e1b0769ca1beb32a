#pragma once

#include <future>
#include <memory>
#include <optional>
#include <string>

#include "net/event_loop.h"
#include "node/machine.h"

namespace kvsafe {

class TlsNetwork;

struct NetworkSettings {
  std::string key_file;
  std::string listen_address;  // Empty: only dial.
  Timeouts timeouts;
};

// Gives a Machine a thread, a clock and sockets, and lets other threads reach it.
class Shell {
 public:
  // Binds the listening address at once, so that a port in use shows before a model is loaded.
  static Result<std::unique_ptr<Shell>> create(const std::optional<NetworkSettings>& network,
                                               Logger log);
  ~Shell();

  const Environment& environment() const { return *environment_; }
  const std::string& address() const { return address_; }

  // From here on only the loop's thread touches the machine.
  Status start(std::unique_ptr<Machine> machine);

  // Ends the machine's work and joins the thread. Later tasks are destroyed without being run.
  void stop() noexcept;

  bool in_loop_thread() const { return loop_->in_loop_thread(); }

  // `task` takes a Machine&.
  template <typename F>
  void post(F task) {
    loop_->post([this, task = std::move(task)]() mutable { task(*machine_); });
  }

  // Runs `task`, which takes a Machine& and gives a Result<T>, and waits for it.
  template <typename T = void, typename F>
  Result<T> call(F task) {
    if (in_loop_thread()) return fail(Code::kInvalidState, "a log sink must not call the library");
    std::promise<Result<T>> promise;
    std::future<Result<T>> future = promise.get_future();
    post([&task, promise = std::move(promise)](Machine& machine) mutable {
      promise.set_value(task(machine));
    });
    try {
      return future.get();
    } catch (const std::future_error&) {
      return fail(Code::kShuttingDown, "the node or endpoint stopped during the call");
    }
  }

  Result<kvsafe_stats> stats();

 private:
  Shell();
  void stop_machine(const Error& why) noexcept;

  std::shared_ptr<EventLoop> loop_;
  std::unique_ptr<TlsNetwork> network_;
  SystemEntropy entropy_;
  std::optional<Environment> environment_;
  std::string address_;
  std::unique_ptr<Machine> machine_;
  bool running_ = false;
};

}  // namespace kvsafe
