#include "runner/cpu_scratch.h"

#include <algorithm>

#include "base/types.h"
#include "kernels/cpu/kernels.h"
#include "runner/cpu_tiling.h"

namespace kvsafe {
namespace {

// Enough queries to repay widening a tile of keys and values for them.
constexpr uint64_t kBlockQueries = 32 * cpu::kTileRows;

// An odd number of cache lines, so that neighbouring rows do not compete for one cache set.
uint64_t stride_for(uint64_t width) {
  constexpr uint64_t kLineFloats = 16;
  return (divide_up(width, kLineFloats) | 1) * kLineFloats;
}

}  // namespace

Result<CpuScratch> CpuScratch::allocate(const ModelDescription& model, uint64_t max_step_tokens,
                                        size_t worker_count) {
  CpuScratch scratch;
  const uint64_t group_size = model.head_count / model.kv_head_count;
  const uint64_t kv_size = uint64_t{model.kv_head_count} * model.head_size;
  scratch.block_positions = std::max<uint64_t>(1, kBlockQueries / group_size);
  const uint64_t attention_floats = cpu::best_kernels().attend_scratch_floats(
      model.head_size, scratch.block_positions * group_size);

  const struct {
    cpu::Rows& rows;
    uint64_t count;
    uint64_t width;
  } buffers[] = {
      {scratch.residual, max_step_tokens, model.hidden_size},
      {scratch.normalised, max_step_tokens, model.hidden_size},
      {scratch.queries, max_step_tokens, kv_size * group_size},
      {scratch.keys, max_step_tokens, kv_size},
      {scratch.values, max_step_tokens, kv_size},
      {scratch.mlp, max_step_tokens, model.mlp_size},
      {scratch.cosines, max_step_tokens, model.rope_frequencies.size()},
      {scratch.sines, max_step_tokens, model.rope_frequencies.size()},
      {scratch.tile, worker_count, CpuTile::kMaxFloats},
      {scratch.attention, worker_count, attention_floats},
  };

  uint64_t float_count = 0;
  for (const auto& buffer : buffers) float_count += buffer.count * stride_for(buffer.width);
  KVSAFE_ASSIGN(scratch.memory, Mapping::allocate(float_count * sizeof(float),
                                                  "a step's activations; lower chunk_tokens"));
  auto* free = reinterpret_cast<float*>(scratch.memory.data());
  for (const auto& buffer : buffers) {
    buffer.rows = {free, stride_for(buffer.width)};
    free = buffer.rows[buffer.count];
  }
  return scratch;
}

}  // namespace kvsafe
