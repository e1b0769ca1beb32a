#include "runner/cuda_step.h"

#include <algorithm>
#include <cmath>

#include "base/invariant.h"
#include "base/sized_struct.h"
#include "runner/built_in_runner.h"

namespace kvsafe {
namespace {

constexpr uint64_t kWarpsToFillAGpu = 8192;

uint32_t narrow(uint64_t value) { return static_cast<uint32_t>(value); }

// At worst every token is of a different sequence.
uint64_t max_tile_count(const ModelDescription& model, uint64_t max_step_tokens) {
  return max_step_tokens * divide_up(model.head_count / model.kv_head_count, cuda::kTileQueries);
}

}  // namespace

uint64_t CudaStep::max_task_count(const ModelDescription& model, uint64_t max_step_tokens) {
  const uint64_t tile_count = max_tile_count(model, max_step_tokens);
  return std::min(tile_count * divide_up(model.context_tokens, cuda::kSegmentPositions),
                  tile_count + kWarpsToFillAGpu / model.kv_head_count);
}

void CudaStep::plan(const RunnerStep& step, const ModelDescription& model,
                    const kvsafe_runner_setup& setup) {
  const auto clear = [](auto&... arrays) { (arrays.clear(), ...); };
  clear(rows, sequences, entries, claims, runs, tiles, tasks, scored_rows, draws, scored);
  for (size_t index = 0; index < step.sequence_count; ++index) {
    const kvsafe_sequence& sequence = element_at(step.sequences, step.sequence_stride, index);
    check_sequence(sequence, model, setup.context_tokens, setup.layout->page_tokens,
                   setup.max_step_tokens - rows.size());
    add(sequence, *step.internals[index], setup.layout->page_tokens);
  }
  verdicts.assign(sequences.size(), cuda::Verdict::kUnchecked);
  drawn.assign(draws.size(), {.peak = NAN});
  plan_attention(model.head_count / model.kv_head_count,
                 max_task_count(model, setup.max_step_tokens));
}

void CudaStep::add(const kvsafe_sequence& sequence, const SequenceInternals& internals,
                   uint64_t page_tokens) {
  const std::vector<OwnerRun>& owners = internals.owners;
  invariant(!owners.empty() && sequence.token_count > 0,
            "a sequence has tokens, and says whose pages it expects");
  const uint32_t index = narrow(sequences.size());
  const uint32_t first = narrow(sequence.first_position);
  const uint32_t page_count = narrow(divide_up(first + sequence.token_count, page_tokens));
  sequences.push_back(
      {narrow(rows.size()), first, narrow(sequence.token_count), narrow(entries.size())});
  claims.push_back({narrow(runs.size()), narrow(owners.size()), first, page_count});
  for (const auto& [owner, end] : owners) runs.push_back({static_cast<uint64_t>(owner), end});
  entries.insert(entries.end(), sequence.page_tables[0], sequence.page_tables[0] + page_count);
  for (uint32_t i = 0; i < sequence.token_count; ++i) {
    rows.push_back({sequence.tokens[i], first + i, index});
  }
  if (!internals.draw) return;
  scored_rows.push_back(narrow(rows.size() - 1));
  draws.push_back({internals.draw->fraction, internals.draw->temperature});
  scored.push_back(&sequence);
}

// A tile's segments get a task each, for as long as there is room. It changes no bit.
void CudaStep::plan_attention(uint32_t group_size, uint64_t spare_task_count) {
  for (uint32_t index = 0; index < sequences.size(); ++index) {
    const uint32_t query_count = sequences[index].token_count * group_size;
    for (uint32_t first = 0; first < query_count; first += cuda::kTileQueries) {
      tiles.push_back({index, first});
    }
  }
  spare_task_count -= tiles.size();
  for (cuda::AttentionTile& tile : tiles) {
    const cuda::Sequence& sequence = sequences[tile.sequence];
    const uint32_t last_token = std::min((tile.first_query + cuda::kTileQueries - 1) / group_size,
                                         sequence.token_count - 1);
    const uint32_t segment_count =
        (sequence.first_position + last_token) / cuda::kSegmentPositions + 1;
    const uint32_t apart = narrow(std::min<uint64_t>(segment_count - 1, spare_task_count));
    spare_task_count -= apart;
    tile.first_task = narrow(tasks.size());
    tile.task_count = apart + 1;
    tasks.push_back({tile.sequence, tile.first_query, 0, segment_count - apart});
    for (uint32_t segment = segment_count - apart; segment < segment_count; ++segment) {
      tasks.push_back({tile.sequence, tile.first_query, segment, 1});
    }
  }
}

}  // namespace kvsafe
