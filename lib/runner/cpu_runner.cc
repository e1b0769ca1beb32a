#include "runner/cpu_runner.h"

#include <optional>

#include "base/thread_pool.h"
#include "kernels/cpu/kernels.h"
#include "runner/cpu_forward.h"
#include "runner/cpu_scratch.h"
#include "runner/cpu_weights.h"

namespace kvsafe {
namespace {

class CpuBackend final : public Backend {
 public:
  std::string arithmetic(Dtype activation_dtype) const override {
    return fmt::format("cpu/{}/{}/{}", cpu::best_kernels().name, name_of(activation_dtype),
                       cpu::kArithmeticVersion);
  }

  Status load(const Checkpoint& checkpoint, const ModelDescription& /*model*/,
              const RunnerOptions& options, const Function<void(uint64_t)>& progress) override {
    KVSAFE_ASSIGN(pool_, ThreadPool::create(options.threads));
    KVSAFE_ASSIGN(weights_,
                  CpuWeights::load(checkpoint, options.activation_dtype, *pool_, progress));
    return {};
  }

  Status attach(const ModelDescription& model, const kvsafe_runner_setup& setup) override {
    KVSAFE_ASSIGN(CpuScratch scratch,
                  CpuScratch::allocate(model, setup.max_step_tokens, pool_->worker_count()));
    forward_.emplace(model, weights_, *pool_, std::move(scratch), setup);
    return {};
  }

  Status run(const RunnerStep& step) override {
    forward_->run(step);
    return {};
  }

 private:
  std::unique_ptr<ThreadPool> pool_;
  CpuWeights weights_;
  std::optional<CpuForward> forward_;
};

}  // namespace

RunnerSizes size_cpu_runner(const CheckpointOutline& outline, const RunnerOptions& options,
                            uint64_t max_step_tokens) {
  const ModelDescription& model = outline.description;
  return {.weight_bytes = CpuWeights::size_bytes(model, outline.weight_dtype),
          .scratch_bytes = CpuScratch::size_bytes(model, max_step_tokens, options.threads)};
}

Result<kvsafe_runner> load_cpu_runner(const Checkpoint& checkpoint, const RunnerOptions& options) {
  return load_built_in_runner(checkpoint, options, KvShape(checkpoint.description(), options),
                              std::make_unique<CpuBackend>());
}

}  // namespace kvsafe
