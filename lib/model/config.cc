#include "model/config.h"

#include <limits>
#include <set>
#include <utility>

#include "model/family.h"
#include "model/file.h"

namespace kvsafe {
namespace {

constexpr uint64_t kMaxConfigBytes = 4 << 20;

// transformers renamed the field, and takes any of PyTorch's names for a type.
Result<Dtype> read_weight_dtype(const Json& config) {
  const Json field = config["dtype"].or_else(config["torch_dtype"]);
  KVSAFE_ASSIGN(const std::string_view name, field.text("float32"));
  if (name == "float32" || name == "float") return Dtype::kF32;
  if (name == "float16" || name == "half") return Dtype::kF16;
  if (name == "bfloat16") return Dtype::kBf16;
  return field.unsupported("it must be float32, float16 or bfloat16");
}

// Ids that the model cannot produce are dropped: small models often keep their family's default.
Status add_stop_tokens(const Json& config, ModelDescription& model) {
  const Json ids = config["eos_token_id"];
  if (ids.is_null()) return {};
  std::set<Token> tokens(model.stop_tokens.begin(), model.stop_tokens.end());
  const size_t count = ids.is_array() ? *ids.length() : 1;
  for (size_t i = 0; i < count; ++i) {
    const Json id = ids.is_array() ? ids[i] : ids;
    KVSAFE_ASSIGN(const int64_t token, id.integer(-1, std::numeric_limits<Token>::max()));
    if (token >= 0 && token < model.vocab_size) tokens.insert(token);
  }
  model.stop_tokens.assign(tokens.begin(), tokens.end());
  return {};
}

}  // namespace

Result<Json> read_config_json(const std::string& path) {
  return Json::read(check_folder(path) ? path + "/config.json" : path, kMaxConfigBytes);
}

Result<ModelConfig> ModelConfig::read(Json json) {
  KVSAFE_ASSIGN(const Family* family, family_of(json));
  KVSAFE_ASSIGN(ModelDescription model, family->describe(json));
  KVSAFE_ASSIGN(const bool tied, json["tie_word_embeddings"].flag(family->tied_by_default));
  model.family = family->model_type;
  model.output = Weight::matrix("lm_head.weight", model.vocab_size, model.hidden_size);
  return ModelConfig{std::move(json), family, std::move(model), tied};
}

Status ModelConfig::read_stop_tokens(const std::string& folder) {
  KVSAFE_TRY(add_stop_tokens(json, model));
  if (const std::string path = folder + "/generation_config.json"; path_exists(path)) {
    KVSAFE_ASSIGN(const Json generation_config, Json::read(path, kMaxConfigBytes));
    KVSAFE_TRY(add_stop_tokens(generation_config, model));
  }
  if (!model.stop_tokens.empty() || json.has("eos_token_id")) return {};
  for (const std::optional<Token> token : family->default_stop_tokens) {
    if (token && *token < model.vocab_size) model.stop_tokens.push_back(*token);
  }
  return {};
}

Result<CheckpointOutline> CheckpointOutline::read(const Json& json) {
  KVSAFE_ASSIGN(ModelConfig config, ModelConfig::read(json));
  if (config.tied) config.model.output = config.model.token_embedding;
  KVSAFE_TRY(add_stop_tokens(config.json, config.model));
  KVSAFE_ASSIGN(const Dtype dtype, read_weight_dtype(config.json));
  return CheckpointOutline{std::move(config.model), dtype};
}

}  // namespace kvsafe
