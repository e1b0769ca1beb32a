#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "runner/runner.h"

namespace kvsafe {

class Pool;

// A step that a table has been given, known to it by the step's id.
struct PendingStep {
  RunnerStep step;
  Completion<> done;
};

// Drives a kvsafe_runner table, built in or the host's, from a thread of its own, so that a
// `submit` that blocks never delays a cancel or a heartbeat.
class HostedRunner final : public Runner {
 public:
  explicit HostedRunner(const kvsafe_runner& table) : table_(table) {}
  // Waits for the kernels to stop. Only then are the last step's pins dropped.
  ~HostedRunner() override;

  // From now on the destructor calls `release`. A host keeps its table if its node fails to start.
  void take_ownership() { owned_ = true; }

  // Attaches the table and starts the thread. `setup` and `pool` outlive this runner.
  Status start(const kvsafe_runner_setup& setup, Pool* pool = nullptr);

  void submit(const RunnerStep& step, Completion<> done) override;

  std::thread::id thread_id() const { return thread_.get_id(); }

 private:
  void run();

  kvsafe_runner table_;
  Pool* pool_ = nullptr;
  bool owned_ = false;
  std::thread thread_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<PendingStep> next_;
  bool stopping_ = false;
  kvsafe_step_id last_submitted_{};
};

}  // namespace kvsafe
