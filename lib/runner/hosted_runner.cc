#include "runner/hosted_runner.h"

#include <cstring>

#include "base/handle_table.h"
#include "base/invariant.h"
#include "base/thread.h"
#include "pool/pool.h"

namespace kvsafe {

Status complete_step(kvsafe_step_id step, Status result) {
  const auto pending = HandleTable<PendingStep>::instance().take(step.id);
  if (!pending) {
    return fail(Code::kInvalidHandle, "step {:#x} is unknown, or was already completed", step.id);
  }
  // The runner's thread may keep `pending` a little longer; the pins must not wait for that.
  std::exchange(pending->done, {})(std::move(result));
  return {};
}

HostedRunner::~HostedRunner() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
  if (owned_ && table_.release) table_.release(table_.context);
  // Without a `release` nothing proves that a started step has stopped, so it keeps its pins
  // until the host completes it.
  if (table_.release || next_) HandleTable<PendingStep>::instance().take(last_submitted_.id);
}

Status HostedRunner::start(const kvsafe_runner_setup& setup, Pool* pool) {
  pool_ = pool;
  KVSAFE_ASSIGN(thread_, start_thread("kvsafe-runner", [this] { run(); }));
  if (!table_.attach) return {};
  kvsafe_error error{.struct_size = sizeof error};
  const kvsafe_code code = table_.attach(table_.context, &setup, &error);
  if (code == KVSAFE_OK) return {};
  return fail(failure_code(code, Code::kRunner), "the runner could not attach: {}",
              std::string_view(error.message, strnlen(error.message, sizeof error.message)));
}

void HostedRunner::submit(const RunnerStep& step, Completion<> done) {
  auto pending = std::make_shared<PendingStep>(PendingStep{step, std::move(done)});
  {
    const std::lock_guard lock(mutex_);
    invariant(!next_, "one step runs at a time");
    pending->step.id = last_submitted_ = {HandleTable<PendingStep>::instance().add(pending)};
    next_ = std::move(pending);
  }
  wake_.notify_one();
}

void HostedRunner::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    wake_.wait(lock, [this] { return stopping_ || next_; });
    if (stopping_) return;
    const auto pending = std::move(next_);
    lock.unlock();
    Status ready = guarded([&] { return pool_ ? pool_->memory().prepare_step(*pool_) : Status(); });
    if (ready) {
      table_.submit(table_.context, &pending->step);
    } else {
      std::ignore = complete_step(pending->step.id, std::move(ready));
    }
    lock.lock();
  }
}

}  // namespace kvsafe
