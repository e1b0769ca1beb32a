#pragma once

#include <vector>

#include "kernels/cuda/kernels.h"
#include "model/description.h"
#include "runner/runner.h"

namespace kvsafe {

// A step, as the arrays that the CUDA kernels read.
struct CudaStep {
  // The most attention tasks of a step.
  static uint64_t max_task_count(const ModelDescription& model, uint64_t max_step_tokens);

  void plan(const RunnerStep& step, const ModelDescription& model,
            const kvsafe_runner_setup& setup);

  std::vector<cuda::Row> rows;
  std::vector<cuda::Sequence> sequences;
  std::vector<uint32_t> entries;
  std::vector<cuda::Claim> claims;
  std::vector<cuda::OwnerRun> runs;
  std::vector<cuda::Verdict> verdicts;
  std::vector<cuda::AttentionTile> tiles;
  std::vector<cuda::AttentionTask> tasks;

  // For each sequence whose last token is scored.
  std::vector<uint32_t> scored_rows;
  std::vector<cuda::Draw> draws;
  std::vector<cuda::Drawn> drawn;
  std::vector<const kvsafe_sequence*> scored;

 private:
  void add(const kvsafe_sequence& sequence, const SequenceInternals& internals,
           uint64_t page_tokens);
  void plan_attention(uint32_t group_size, uint64_t spare_task_count);
};

}  // namespace kvsafe
