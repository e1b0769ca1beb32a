// Qwen2 is Llama with biases on queries, keys and values. Qwen3 normalises each query and key head.

#include "model/llama.h"

namespace kvsafe {
namespace {

constexpr LlamaVariant::Defaults kQwenDefaults = {
    .vocab_size = 151936, .context_tokens = 32768, .mlp_size = 22016, .kv_head_count = 32};

Result<ModelDescription> describe_qwen(const Json& config, const LlamaVariant& variant) {
  KVSAFE_ASSIGN(ModelDescription model, describe_llama(config, variant));
  // Published configs name a window and then turn it off.
  KVSAFE_ASSIGN(const bool slides, config["use_sliding_window"].flag(false));
  std::optional<uint32_t> window;
  if (slides) {
    KVSAFE_ASSIGN(window, parse_window(config, 4096));
  }
  KVSAFE_ASSIGN(const size_t full_layers, config["max_window_layers"].integer(0, kMaxSize, 28));
  KVSAFE_TRY(assign_window(config, window, full_layers, model));
  return model;
}

Result<ModelDescription> describe_qwen2(const Json& config) {
  return describe_qwen(config, {.defaults = kQwenDefaults, .query_key_value_bias = true});
}

Result<ModelDescription> describe_qwen3(const Json& config) {
  KVSAFE_ASSIGN(const bool bias, config["attention_bias"].flag(false));
  LlamaVariant variant = {
      .defaults = kQwenDefaults, .query_key_value_bias = bias, .attention_output_bias = bias};
  variant.defaults.head_size = 128;
  KVSAFE_ASSIGN(ModelDescription model, describe_qwen(config, variant));
  for (size_t index = 0; index < model.layers.size(); ++index) {
    Layer& layer = model.layers[index];
    layer.query_norm = rms_norm(llama_part(index, "self_attn.q_norm"), model.head_size);
    layer.key_norm = rms_norm(llama_part(index, "self_attn.k_norm"), model.head_size);
  }
  return model;
}

}  // namespace

constinit const Family kQwen2 = {
    .model_type = "qwen2",
    .architectures = {"Qwen2ForCausalLM", "Qwen2Model"},
    .tensor_prefix = "model.",
    .tied_by_default = false,
    .has_windows = true,
    .describe = describe_qwen2,
};

constinit const Family kQwen3 = {
    .model_type = "qwen3",
    .architectures = {"Qwen3ForCausalLM", "Qwen3Model"},
    .tensor_prefix = "model.",
    .tied_by_default = false,
    .has_windows = true,
    .describe = describe_qwen3,
};

}  // namespace kvsafe
