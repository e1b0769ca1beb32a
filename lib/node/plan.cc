#include "node/plan.h"

#include <algorithm>
#include <numeric>

#include "base/float_mode.h"
#include "decode/sampler.h"
#include "model/config.h"
#include "model/latent_cache.h"
#include "runner/cpu_runner.h"
#include "runner/cuda_runner.h"

namespace kvsafe {
namespace {

// The pool's part of a plan. No sum here overflows: the limits on a model's sizes keep its weights
// under 2^63 bytes, and those on a layout keep its pool under 2^61.
Result<kvsafe_plan> plan_pool(const kvsafe_layout& shape, uint64_t model_context_tokens,
                              uint64_t context_tokens, uint64_t concurrency) {
  const uint64_t pool_tokens = concurrency * round_up(context_tokens, shape.page_tokens);
  KVSAFE_ASSIGN(const Layout layout, Layout::parse(&shape, pool_tokens));
  const uint64_t pool_bytes = Pool::size_bytes(layout);
  return kvsafe_plan{.struct_size = sizeof(kvsafe_plan),
                     .context_tokens = context_tokens,
                     .concurrency = concurrency,
                     .pool_tokens = pool_tokens,
                     .model_context_tokens = model_context_tokens,
                     .token_bytes = layout.bytes_in(layout.all_planes({0, 1})),
                     .pool_bytes = pool_bytes,
                     .total_bytes = pool_bytes};
}

// At worst the pool is full of requests of one page, and each wants logits from the same step.
uint64_t sampling_bytes(const NodeSettings& settings, uint64_t vocab_size, uint64_t page_count) {
  if (settings.role == Role::kPrefill || settings.gpu) return 0;
  return std::min(settings.serving.max_running, page_count) * vocab_size * sizeof(float) +
         Sampler::Scratch::size_bytes(vocab_size);
}

struct Planner {
  uint64_t model_context_tokens;
  Function<Result<kvsafe_plan>(uint64_t context_tokens, uint64_t concurrency)> plan;
};

Result<Planner> planner_with_runner(const NodeSettings& settings, const RunnerOptions& options,
                                    const Json& config) {
  KVSAFE_ASSIGN(const auto outline, CheckpointOutline::read(config));
  const ModelDescription& model = outline.description;
  if (options.kv_dtype == Dtype::kF8E4M3) {
    return fail(Code::kUnsupported, "the built-in runner keeps no KV in FP8; choose f16 or bf16");
  }
  if (settings.gpu) KVSAFE_TRY(check_cuda_can_run(model, options));
  const uint64_t step_tokens = settings.serving.max_step_tokens();
  const RunnerSizes runner = settings.gpu ? size_cuda_runner(outline, step_tokens)
                                          : size_cpu_runner(outline, options, step_tokens);
  auto plan = [&settings, runner, longest = model.context_tokens, vocab_size = model.vocab_size,
               kv = KvShape(model, options, settings.gpu ? cuda::kHeadAlignment : 1)](
                  uint64_t context_tokens, uint64_t concurrency) -> Result<kvsafe_plan> {
    const kvsafe_layout shape = kv.layout();
    KVSAFE_ASSIGN(kvsafe_plan made, plan_pool(shape, longest, context_tokens, concurrency));
    made.weight_bytes = runner.weight_bytes;
    made.working_bytes = runner.scratch_bytes +
                         sampling_bytes(settings, vocab_size, made.pool_tokens / shape.page_tokens);
    made.total_bytes += made.weight_bytes + made.working_bytes;
    return made;
  };
  return Planner{model.context_tokens, std::move(plan)};
}

Planner planner_of_pool_alone(const LatentCache& cache, const RunnerOptions& options) {
  return {cache.context_tokens, [cache, &options](uint64_t context_tokens, uint64_t concurrency) {
            const std::vector<kvsafe_plane> planes = cache.planes(options.kv_dtype);
            return plan_pool({sizeof(kvsafe_layout), planes.data(), planes.size(),
                              sizeof(kvsafe_plane), 0, options.page_tokens},
                             cache.context_tokens, context_tokens, concurrency);
          }};
}

// The plan for the greatest value from 1 to `most` that fits. Plans grow with their value.
template <typename PlanFor>
Result<kvsafe_plan> largest_within(uint64_t memory_bytes, uint64_t most, const PlanFor& plan_for) {
  KVSAFE_ASSIGN(const kvsafe_plan least, plan_for(1));
  if (least.total_bytes > memory_bytes) {
    return fail(Code::kPoolTooSmall,
                "a context of {} and a concurrency of {} need {} bytes, {} of them for the "
                "weights, but the memory is {} bytes",
                least.context_tokens, least.concurrency, least.total_bytes, least.weight_bytes,
                memory_bytes);
  }
  uint64_t fits = 1;
  for (uint64_t too_many = most + 1; too_many - fits > 1;) {
    const uint64_t middle = std::midpoint(fits, too_many);
    const Result<kvsafe_plan> plan = plan_for(middle);  // Fails if no pool can be that large.
    (plan && plan->total_bytes <= memory_bytes ? fits : too_many) = middle;
  }
  return plan_for(fits);
}

}  // namespace

Result<kvsafe_plan> plan_node(const NodeSettings& settings, std::optional<uint64_t> concurrency,
                              std::optional<uint64_t> memory_bytes) {
  const ServingSettings& serving = settings.serving;
  const uint64_t most_running = std::min(serving.max_running, serving.max_requests);
  if (concurrency > most_running) {
    return fail(Code::kInvalidArgument, "a concurrency of {} exceeds {} of {}; raise that",
                *concurrency, most_running == serving.max_running ? "max_running" : "max_requests",
                most_running);
  }

  const DefaultFloatMode exact;  // Describing a model computes RoPE's frequencies.
  const auto& built_in = std::get<BuiltInRunner>(settings.runner);
  KVSAFE_ASSIGN(const Json config, read_config_json(built_in.model_path));
  KVSAFE_ASSIGN(const auto latent, LatentCache::read(config));
  KVSAFE_ASSIGN(const Planner planner,
                latent ? planner_of_pool_alone(*latent, built_in.options)
                       : planner_with_runner(settings, built_in.options, config));
  KVSAFE_ASSIGN(const Limits limits, limits_of(settings, planner.model_context_tokens));
  const uint64_t context_tokens = limits.max_positions();
  if (!memory_bytes) return planner.plan(context_tokens, concurrency.value_or(1));
  if (concurrency) {
    return largest_within(*memory_bytes, context_tokens,
                          [&](uint64_t tokens) { return planner.plan(tokens, *concurrency); });
  }
  return largest_within(*memory_bytes, most_running,
                        [&](uint64_t count) { return planner.plan(context_tokens, count); });
}

}  // namespace kvsafe
