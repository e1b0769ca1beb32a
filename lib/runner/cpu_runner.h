#pragma once

#include "model/config.h"
#include "runner/built_in_runner.h"

namespace kvsafe {

RunnerSizes size_cpu_runner(const CheckpointOutline& outline, const RunnerOptions& options,
                            uint64_t max_step_tokens);

// Loads a checkpoint's weights for the CPU kernels, which run on the thread that submits a step and
// on the runner's own.
Result<kvsafe_runner> load_cpu_runner(const Checkpoint& checkpoint, const RunnerOptions& options);

}  // namespace kvsafe
