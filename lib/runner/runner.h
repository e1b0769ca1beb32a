#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/function.h"
#include "base/result.h"
#include "kvsafe.h"
#include "pool/ledger.h"
#include "request/sample.h"

namespace kvsafe {

// What only the CUDA runner needs of a sequence.
struct SequenceInternals {
  std::vector<OwnerRun> owners;
  std::optional<Draw> draw;
  Drawn drawn;
};

// Every kvsafe_step that the library submits is one of these, which its own runners rely on.
struct RunnerStep : kvsafe_step {
  std::span<SequenceInternals* const> internals;  // One for each sequence.
};

// What a scheduler knows of the kernels: it submits a step, which completes later.
class Runner {
 public:
  virtual ~Runner() = default;

  // One step at a time. `done` owns all that `step` points to, its pins included, so the runner
  // keeps it until the kernels have stopped, even when it is itself being destroyed.
  virtual void submit(const RunnerStep& step, Completion<> done) = 0;
};

// Ends a step that a kvsafe_runner table was given, from any thread.
Status complete_step(kvsafe_step_id step, Status result);

// Gives `body`'s status, or the error that it throws, for a thread that has no handler above it.
template <typename Body>
Status guarded(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    return fail(current_exception_error());
  }
}

}  // namespace kvsafe
