#include <cmath>
#include <string>

#include "model/family.h"
#include "model/rope.h"

namespace kvsafe {
namespace {

Norm rms_norm(const std::string& name, uint64_t size) {
  return {Weight::vector(name + ".weight", size)};
}

Linear linear(const std::string& name, uint64_t outputs, uint64_t inputs, bool has_bias) {
  Linear result{Weight::matrix(name + ".weight", outputs, inputs)};
  if (has_bias) result.bias = Weight::vector(name + ".bias", outputs);
  return result;
}

Layer describe_layer(const ModelDescription& model, int64_t index, bool attention_bias,
                     bool mlp_bias) {
  const std::string name = fmt::format("layers.{}.", index);
  const uint64_t hidden = model.hidden_size;
  const uint64_t query_size = uint64_t{model.head_count} * model.head_size;
  const uint64_t kv_size = uint64_t{model.kv_head_count} * model.head_size;
  return {
      .attention_norm = rms_norm(name + "input_layernorm", hidden),
      .query = linear(name + "self_attn.q_proj", query_size, hidden, attention_bias),
      .key = linear(name + "self_attn.k_proj", kv_size, hidden, attention_bias),
      .value = linear(name + "self_attn.v_proj", kv_size, hidden, attention_bias),
      .attention_output = linear(name + "self_attn.o_proj", hidden, query_size, attention_bias),
      .attention_scale = static_cast<float>(1 / std::sqrt(model.head_size)),
      .mlp_norm = rms_norm(name + "post_attention_layernorm", hidden),
      .gate = linear(name + "mlp.gate_proj", model.mlp_size, hidden, mlp_bias),
      .up = linear(name + "mlp.up_proj", model.mlp_size, hidden, mlp_bias),
      .down = linear(name + "mlp.down_proj", hidden, model.mlp_size, mlp_bias),
  };
}

Result<ModelDescription> describe(const Json& config) {
  ModelDescription model;
  KVSAFE_ASSIGN(model.vocab_size, config["vocab_size"].integer(1, kMaxSize, 32000));
  KVSAFE_ASSIGN(model.context_tokens,
                config["max_position_embeddings"].integer(1, kMaxModelContextTokens, 2048));
  KVSAFE_ASSIGN(model.hidden_size, config["hidden_size"].integer(1, kMaxSize, 4096));
  KVSAFE_ASSIGN(model.mlp_size, config["intermediate_size"].integer(1, kMaxSize, 11008));
  KVSAFE_ASSIGN(model.head_count, config["num_attention_heads"].integer(1, kMaxHeads, 32));

  const Json kv_heads = config["num_key_value_heads"];
  KVSAFE_ASSIGN(model.kv_head_count, kv_heads.integer(1, kMaxHeads, model.head_count));
  if (model.head_count % model.kv_head_count != 0) {
    return kv_heads.damaged(fmt::format("a divisor of num_attention_heads, {}", model.head_count));
  }
  const Json head_dim = config["head_dim"];
  KVSAFE_ASSIGN(model.head_size,
                head_dim.integer(2, kMaxHeadSize, model.hidden_size / model.head_count));
  if (model.head_size % 2 != 0) return head_dim.damaged("even, since RoPE turns pairs");

  model.norm_kind = NormKind::kRms;
  KVSAFE_ASSIGN(const double epsilon, config["rms_norm_eps"].positive(1e-6));
  model.norm_epsilon = static_cast<float>(epsilon);
  KVSAFE_ASSIGN(model.activation, parse_activation(config["hidden_act"], "silu"));
  KVSAFE_ASSIGN(model.rope_frequencies,
                rope_frequencies(config, model.head_size, model.context_tokens));

  KVSAFE_ASSIGN(const int64_t layer_count, config["num_hidden_layers"].integer(1, kMaxLayers, 32));
  KVSAFE_ASSIGN(const bool attention_bias, config["attention_bias"].flag(false));
  KVSAFE_ASSIGN(const bool mlp_bias, config["mlp_bias"].flag(false));
  for (int64_t index = 0; index < layer_count; ++index) {
    model.layers.push_back(describe_layer(model, index, attention_bias, mlp_bias));
  }
  model.token_embedding =
      Weight::matrix("embed_tokens.weight", model.vocab_size, model.hidden_size);
  model.final_norm = rms_norm("norm", model.hidden_size);
  return model;
}

}  // namespace

constinit const Family kLlama = {
    .model_type = "llama",
    .architectures = {"LlamaForCausalLM", "LLaMAForCausalLM", "LlamaModel"},
    .tensor_prefix = "model.",
    .tied_by_default = false,
    .describe = describe,
};

}  // namespace kvsafe
