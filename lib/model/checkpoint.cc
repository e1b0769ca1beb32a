#include "model/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <set>
#include <utility>

#include "base/hash.h"
#include "base/invariant.h"
#include "model/config.h"
#include "model/family.h"
#include "model/safetensors.h"

namespace kvsafe {
namespace {

// Small enough to be hashed while it is still in the cache.
constexpr uint64_t kDigestPieceBytes = 256 << 10;

// Either of a tied pair stands in for the other, if only one was stored.
void tie_to_stored(const TensorStore& tensors, ModelDescription& model) {
  if (!tensors.find(model.output.tensor)) model.output = model.token_embedding;
  if (!tensors.find(model.token_embedding.tensor)) model.token_embedding = model.output;
}

std::vector<uint64_t> stored_shape(const Weight& weight) {
  if (weight.storage == Weight::Storage::kVector) return {weight.extent};
  if (weight.storage == Weight::Storage::kTransposed) return {weight.columns, weight.extent};
  return {weight.extent, weight.columns};
}

Status check_weight(const std::string& folder, const Weight& weight, const Tensor* tensor) {
  if (!tensor) {
    return fail(Code::kCheckpoint, "{} lacks the tensor {}, which its config.json calls for",
                folder, weight.tensor);
  }
  if (!tensor->dtype) {
    return fail(Code::kUnsupported, "{}: {} has the type {}; use a checkpoint in F32, F16 or BF16",
                tensor->file->path(), weight.tensor, tensor->type_name);
  }
  if (const auto shape = stored_shape(weight); tensor->shape != shape) {
    return fail(Code::kCheckpoint, "{}: {} has the shape [{}], but config.json calls for [{}]",
                tensor->file->path(), weight.tensor, fmt::join(tensor->shape, ", "),
                fmt::join(shape, ", "));
  }
  return {};
}

// A layer's tensor that nothing reads means that the model is not the one that we would compute.
// So does a bias after the last layer. Others, such as another task's head, leave the logits alone.
Status check_tensors_are_used(const std::string& folder, const ModelDescription& model,
                              const TensorStore& tensors) {
  const std::string& example = model.layers.front().query.weight.tensor;
  const std::string layers = example.substr(0, example.find('.') + 1);
  std::set<std::string_view> used;
  for (const Weight* weight : weights_of(model)) used.insert(weight->tensor);
  for (const auto& [name, tensor] : tensors.all()) {
    // Older versions of transformers saved these constants with the weights.
    const bool is_constant = name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
                             name.ends_with(".rotary_emb.inv_freq");
    const bool matters = name.starts_with(layers) || name == "norm.bias" || name == "lm_head.bias";
    if (matters && !is_constant && !used.contains(name)) {
      return fail(Code::kCheckpoint,
                  "{} has the tensor {:.200}, which its config.json has no use for", folder, name);
    }
  }
  return {};
}

const Tensor& tensor_of(const TensorStore& tensors, const Weight& weight) {
  const Tensor* tensor = tensors.find(weight.tensor);
  invariant(tensor && tensor->dtype, "a weight is one of the description's");
  return *tensor;
}

// As in transformers, a tied pair that was stored twice stays apart only if the two differ.
Status tie_if_identical(const TensorStore& tensors, ModelDescription& model) {
  if (model.output == model.token_embedding) return {};
  KVSAFE_ASSIGN(const bool identical, are_identical(tensor_of(tensors, model.output),
                                                    tensor_of(tensors, model.token_embedding)));
  if (identical) model.output = model.token_embedding;
  return {};
}

// Each stored row is a column of the result. Sixteen or more at a time fill whole cache lines.
template <size_t kElementBytes>
Status read_transposed(const Tensor& tensor, const Weight& weight, uint64_t first_row,
                       uint64_t row_count, std::byte* out) {
  constexpr uint64_t kBandColumns = 64 / kElementBytes;
  const uint64_t column_bytes = row_count * kElementBytes;
  Bytes band(kBandColumns * column_bytes);
  for (uint64_t start = 0; start < weight.columns; start += kBandColumns) {
    const uint64_t width = std::min(kBandColumns, weight.columns - start);
    for (uint64_t i = 0; i < width; ++i) {
      const uint64_t element = (start + i) * weight.extent + weight.first + first_row;
      KVSAFE_TRY(tensor.file->read(tensor.offset + element * kElementBytes,
                                   std::span(band).subspan(i * column_bytes, column_bytes)));
    }
    for (uint64_t row = 0; row < row_count; ++row) {
      for (uint64_t i = 0; i < width; ++i) {
        std::memcpy(out + (row * weight.columns + start + i) * kElementBytes,
                    &band[i * column_bytes + row * kElementBytes], kElementBytes);
      }
    }
  }
  return {};
}

// The sizes that are not here show in the weights' shapes. A RoPE model's context is left out: it
// limits positions, but does not change their arithmetic. Optional norms show among the weights.
void hash_mathematics(const ModelDescription& model, Hasher& hasher) {
  hasher.add_field(model.family)
      .add_number(model.head_count)
      .add_number(model.kv_head_count)
      .add_number(static_cast<uint64_t>(model.norm_kind))
      .add_number(std::bit_cast<uint32_t>(model.norm_epsilon))
      .add_number(static_cast<uint64_t>(model.activation))
      .add_field(std::as_bytes(std::span(model.rope_frequencies)))
      .add_number(static_cast<uint64_t>(model.rope_pairs))
      .add_number(model.layers.size());
  for (const Layer& layer : model.layers) {
    hasher.add_number(std::bit_cast<uint32_t>(layer.attention_scale))
        .add_number(layer.window_tokens.value_or(0));
  }
}

}  // namespace

Checkpoint::Checkpoint(ModelDescription description, std::shared_ptr<const TensorStore> tensors)
    : description_(std::move(description)), tensors_(std::move(tensors)) {}

Result<Checkpoint> Checkpoint::open(const std::string& folder) {
  KVSAFE_TRY(check_folder(folder));
  KVSAFE_ASSIGN(ModelConfig config, read_config_json(folder).and_then(ModelConfig::read));
  KVSAFE_TRY(config.read_stop_tokens(folder));

  ModelDescription& model = config.model;
  KVSAFE_ASSIGN(TensorStore tensors, TensorStore::open(folder, config.family->tensor_prefix));
  if (config.tied) tie_to_stored(tensors, model);
  for (const Weight* weight : weights_of(model)) {
    KVSAFE_TRY(check_weight(folder, *weight, tensors.find(weight->tensor)));
  }
  KVSAFE_TRY(check_tensors_are_used(folder, model, tensors));
  if (config.tied) KVSAFE_TRY(tie_if_identical(tensors, model));
  return Checkpoint(std::move(model), std::make_shared<const TensorStore>(std::move(tensors)));
}

Dtype Checkpoint::dtype_of(const Weight& weight) const {
  return *tensor_of(*tensors_, weight).dtype;
}

uint64_t Checkpoint::size_bytes() const {
  uint64_t total = 0;
  for (const Weight* weight : weights_of(description_)) {
    total += weight->rows * weight->columns * size_of(dtype_of(*weight));
  }
  return total;
}

Status Checkpoint::read(const Weight& weight, uint64_t first_row, uint64_t row_count,
                        std::span<std::byte> out) const {
  const Tensor& tensor = tensor_of(*tensors_, weight);
  const uint64_t element_bytes = size_of(*tensor.dtype);
  invariant(first_row <= weight.rows && row_count <= weight.rows - first_row &&
                out.size() == row_count * weight.columns * element_bytes,
            "the rows are the weight's, and fill the buffer");

  if (weight.storage == Weight::Storage::kTransposed) {
    const auto transpose = element_bytes == 2 ? read_transposed<2> : read_transposed<4>;
    KVSAFE_TRY(transpose(tensor, weight, first_row, row_count, out.data()));
  } else {
    const uint64_t stride = weight.storage == Weight::Storage::kVector ? 1 : weight.columns;
    const uint64_t element = (weight.first + first_row) * stride;
    KVSAFE_TRY(tensor.file->read(tensor.offset + element * element_bytes, out));
  }
  return tensor.file->check_unchanged();
}

Result<std::string> Checkpoint::model_id(const Function<void(uint64_t)>& progress) const {
  Hasher hasher;
  hash_mathematics(description_, hasher);

  Bytes buffer(kDigestPieceBytes);
  std::set<const Tensor*> hashed;
  uint64_t done_bytes = 0;
  for (const Weight* weight : weights_of(description_)) {
    const Tensor& tensor = tensor_of(*tensors_, *weight);
    if (!hashed.insert(&tensor).second) continue;
    hasher.add_field(weight->tensor)
        .add_field(tensor.type_name)
        .add_field(std::as_bytes(std::span(tensor.shape)));
    for (uint64_t at = 0; at < tensor.size_bytes; at += buffer.size()) {
      const auto piece =
          std::span(buffer).first(std::min(kDigestPieceBytes, tensor.size_bytes - at));
      KVSAFE_TRY(tensor.file->read(tensor.offset + at, piece));
      hasher.add(piece);
      done_bytes += piece.size();
      if (progress) progress(done_bytes);
    }
    KVSAFE_TRY(tensor.file->check_unchanged());
  }
  return fmt::format("{}-{}", description_.family, hasher.finish().hex());
}

}  // namespace kvsafe
