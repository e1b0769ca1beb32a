#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/family.h"
#include "model/rope.h"

namespace kvsafe {

// How a relative of Llama differs from it.
struct LlamaVariant {
  // For the fields that a config leaves out.
  struct Defaults {
    int64_t vocab_size = 32000;
    int64_t context_tokens = 2048;
    int64_t mlp_size = 11008;
    int64_t layer_count = 32;
    std::optional<int64_t> kv_head_count;  // Otherwise one for each head.
    std::optional<int64_t> head_size;      // Otherwise the heads divide the hidden size.
    double norm_epsilon = 1e-6;
  } defaults;

  bool query_key_value_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  RopeKind rope;
};

// A family changes the result for whatever else it does differently.
Result<ModelDescription> describe_llama(const Json& config, const LlamaVariant& variant);

// The name of a layer's `part`, such as "mlp.up_proj".
std::string llama_part(size_t layer, std::string_view part);
Norm rms_norm(const std::string& name, uint64_t size);

}  // namespace kvsafe
