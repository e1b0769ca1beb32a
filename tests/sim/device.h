#pragma once

#include <memory>

#include "runner/runner.h"
#include "tests/sim/blueprint.h"
#include "tests/sim/page_checker.h"
#include "tests/support/test_pool.h"

namespace kvsafe::sim {

// A process's accelerator: the toy model's kernels, and the copies in and out of its pool. Each
// piece of work touches its pages at the last moment, and they land in any order.
class Device final : public Runner {
 public:
  Device(Run& run, SimLoop& loop, const NodeBlueprint& node, const toy::Flaws& flaws);

  void submit(const RunnerStep& step, Completion<> done) override;

  // Told how long each step will take, as it starts.
  Function<void(Duration)> on_step;

  const TestPool& pool() const { return pool_; }
  const PageChecker& checker() const { return checker_; }

 private:
  class Copies;

  Duration delay(Duration usual, Fault lateness);
  Status run_step(const kvsafe_step& step);
  void misdirect(const kvsafe_sequence& sequence);

  Run& run_;
  SimLoop& loop_;
  const toy::Flaws flaws_;
  TestPool pool_;
  PageChecker checker_;
};

}  // namespace kvsafe::sim
