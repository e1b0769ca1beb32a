#include "tests/support/sim_loop.h"

#include <algorithm>

namespace kvsafe {

std::shared_ptr<SimLoop> SimClock::make_loop() {
  auto loop = std::make_shared<SimLoop>(*this);
  std::erase_if(loops_, [](const auto& weak) { return weak.expired(); });
  loops_.emplace_back(loop);
  return loop;
}

bool SimClock::run_one(Instant limit) {
  std::shared_ptr<SimLoop> next;
  for (const auto& weak : loops_) {
    const auto loop = weak.lock();
    if (!loop || loop->frozen_ || loop->tasks_.empty()) continue;
    if (!next || loop->tasks_.begin()->first < next->tasks_.begin()->first) next = loop;
  }
  if (!next || next->tasks_.begin()->first.first > limit) return false;
  auto task = next->tasks_.extract(next->tasks_.begin());
  now_ = std::max(now_, task.key().first);
  if (next->shell) {
    next->shell(std::move(task.mapped()));
  } else {
    task.mapped()();
  }
  return true;
}

void SimClock::run_for(Duration duration) {
  run_until([] { return false; }, duration);
}

bool SimClock::run_until(const std::function<bool()>& done, Duration limit) {
  const Instant end = now_ + limit;
  while (!done()) {
    if (!run_one(end)) {
      now_ = end;
      return false;
    }
  }
  return true;
}

class SimLoop::SimAlarm final : public Alarm {
 public:
  SimAlarm(SimLoop& loop, Duration delay, Task task)
      : loop_(loop), key_(loop.post_after(delay, std::move(task))) {}
  ~SimAlarm() override { loop_.tasks_.erase(key_); }

 private:
  SimLoop& loop_;
  Key key_;
};

WallTime SimLoop::wall_time() const {
  return std::chrono::sys_days(std::chrono::year(2030) / 1 / 1) + now().time_since_epoch() +
         wall_clock_error;
}

Task SimLoop::prepare(Task task) {
  std::map<Key, Task> one;
  one.emplace(Key{}, std::move(task));
  return [this, weak = weak_from_this(), entry = one.extract(one.begin())]() mutable {
    auto due = std::move(entry);
    if (weak.expired() || stopped_) return;
    due.key() = {now(), ++clock_.last_task_};
    tasks_.insert(std::move(due));
  };
}

Timer SimLoop::after(Duration delay, Task task) {
  return std::make_unique<SimAlarm>(*this, delay, std::move(task));
}

SimLoop::Key SimLoop::post_after(Duration delay, Task task) {
  const Key key{now() + delay, ++clock_.last_task_};
  if (!stopped_) tasks_.emplace(key, std::move(task));
  return key;
}

void SimLoop::stop() {
  stopped_ = true;
  std::exchange(tasks_, {});
}

}  // namespace kvsafe
