#include "runner/cpu_forward.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/sized_struct.h"
#include "base/types.h"
#include "runner/built_in_runner.h"

namespace kvsafe {
namespace {

// Fewer rows than this are not worth handing to another thread.
constexpr size_t kRowsPerTask = 8;

}  // namespace

CpuForward::CpuForward(const ModelDescription& model, const CpuWeights& weights, ThreadPool& pool,
                       CpuScratch scratch, const kvsafe_runner_setup& setup)
    : model_(model),
      weights_(weights),
      pool_(pool),
      scratch_(std::move(scratch)),
      context_tokens_(setup.context_tokens),
      max_step_tokens_(setup.max_step_tokens),
      plan_(model, max_step_tokens_, pool.worker_count()) {
  const kvsafe_layout& layout = *setup.layout;
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    const kvsafe_plane& keys = element_at(layout.planes, layout.plane_stride, 2 * layer);
    const kvsafe_plane& values = element_at(layout.planes, layout.plane_stride, 2 * layer + 1);
    layer_kv_.push_back({.element = element_of(static_cast<Dtype>(keys.dtype)),
                         .keys = static_cast<std::byte*>(keys.base),
                         .values = static_cast<std::byte*>(values.base),
                         .page_tokens = layout.page_tokens,
                         .head_count = model.kv_head_count,
                         .head_size = model.head_size});
  }
  rows_.reserve(max_step_tokens_);
}

void CpuForward::run(const kvsafe_step& step) {
  stack_rows(step);
  plan_attention();
  embed();
  for (size_t index = 0; index < weights_.layers.size(); ++index) {
    const CpuLayer& layer = weights_.layers[index];
    normalise(layer.attention_norm);
    const Projection query = {layer.query, scratch_.queries};
    const Projection key = {layer.key, scratch_.keys};
    const Projection value = {layer.value, scratch_.values};
    if (index + 1 < weights_.layers.size()) {
      project(scratch_.normalised, {query, key, value});
      store_kv(index);
    } else {
      project(scratch_.normalised, {key, value});
      store_kv(index);
      // From here on, nothing but logits depends on a row.
      keep_rows_with_logits();
      plan_attention();
      project(scratch_.normalised, {query});
    }
    attend(index);
    add_to_residual(layer.attention_output, scratch_.queries, layer.attention_output_norm);
    normalise(layer.mlp_norm);
    feed_forward(layer);
  }
  normalise(weights_.final_norm);
  write_logits();
}

void CpuForward::stack_rows(const kvsafe_step& step) {
  rows_.clear();
  for (size_t index = 0; index < step.sequence_count; ++index) {
    const kvsafe_sequence& sequence = element_at(step.sequences, step.sequence_stride, index);
    check_sequence(sequence, model_, context_tokens_, layer_kv_.front().page_tokens,
                   max_step_tokens_ - rows_.size());
    for (uint64_t i = 0; i < sequence.token_count; ++i) {
      rows_.push_back({&sequence, sequence.first_position + i});
    }
  }
}

void CpuForward::keep_rows_with_logits() {
  size_t kept = 0;
  for (size_t row = 0; row < rows_.size(); ++row) {
    const auto [sequence, position] = rows_[row];
    if (!sequence->logits || position + 1 != sequence->first_position + sequence->token_count) {
      continue;
    }
    if (kept != row) {
      rows_[kept] = rows_[row];
      for (const cpu::Rows live :
           {scratch_.residual, scratch_.normalised, scratch_.cosines, scratch_.sines}) {
        std::copy_n(live[row], live.stride, live[kept]);
      }
    }
    ++kept;
  }
  rows_.resize(kept);
}

void CpuForward::plan_attention() {
  plan_.clear();
  for (size_t first = 0, row = 1; row <= rows_.size(); ++row) {
    if (row < rows_.size() && rows_[row].sequence == rows_[first].sequence) continue;
    plan_.add({first, row - first}, rows_[first].position);
    first = row;
  }
  plan_.finish();
}

template <typename Body>
void CpuForward::for_each_row(const Body& body) {
  const size_t task_count = divide_up(rows_.size(), kRowsPerTask);
  pool_.for_each(task_count, [&](size_t task, size_t /*worker*/) {
    const cpu::Range rows = cpu::Range{0, rows_.size()}.part(task, task_count);
    for (size_t row = rows.first; row < rows.end(); ++row) body(row);
  });
}

template <typename Body>
void CpuForward::for_each_tile(size_t panel_count, const Body& body) {
  const CpuTiling tiling(rows_.size(), panel_count, kernels_.panel_width, pool_.worker_count());
  pool_.for_each(tiling.size(), [&](size_t task, size_t worker) { body(tiling[task], worker); });
}

cpu::Rows CpuForward::buffer_for(const CpuTile& tile, size_t worker) const {
  return {scratch_.tile[worker], tile.panels.count * kernels_.panel_width};
}

cpu::Rows CpuForward::inputs_for(const CpuLinear& linear, cpu::Rows in) {
  if (!linear.weight.in_pairs) return in;
  for_each_row([&](size_t row) {
    kernels_.round_to_pairs({in[row], linear.weight.input_count}, scratch_.pairs[row]);
  });
  return scratch_.pairs;
}

void CpuForward::multiply(const CpuLinear& linear, cpu::Rows in, const CpuTile& tile, cpu::Rows out,
                          cpu::Output output) const {
  kernels_.multiply(linear.weight, tile.panels, in.from(tile.rows.first), tile.rows.count, out,
                    output);
  if (linear.bias.empty()) return;
  const cpu::Range outputs = linear.weight.outputs_of(tile.panels);
  for (size_t i = 0; i < tile.rows.count; ++i) {
    kernels_.add({out[i], outputs.count}, &linear.bias[outputs.first]);
  }
}

void CpuForward::project(cpu::Rows in, std::initializer_list<Projection> projections,
                         cpu::Output output) {
  in = inputs_for(projections.begin()->linear, in);
  size_t panel_count = 0;
  for (const Projection& each : projections) panel_count += each.linear.weight.panel_count();
  for_each_tile(panel_count, [&](const CpuTile& tile, size_t /*worker*/) {
    cpu::Range own;  // Each layer's panels follow those of the one before.
    for (const auto& [linear, out] : projections) {
      own = {own.end(), linear.weight.panel_count()};
      const size_t first = std::max(tile.panels.first, own.first);
      const size_t end = std::min(tile.panels.end(), own.end());
      if (first >= end) continue;
      const cpu::Range panels = {first - own.first, end - first};
      multiply(linear, in, {tile.rows, panels},
               out.from(tile.rows.first, panels.first * kernels_.panel_width), output);
    }
  });
}

void CpuForward::add_to_residual(const CpuLinear& linear, cpu::Rows in,
                                 const std::optional<CpuNorm>& norm) {
  if (!norm) return project(in, {{linear, scratch_.residual}}, cpu::Output::kAdd);
  // A norm needs whole rows. The layer's input has been used, so its buffer is free.
  const cpu::Rows out = scratch_.normalised;
  project(in, {{linear, out}});
  for_each_row([&](size_t row) {
    apply_norm(*norm, out[row], out[row]);
    kernels_.add({scratch_.residual[row], model_.hidden_size}, out[row]);
  });
}

void CpuForward::embed() {
  for_each_row([&](size_t row) {
    const auto [sequence, position] = rows_[row];
    float* residual = scratch_.residual[row];
    weights_.token_embedding.unpack(sequence->tokens[position - sequence->first_position],
                                    residual);
    if (weights_.position_embedding) {
      weights_.position_embedding->unpack(position, scratch_.normalised[row]);
      kernels_.add({residual, model_.hidden_size}, scratch_.normalised[row]);
    }
    for (size_t i = 0; i < model_.rope_frequencies.size(); ++i) {
      // In double precision, so that C libraries agree on the float that results.
      const double angle = static_cast<float>(position) * model_.rope_frequencies[i];
      scratch_.cosines[row][i] = static_cast<float>(std::cos(angle));
      scratch_.sines[row][i] = static_cast<float>(std::sin(angle));
    }
  });
}

void CpuForward::normalise(const CpuNorm& norm) {
  for_each_row(
      [&](size_t row) { apply_norm(norm, scratch_.residual[row], scratch_.normalised[row]); });
}

void CpuForward::store_kv(size_t layer) {
  for_each_row([&](size_t row) {
    prepare_heads(row, {scratch_.keys[row], size_t{model_.kv_head_count} * model_.head_size},
                  weights_.layers[layer].key_norm);
    kernels_.store_kv(kv_of(layer, rows_[row]), rows_[row].position, scratch_.keys[row],
                      scratch_.values[row]);
  });
}

void CpuForward::attend(size_t layer) {
  if (plan_.parts_per_block() > 1) return attend_in_segments(layer);
  pool_.for_each(plan_.blocks().size(), [&](size_t task, size_t worker) {
    const CpuAttentionPlan::Block& block = plan_.blocks()[task];
    prepare_queries(layer, block.rows, block.kv_heads);
    kernels_.attend(kv_of(layer, rows_[block.rows.first]), queries_of(layer, block),
                    scratch_.attention[worker]);
  });
}

void CpuForward::attend_in_segments(size_t layer) {
  const auto blocks = plan_.blocks();
  const size_t part_count = plan_.parts_per_block();
  const auto partials_of = [&](const CpuAttentionPlan::Block& block) {
    return scratch_.partials[0] +
           kernels_.attend_partial_floats(model_.head_size, block.first_partial);
  };
  for_each_row([&](size_t row) { prepare_queries(layer, {row, 1}, {0, model_.kv_head_count}); });
  pool_.for_each(blocks.size() * part_count, [&](size_t task, size_t worker) {
    const CpuAttentionPlan::Block& block = blocks[task / part_count];
    const cpu::QueryBlock queries = queries_of(layer, block);
    const cpu::Range segments = queries.segments().part(task % part_count, part_count);
    if (segments.count == 0) return;
    kernels_.attend_segments(kv_of(layer, rows_[block.rows.first]), queries, segments,
                             partials_of(block), scratch_.attention[worker]);
  });
  pool_.for_each(blocks.size(), [&](size_t task, size_t worker) {
    kernels_.merge_segments(model_.head_size, queries_of(layer, blocks[task]),
                            partials_of(blocks[task]), scratch_.attention[worker]);
  });
}

void CpuForward::feed_forward(const CpuLayer& layer) {
  const auto activate = model_.activation == Activation::kSilu ? kernels_.silu : kernels_.gelu;
  const cpu::Rows in = inputs_for(layer.up, scratch_.normalised);
  for_each_tile(layer.up.weight.panel_count(), [&](const CpuTile& tile, size_t worker) {
    const cpu::Range outputs = layer.up.weight.outputs_of(tile.panels);
    const cpu::Rows mlp = scratch_.mlp.from(tile.rows.first, outputs.first);
    const cpu::Rows gate = layer.gate ? buffer_for(tile, worker) : mlp;
    if (layer.gate) multiply(*layer.gate, in, tile, gate);
    multiply(layer.up, in, tile, mlp);
    for (size_t i = 0; i < tile.rows.count; ++i) {
      activate({gate[i], outputs.count});
      if (layer.gate) kernels_.scale({mlp[i], outputs.count}, gate[i]);
    }
  });
  add_to_residual(layer.down, scratch_.mlp, layer.mlp_output_norm);
}

void CpuForward::write_logits() {
  const cpu::PackedMatrix& weight = weights_.output.weight;
  const cpu::Rows in = inputs_for(weights_.output, scratch_.normalised);
  for_each_tile(weight.panel_count(), [&](const CpuTile& tile, size_t worker) {
    const cpu::Range outputs = weight.outputs_of(tile.panels);
    const cpu::Rows logits = buffer_for(tile, worker);
    multiply(weights_.output, in, tile, logits);
    for (size_t i = 0; i < tile.rows.count; ++i) {
      std::copy_n(logits[i], outputs.count,
                  rows_[tile.rows.first + i].sequence->logits + outputs.first);
    }
  });
}

void CpuForward::apply_norm(const CpuNorm& norm, const float* in, float* out) const {
  const auto kernel = model_.norm_kind == NormKind::kRms ? kernels_.rms_norm : kernels_.layer_norm;
  kernel({in, norm.scale.size()}, norm.scale.data(), model_.norm_epsilon, out);
  if (!norm.bias.empty()) kernels_.add({out, norm.bias.size()}, norm.bias.data());
}

void CpuForward::prepare_heads(size_t row, std::span<float> heads,
                               const std::optional<CpuNorm>& norm) const {
  const auto rotate =
      model_.rope_pairs == RopePairs::kHalves ? kernels_.rotate_halves : kernels_.rotate_neighbours;
  for (size_t start = 0; start < heads.size(); start += model_.head_size) {
    float* head = &heads[start];
    if (norm) apply_norm(*norm, head, head);
    rotate({head, 2 * model_.rope_frequencies.size()}, scratch_.cosines[row], scratch_.sines[row]);
  }
}

void CpuForward::prepare_queries(size_t layer, cpu::Range rows, cpu::Range kv_heads) const {
  const size_t group_floats = size_t{model_.head_count} / model_.kv_head_count * model_.head_size;
  for (size_t row = rows.first; row < rows.end(); ++row) {
    prepare_heads(
        row, {scratch_.queries[row] + kv_heads.first * group_floats, kv_heads.count * group_floats},
        weights_.layers[layer].query_norm);
  }
}

cpu::QueryBlock CpuForward::queries_of(size_t layer, const CpuAttentionPlan::Block& block) const {
  const std::optional<uint32_t> window = model_.layers[layer].window_tokens;
  return {.kv_heads = block.kv_heads,
          .group_size = model_.head_count / model_.kv_head_count,
          .positions = {rows_[block.rows.first].position, block.rows.count},
          .scale = model_.layers[layer].attention_scale,
          .rows = scratch_.queries.from(block.rows.first),
          .window = window ? *window : cpu::QueryBlock::kNoWindow};
}

cpu::PagedKv CpuForward::kv_of(size_t layer, const Row& row) const {
  cpu::PagedKv kv = layer_kv_[layer];
  kv.pages = row.sequence->page_tables[0];
  return kv;
}

}  // namespace kvsafe
