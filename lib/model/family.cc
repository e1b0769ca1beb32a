#include "model/family.h"

#include <algorithm>
#include <string>

namespace kvsafe {
namespace {

constexpr std::array kFamilies = {&kGlm,       &kGlm4,    &kGpt2,  &kLlama,
                                  &kMinistral, &kMistral, &kQwen2, &kQwen3};

struct Refusal {
  std::string_view field;
  std::string_view advice;
};

constexpr Refusal kRefusals[] = {
    {"quantization_config", "use a checkpoint in F32, F16 or BF16"},
    {"compression_config", "use a checkpoint in F32, F16 or BF16"},
    {"quantization", "use a checkpoint in F32, F16 or BF16"},
    {"add_cross_attention", "use a decoder-only model"},
    {"is_encoder_decoder", "use a decoder-only model"},
    {"pruned_heads", "every layer must have all its heads"},
    {"per_layer_config", "every layer must have the same sizes"},
    {"attention_chunk_size", "attention must not be in chunks"},
    {"dual_chunk_attention_config", "remove it, and keep to the model's original context"},
    {"interleaved_sliding_window", "list the sliding layers in layer_types"},
    {"sliding_window_pattern", "list the sliding layers in layer_types"},
    {"attn_logit_softcapping", "scores must not be capped"},
    {"final_logit_softcapping", "logits must not be capped"},
    {"use_mrope", "a token must have one position"},
    {"transformers_weights", "remove it, and name the weights model.safetensors"},
};

Status check_architectures(const Json& list, const Family& family) {
  if (list.is_null()) return {};
  KVSAFE_ASSIGN(const size_t count, list.length());
  for (size_t i = 0; i < count; ++i) {
    KVSAFE_ASSIGN(const std::string_view name, list[i].text());
    if (name.empty() || std::ranges::count(family.architectures, name) == 0) {
      return list[i].unsupported(fmt::format("use a {}", family.architectures[0]));
    }
  }
  return {};
}

Status check_no_window(const Json& config) {
  if (const Json window = config["sliding_window"]; !window.is_off()) {
    return window.unsupported("this family's layers attend to the whole context");
  }
  const Json list = config["layer_types"];
  if (list.is_null()) return {};
  KVSAFE_ASSIGN(const size_t count, list.length());
  for (size_t i = 0; i < count; ++i) {
    KVSAFE_ASSIGN(const std::string_view type, list[i].text());
    if (type != "full_attention") return list[i].unsupported("it must be full_attention");
  }
  return {};
}

Status check_features(const Json& config) {
  for (const auto& [field, advice] : kRefusals) {
    if (!config[field].is_off()) return config[field].unsupported(advice);
  }
  for (const char* auto_class : {"AutoModel", "AutoModelForCausalLM"}) {
    const Json code = config["auto_map"][auto_class];
    if (code.is_null()) continue;
    return code.unsupported(
        "a checkpoint's own code is never run, so remove auto_map if the model works without it");
  }
  KVSAFE_ASSIGN(const bool causal, config["is_causal"].flag(true));
  if (!causal) return config["is_causal"].unsupported("use a causal model");
  return {};
}

}  // namespace

Result<const Family*> family_of(const Json& config) {
  KVSAFE_ASSIGN(const std::string_view model_type, config["model_type"].text());
  if (model_type == "chatglm") {
    return config["model_type"].unsupported(
        "use a GLM-4 checkpoint of type glm or glm4, such as glm-4-9b-chat-hf");
  }
  std::string known;
  for (const Family* family : kFamilies) {
    if (family->model_type == model_type) {
      KVSAFE_TRY(check_architectures(config["architectures"], *family));
      KVSAFE_TRY(check_features(config));
      if (!family->has_windows) KVSAFE_TRY(check_no_window(config));
      return family;
    }
    known += fmt::format("{}, ", family->model_type);
  }
  return config["model_type"].unsupported(fmt::format("use {}or a runner of your own", known));
}

Result<Activation> parse_activation(const Json& name, std::string_view fallback) {
  KVSAFE_ASSIGN(const std::string_view text, name.text(fallback));
  if (text == "silu" || text == "swish") return Activation::kSilu;
  // Plain "gelu" is the exact form, with erf, and so is not among these.
  for (const std::string_view alias :
       {"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"}) {
    if (text == alias) return Activation::kGeluTanh;
  }
  return name.unsupported("it must be silu or gelu_new");
}

Result<std::optional<uint32_t>> parse_window(const Json& config, uint32_t fallback) {
  const Json field = config["sliding_window"];
  if (field.is_null() && config.has("sliding_window")) return std::nullopt;
  KVSAFE_ASSIGN(const int64_t tokens, field.integer(1, kMaxModelContextTokens, fallback));
  return static_cast<uint32_t>(tokens);
}

Status assign_window(const Json& config, std::optional<uint32_t> window, size_t first_layer,
                     ModelDescription& model) {
  const Json types = config["layer_types"];
  if (types.is_null()) {
    for (size_t i = first_layer; i < model.layers.size(); ++i) {
      model.layers[i].window_tokens = window;
    }
    return {};
  }
  KVSAFE_ASSIGN(const size_t count, types.length());
  if (count != model.layers.size()) {
    return types.damaged(fmt::format("as long as num_hidden_layers, {}", model.layers.size()));
  }
  for (size_t i = 0; i < count; ++i) {
    KVSAFE_ASSIGN(const std::string_view type, types[i].text());
    if (type == "full_attention") continue;
    if (type != "sliding_attention") {
      return types[i].unsupported("it must be full_attention or sliding_attention");
    }
    if (!window) return types[i].damaged("full_attention, since no sliding_window is in use");
    model.layers[i].window_tokens = window;
  }
  return {};
}

}  // namespace kvsafe
