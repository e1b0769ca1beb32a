#include "runner/cuda_runner.h"

#include <optional>

#include "runner/cuda_forward.h"

namespace kvsafe {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const gpu::DeviceMemory& memory) : memory_(memory), gpu_(memory.gpu()) {}

  // Tensor cores round differently from one generation to the next.
  std::string arithmetic(Dtype activation_dtype) const override {
    const cuda::Properties& properties = gpu_->device().properties();
    return fmt::format("cuda/sm_{}{}/{}/{}", properties.major, properties.minor,
                       name_of(activation_dtype), cuda::kArithmeticVersion);
  }

  Status load(const Checkpoint& checkpoint, const ModelDescription& model,
              const RunnerOptions& options, const Function<void(uint64_t)>& progress) override {
    rounds_inputs_ = options.activation_dtype == Dtype::kBf16;
    KVSAFE_ASSIGN(stream_, gpu_->create_stream());
    KVSAFE_ASSIGN(weights_, CudaWeights::load(checkpoint, model, *gpu_, stream_.get(), progress));
    return {};
  }

  Status attach(const ModelDescription& model, const kvsafe_runner_setup& setup) override {
    return forward_
        .emplace(model, weights_, *gpu_, stream_.get(), memory_.guard_of(0), setup, rounds_inputs_)
        .allocate();
  }

  Status run(const RunnerStep& step) override { return forward_->run(step); }

 private:
  const gpu::DeviceMemory& memory_;
  const std::shared_ptr<gpu::Gpu> gpu_;
  bool rounds_inputs_ = false;
  std::shared_ptr<void> stream_;
  CudaWeights weights_;
  std::optional<CudaForward> forward_;
};

}  // namespace

Status check_cuda_can_run(const ModelDescription& model, const RunnerOptions& options) {
  if (options.kv_dtype != Dtype::kF16 && options.kv_dtype != Dtype::kBf16) {
    return fail(Code::kUnsupported, "a GPU cannot keep KV as {}; use f16 or bf16",
                name_of(options.kv_dtype));
  }
  if (model.head_size > cuda::kMaxHeadSize) {
    return fail(Code::kUnsupported, "the model's heads have {} elements; on a GPU the limit is {}",
                model.head_size, cuda::kMaxHeadSize);
  }
  return {};
}

RunnerSizes size_cuda_runner(const CheckpointOutline& outline, uint64_t max_step_tokens) {
  const ModelDescription& model = outline.description;
  return {.weight_bytes = CudaWeights::size_bytes(model, outline.weight_dtype),
          .scratch_bytes = CudaForward::size_bytes(model, max_step_tokens)};
}

Result<kvsafe_runner> load_cuda_runner(const Checkpoint& checkpoint, const RunnerOptions& options,
                                       const gpu::DeviceMemory& memory) {
  const ModelDescription& model = checkpoint.description();
  KVSAFE_TRY(check_cuda_can_run(model, options));
  return load_built_in_runner(checkpoint, options, KvShape(model, options, cuda::kHeadAlignment),
                              std::make_unique<CudaBackend>(memory));
}

}  // namespace kvsafe
