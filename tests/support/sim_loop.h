#pragma once

#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "base/loop.h"

namespace kvsafe {

class SimLoop;

// Virtual time, and one order for the tasks of every simulated process.
class SimClock {
 public:
  Instant now() const { return now_; }
  std::shared_ptr<SimLoop> make_loop();

  // Runs the next task that is due by `limit`, if there is one.
  bool run_one(Instant limit);
  void run_for(Duration duration);
  // False if `done` still does not hold after `limit`.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::minutes(10));

 private:
  friend class SimLoop;

  Instant now_;
  uint64_t last_task_ = 0;
  std::vector<std::weak_ptr<SimLoop>> loops_;
};

// One simulated process's loop.
class SimLoop final : public Loop {
 public:
  explicit SimLoop(SimClock& clock) : clock_(clock) {}

  Instant now() const override { return clock_.now(); }
  WallTime wall_time() const override;
  void post(Task task) override { post_after(Duration::zero(), std::move(task)); }
  Task prepare(Task task) override;
  Timer after(Duration delay, Task task) override;

  // When a task is due, and its place among those due then.
  using Key = std::pair<Instant, uint64_t>;
  Key post_after(Duration delay, Task task);

  // As SIGSTOP and SIGCONT.
  void set_frozen(bool frozen) { frozen_ = frozen; }
  void stop();

  // If set, it is given each task to run, as a shell would.
  std::function<void(Task)> shell;
  Duration wall_clock_error{};

 private:
  friend class SimClock;
  class SimAlarm;

  SimClock& clock_;
  std::map<Key, Task> tasks_;
  bool frozen_ = false;
  bool stopped_ = false;
};

}  // namespace kvsafe
