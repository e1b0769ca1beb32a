#pragma once

#include "gpu/device_memory.h"
#include "model/config.h"
#include "runner/built_in_runner.h"

namespace kvsafe {

// Fails, and names the limit, if the CUDA kernels cannot run this model so.
Status check_cuda_can_run(const ModelDescription& model, const RunnerOptions& options);

// Of device memory.
RunnerSizes size_cuda_runner(const CheckpointOutline& outline, uint64_t max_step_tokens);

// Loads a checkpoint's weights onto the GPU that `memory` is on. That is its pool's memory, and
// must live from when the runner is attached until its last step.
Result<kvsafe_runner> load_cuda_runner(const Checkpoint& checkpoint, const RunnerOptions& options,
                                       const gpu::DeviceMemory& memory);

}  // namespace kvsafe
