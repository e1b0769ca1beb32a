#include "model/description.h"

#include <utility>

#include "base/invariant.h"

namespace kvsafe {

Weight Weight::matrix(std::string tensor, uint64_t rows, uint64_t columns) {
  return {std::move(tensor), rows, columns, Storage::kMatrix, 0, rows};
}

Weight Weight::transposed(std::string tensor, uint64_t rows, uint64_t columns) {
  return {std::move(tensor), rows, columns, Storage::kTransposed, 0, rows};
}

Weight Weight::vector(std::string tensor, uint64_t size) {
  return {std::move(tensor), 1, size, Storage::kVector, 0, size};
}

Weight Weight::slice(uint64_t offset, uint64_t count) const {
  Weight part = *this;
  uint64_t& size = storage == Storage::kVector ? part.columns : part.rows;
  invariant(offset <= size && count <= size - offset, "a slice lies inside its weight");
  size = count;
  part.first += offset;
  return part;
}

std::vector<const Weight*> weights_of(const ModelDescription& model) {
  std::vector<const Weight*> weights;
  const auto add = [&](const Weight& weight, const std::optional<Weight>& companion) {
    weights.push_back(&weight);
    if (companion) weights.push_back(&*companion);
  };
  add(model.token_embedding, model.position_embedding);
  for (const Layer& layer : model.layers) {
    add(layer.attention_norm.scale, layer.attention_norm.bias);
    add(layer.query.weight, layer.query.bias);
    add(layer.key.weight, layer.key.bias);
    add(layer.value.weight, layer.value.bias);
    add(layer.attention_output.weight, layer.attention_output.bias);
    add(layer.mlp_norm.scale, layer.mlp_norm.bias);
    if (layer.gate) add(layer.gate->weight, layer.gate->bias);
    add(layer.up.weight, layer.up.bias);
    add(layer.down.weight, layer.down.bias);
    for (const std::optional<Norm>* norm : {&layer.query_norm, &layer.key_norm,
                                            &layer.attention_output_norm, &layer.mlp_output_norm}) {
      if (*norm) add((*norm)->scale, (*norm)->bias);
    }
  }
  add(model.final_norm.scale, model.final_norm.bias);
  if (model.output != model.token_embedding) weights.push_back(&model.output);
  return weights;
}

}  // namespace kvsafe
