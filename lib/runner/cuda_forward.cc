#include "runner/cuda_forward.h"

#include <algorithm>

#include "base/sized_struct.h"

namespace kvsafe {
namespace {

constexpr uint64_t kLogitRowsAtOnce = 64;

}  // namespace

uint64_t CudaForward::Activations::place(const ModelDescription& model, uint64_t max_step_tokens,
                                         std::byte* memory) {
  uint64_t size_bytes = 0;
  const auto take = [&](uint64_t row_count, uint64_t columns) {
    const cuda::Rows rows{memory ? reinterpret_cast<float*>(memory + size_bytes) : nullptr,
                          static_cast<uint32_t>(columns)};
    size_bytes += row_count * cuda::padded(columns) * sizeof(float);
    return rows;
  };
  const uint64_t head_size = model.head_size;
  residual = take(max_step_tokens, model.hidden_size);
  normalised = take(max_step_tokens, model.hidden_size);
  queries = take(max_step_tokens, model.head_count * head_size);
  keys = take(max_step_tokens, model.kv_head_count * head_size);
  values = take(max_step_tokens, model.kv_head_count * head_size);
  gate = take(max_step_tokens, model.mlp_size);
  mlp = take(max_step_tokens, model.mlp_size);
  turns = take(max_step_tokens, 2 * model.rope_frequencies.size());
  logits = take(kLogitRowsAtOnce, model.vocab_size);
  frequencies = take(1, model.rope_frequencies.size());
  partials = take(CudaStep::max_task_count(model, max_step_tokens) * model.kv_head_count,
                  uint64_t{cuda::kTileQueries} * cuda::partial_floats(model.head_size));
  return size_bytes;
}

uint64_t CudaForward::size_bytes(const ModelDescription& model, uint64_t max_step_tokens) {
  return Activations().place(model, max_step_tokens, nullptr);
}

CudaForward::CudaForward(const ModelDescription& model, const CudaWeights& weights, gpu::Gpu& gpu,
                         gpu::Stream stream, const cuda::Guard& tags,
                         const kvsafe_runner_setup& setup, bool rounds_inputs)
    : model_(model),
      weights_(weights),
      gpu_(gpu),
      stream_(stream),
      tags_(tags),
      setup_(setup),
      rounds_inputs_(rounds_inputs),
      pinned_(std::make_shared<gpu::Scratch>(gpu.shared_from_this(), gpu::Place::kPinned)),
      on_device_(std::make_shared<gpu::Scratch>(gpu.shared_from_this(), gpu::Place::kDevice)) {}

Status CudaForward::allocate() {
  KVSAFE_ASSIGN(memory_, gpu_.allocate_zeroed(size_bytes(model_, setup_.max_step_tokens),
                                              "a step's activations", stream_));
  activations_.place(model_, setup_.max_step_tokens, memory_.get());
  KVSAFE_ASSIGN(logits_on_host_,
                pinned_->take(kLogitRowsAtOnce * cuda::padded(model_.vocab_size) * sizeof(float)));
  if (const std::span frequencies = model_.rope_frequencies; !frequencies.empty()) {
    std::ignore = gpu_.copy(activations_.frequencies.data, frequencies.data(),
                            frequencies.size_bytes(), stream_);
  }
  return gpu_.await(stream_);
}

// Nothing throws once the upload is on the stream.
Status CudaForward::run(const RunnerStep& step) {
  plan_.plan(step, model_, setup_);
  row_count_ = static_cast<uint32_t>(plan_.rows.size());
  KVSAFE_ASSIGN(const Uploaded uploaded, upload());
  launch(cuda::Embed{uploaded.rows, row_count_, weights_[model_.token_embedding],
                     weights_[model_.position_embedding], activations_.residual,
                     activations_.frequencies.data, activations_.turns});
  for (size_t index = 0; index < model_.layers.size(); ++index) run_layer(index, uploaded);

  score(uploaded);

  // The verdicts and the draws are the first things in the upload.
  std::byte* const results = uploaded.staged.bytes.data();
  const auto* const verdicts = reinterpret_cast<cuda::Verdict*>(results);
  const auto drawn_offset =
      reinterpret_cast<std::byte*>(uploaded.drawn) - uploaded.on_device.bytes.data();
  const auto* drawn = reinterpret_cast<cuda::Drawn*>(results + drawn_offset);
  std::ignore = gpu_.copy(results, uploaded.on_device.bytes.data(),
                          drawn_offset + std::span(plan_.drawn).size_bytes(), stream_);
  KVSAFE_TRY(gpu_.await(stream_));
  for (size_t index = 0; index < step.sequence_count; ++index) {
    if (verdicts[index] == cuda::Verdict::kFailed) step.verdicts[index] = KVSAFE_E_OWNERSHIP;
  }
  for (const kvsafe_sequence* sequence : plan_.scored) {
    const auto [token, logit, peak, total_weight] = *drawn++;
    step.internals[sequence - step.sequences]->drawn = {token, logit, peak, total_weight};
  }
  return {};
}

Result<CudaForward::Uploaded> CudaForward::upload() {
  Uploaded uploaded{};
  cuda::Attend& attend = uploaded.attention.attend;
  cuda::PagedKv& kv = attend.kv;
  kv.guard = tags_;
  const auto for_each_array = [&](auto visit) {
    visit(plan_.verdicts, kv.guard.verdicts);
    visit(plan_.drawn, uploaded.drawn);
    visit(plan_.draws, uploaded.draws);
    visit(plan_.claims, kv.guard.claims);
    visit(plan_.runs, kv.guard.runs);
    visit(plan_.sequences, kv.sequences);
    visit(plan_.entries, kv.entries);
    visit(plan_.tasks, attend.tasks);
    visit(plan_.tiles, uploaded.attention.tiles);
    visit(plan_.rows, uploaded.rows);
    visit(plan_.scored_rows, uploaded.scored_rows);
  };
  const auto room_for = [](const auto& array) {
    return round_up(std::span(array).size_bytes(), 16);
  };
  uint64_t size_bytes = 0;
  for_each_array([&](const auto& array, auto& /*pointer*/) { size_bytes += room_for(array); });
  KVSAFE_ASSIGN(uploaded.staged, pinned_->take(size_bytes));
  KVSAFE_ASSIGN(uploaded.on_device, on_device_->take(size_bytes));
  uint64_t offset = 0;
  for_each_array([&]<typename T>(const auto& array, T*& pointer) {
    std::ranges::copy(std::as_bytes(std::span(array)), uploaded.staged.bytes.data() + offset);
    pointer = reinterpret_cast<T*>(uploaded.on_device.bytes.data() + offset);
    offset += room_for(array);
  });
  std::ignore =
      gpu_.copy(uploaded.on_device.bytes.data(), uploaded.staged.bytes.data(), size_bytes, stream_);

  kv.element = cuda_element_of(static_cast<Dtype>(setup_.layout->planes->dtype));
  kv.head_count = model_.kv_head_count;
  kv.head_size = model_.head_size;
  attend.task_count = static_cast<uint32_t>(plan_.tasks.size());
  attend.group_size = model_.head_count / model_.kv_head_count;
  attend.queries = activations_.queries;
  attend.partials = activations_.partials.data;
  uploaded.attention.tile_count = static_cast<uint32_t>(plan_.tiles.size());
  return uploaded;
}

void CudaForward::run_layer(size_t index, const Uploaded& step) {
  const Layer& layer = model_.layers[index];
  const Activations& rows = activations_;
  const auto plane = [&](size_t which) {
    const kvsafe_layout& layout = *setup_.layout;
    return static_cast<uint16_t*>(element_at(layout.planes, layout.plane_stride, which).base);
  };
  cuda::Merge attention = step.attention;
  attention.attend.kv.keys = plane(2 * index);
  attention.attend.kv.values = plane(2 * index + 1);
  attention.attend.window = layer.window_tokens.value_or(UINT32_MAX);
  attention.attend.scale = layer.attention_scale;

  normalise(layer.attention_norm);
  multiply(layer.query, rows.normalised, rows.queries);
  multiply(layer.key, rows.normalised, rows.keys);
  multiply(layer.value, rows.normalised, rows.values);
  launch(cuda::Heads{attention.attend.kv, step.rows, row_count_, rows.queries, rows.keys,
                     rows.values, norm_of(layer.query_norm ? &*layer.query_norm : nullptr),
                     norm_of(layer.key_norm ? &*layer.key_norm : nullptr), rows.turns,
                     model_.rope_pairs == RopePairs::kNeighbours});
  // From here on, nothing but logits depends on the last layer.
  if (index + 1 == model_.layers.size() && plan_.scored.empty()) return;
  launch(attention.attend);
  launch(attention);
  add_to_residual(layer.attention_output, rows.queries, layer.attention_output_norm);

  normalise(layer.mlp_norm);
  if (layer.gate) multiply(*layer.gate, rows.normalised, rows.gate);
  multiply(layer.up, rows.normalised, rows.mlp);
  launch(cuda::Activate{rows.mlp, layer.gate ? rows.gate : cuda::Rows{}, row_count_,
                        model_.activation == Activation::kGeluTanh});
  add_to_residual(layer.down, rows.mlp, layer.mlp_output_norm);
}

// Logits leave the device only for a sequence that has somewhere to put them.
void CudaForward::score(const Uploaded& step) {
  const Activations& rows = activations_;
  const cuda::Rows on_host{reinterpret_cast<float*>(logits_on_host_.bytes.data()),
                           model_.vocab_size};
  for (size_t first = 0; first < plan_.scored.size(); first += kLogitRowsAtOnce) {
    const auto count =
        static_cast<uint32_t>(std::min(kLogitRowsAtOnce, plan_.scored.size() - first));
    launch(cuda::Normalise{norm_of(&model_.final_norm), rows.residual, step.scored_rows + first,
                           rows.normalised, count, false});
    launch(cuda::Multiply{
        weights_[model_.output], {}, rows.normalised, rows.logits, count, false, rounds_inputs_});
    launch(cuda::Sample{rows.logits, count, step.draws + first, step.drawn + first});

    const std::span scored = std::span(plan_.scored).subspan(first, count);
    if (std::ranges::count(scored, nullptr, &kvsafe_sequence::logits) == count) continue;
    std::ignore = gpu_.copy(on_host.data, rows.logits.data,
                            (on_host[count] - on_host.data) * sizeof(float), stream_);
    if (!gpu_.await(stream_)) return;
    for (size_t i = 0; i < count; ++i) {
      if (scored[i]->logits) std::copy_n(on_host[i], model_.vocab_size, scored[i]->logits);
    }
  }
}

cuda::Norm CudaForward::norm_of(const Norm* norm) const {
  if (!norm) return {};
  return {weights_[norm->scale], weights_[norm->bias], model_.norm_epsilon,
          model_.norm_kind == NormKind::kLayer};
}

void CudaForward::normalise(const Norm& norm) {
  launch(cuda::Normalise{norm_of(&norm), activations_.residual, nullptr, activations_.normalised,
                         row_count_, false});
}

void CudaForward::multiply(const Linear& linear, cuda::Rows in, cuda::Rows out, bool adds) {
  launch(cuda::Multiply{weights_[linear.weight], weights_[linear.bias], in, out, row_count_, adds,
                        rounds_inputs_});
}

void CudaForward::add_to_residual(const Linear& linear, cuda::Rows in,
                                  const std::optional<Norm>& norm) {
  if (!norm) return multiply(linear, in, activations_.residual, true);
  // The layer's input has been used, so its buffer is free.
  multiply(linear, in, activations_.normalised);
  launch(cuda::Normalise{norm_of(&*norm), activations_.normalised, nullptr, activations_.residual,
                         row_count_, true});
}

}  // namespace kvsafe
