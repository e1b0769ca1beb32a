// A checkpoint's config.json. The input is the document, a NUL, and choices: to size a node for it,
// or to give a small model weights and have it answer.

#include <algorithm>
#include <cmath>

#include "model/checkpoint.h"
#include "model/config.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/small_model.h"
#include "tests/support/temp_dir.h"

namespace kvsafe::fuzz {
namespace {

enum class Use { kDescribe, kPlan, kGenerate, kCount };

constexpr uint64_t kMaxWeightElements = 1 << 14;
constexpr size_t kMaxWeights = 64;

void check_description(const ModelDescription& model) {
  for (const uint32_t size :
       {model.vocab_size, model.context_tokens, model.hidden_size, model.mlp_size, model.head_count,
        model.kv_head_count, model.head_size}) {
    require(size > 0 && size <= uint32_t{1} << 31, "no size is zero or above 2^31");
  }
  require(model.head_count % model.kv_head_count == 0, "heads share KV heads evenly");
  require(std::isnormal(model.norm_epsilon) && model.norm_epsilon > 0, "epsilon is positive");
  require(
      model.position_embedding ? model.rope_frequencies.empty() : !model.rope_frequencies.empty(),
      "positions are embedded or rotated");
  require(2 * model.rope_frequencies.size() <= model.head_size, "RoPE stays inside a head");
  for (const float frequency : model.rope_frequencies) {
    require(std::isfinite(frequency * static_cast<float>(model.context_tokens - 1)),
            "every angle is finite");
  }
  const std::vector<Token>& stops = model.stop_tokens;
  require(std::ranges::is_sorted(stops) && (stops.empty() || stops.back() < model.vocab_size),
          "stop tokens are sorted, and in the vocabulary");
  require(!model.layers.empty(), "there is a layer");
  for (const Layer& layer : model.layers) {
    require(layer.query.weight.rows == uint64_t{model.head_count} * model.head_size &&
                layer.key.weight.rows == uint64_t{model.kv_head_count} * model.head_size,
            "the projections match the heads");
    require(std::isnormal(layer.attention_scale), "scores are scaled by a finite number");
    require(layer.window_tokens != 0U, "a window holds its own query");
  }
}

// Weights of the shapes that the description calls for, unless they would be large.
std::optional<CheckpointFiles> weights_for(const ModelDescription& model, Dtype dtype) {
  const std::vector<const Weight*> weights = weights_of(model);
  if (weights.size() > kMaxWeights) return std::nullopt;
  CheckpointFiles files;
  for (const Weight* weight : weights) {
    const bool is_vector = weight->storage == Weight::Storage::kVector;
    const uint64_t count = weight->extent * (is_vector ? 1 : weight->columns);
    if (count > kMaxWeightElements) return std::nullopt;
    std::vector<uint64_t> shape = {weight->extent};
    if (!is_vector) shape.push_back(weight->columns);
    if (weight->storage == Weight::Storage::kTransposed) std::ranges::reverse(shape);
    files.tensors[weight->tensor] = {shape, dtype, std::vector<float>(count, 0.125F)};
  }
  return files;
}

bool generates(const std::string& folder, const ModelDescription& model, Choices& choices) {
  const kvsafe_node_config config{.struct_size = sizeof config,
                                  .model_path = folder.c_str(),
                                  .context_tokens = std::min(model.context_tokens, 8U),
                                  .pool_tokens = 8,
                                  .chunk_tokens = 4,
                                  .max_running = 1,
                                  .threads = 1,
                                  .kv_dtype = choices.below(4)};
  const std::vector<Token> prompt(std::min(model.context_tokens, 6U), model.vocab_size - 1);
  kvsafe_error error{.struct_size = sizeof error};
  const auto must = [&](kvsafe_code code) {
    require(code == KVSAFE_OK, "a sound description can be served", error.message);
  };
  kvsafe_node node{};
  kvsafe_queue queue{};
  kvsafe_request request{};
  must(kvsafe_node_create(&config, &node, &error));
  must(kvsafe_queue_create(&queue, &error));
  must(kvsafe_request_submit(node, prompt.data(), prompt.size(), nullptr, queue, 0, &request,
                             &error));
  kvsafe_event event{};
  for (size_t count = 0; event.kind != KVSAFE_EVENT_END;) {
    must(kvsafe_queue_poll(queue, &event, 1, sizeof event, &count, -1, &error));
    require(event.token < model.vocab_size && event.logprob <= 0, "a token is the model's");
  }
  // An extreme epsilon can make the logits overflow.
  require(event.state == KVSAFE_STATE_FINISHED || event.reason == KVSAFE_E_RUNNER,
          "a request finishes, or blames the arithmetic", event.message);
  must(kvsafe_request_release(request, &error));
  must(kvsafe_node_release(node, &error));
  must(kvsafe_queue_release(queue, &error));
  return event.state == KVSAFE_STATE_FINISHED;
}

bool plans(const std::string& folder, Choices& choices) {
  const kvsafe_node_config config{.struct_size = sizeof config,
                                  .role = choices.below(2),
                                  .model_path = folder.c_str(),
                                  .context_tokens = choices.number(),
                                  .threads = 1,
                                  .page_tokens = static_cast<uint32_t>(choices.number())};
  const uint64_t concurrency = choices.number();
  const uint64_t memory_bytes = choices.number();
  kvsafe_plan plan{.struct_size = sizeof plan};
  kvsafe_error error{.struct_size = sizeof error};
  if (kvsafe_node_plan(&config, concurrency, memory_bytes, &plan, &error) != KVSAFE_OK) {
    require_clear({static_cast<Code>(error.code), error.message});
    return false;
  }
  require(plan.total_bytes >= std::max({plan.pool_bytes, plan.weight_bytes, plan.working_bytes}) &&
              plan.pool_bytes / plan.token_bytes >= plan.pool_tokens,
          "no size wraps round");
  require(plan.pool_tokens >= plan.concurrency * plan.context_tokens, "the pool holds them all");
  require(memory_bytes == 0 || plan.total_bytes <= memory_bytes, "a plan fits its memory");
  return true;
}

}  // namespace

bool run(std::string_view input) {
  static const TempDir dir;
  const std::string_view document = take_until(input, '\0');
  dir.write("config.json", document);
  const Result<CheckpointOutline> outline =
      read_config_json(dir.path()).and_then(CheckpointOutline::read);
  if (!succeeded(outline)) return false;
  const ModelDescription& model = outline->description;
  check_description(model);

  Choices choices(input);
  const auto use = choices.kind<Use>();
  if (use == Use::kDescribe) return true;
  if (use == Use::kPlan) return plans(dir.path(), choices);
  const std::optional<CheckpointFiles> files = weights_for(model, outline->weight_dtype);
  if (!files) return false;
  files->write(dir.path());
  dir.write("config.json", document);
  return generates(dir.path(), model, choices);
}

Inputs seeds() {
  const CheckpointFiles llama = random_checkpoint(small_model(CheckpointSpec::Family::kLlama));
  CheckpointFiles linear = llama;
  linear.config["rope_scaling"] = R"({"type": "linear", "factor": 2})";
  linear.config["architectures"] = R"(["LlamaForCausalLM"])";
  CheckpointFiles llama3 = llama;
  llama3.config["head_dim"] = "16";
  llama3.config["eos_token_id"] = "[3, 1]";
  llama3.config["rope_parameters"] =
      R"({"rope_type": "llama3", "rope_theta": 500, "factor": 8, "low_freq_factor": 1, )"
      R"("high_freq_factor": 4, "original_max_position_embeddings": 64})";

  std::vector<CheckpointFiles> models = {linear, llama3};
  for (const auto family : CheckpointSpec::kFamilies) {
    models.push_back(random_checkpoint(small_model(family)));
  }

  Inputs inputs;
  const TempDir dir;
  for (const CheckpointFiles& files : models) {
    files.write(dir.path());
    for (const Use use : {Use::kDescribe, Use::kPlan, Use::kGenerate}) {
      inputs.push_back(read_file(dir.path("config.json")) + '\0' + static_cast<char>(use));
    }
  }
  return inputs;
}

Inputs dictionary() {
  Inputs words = {R"(["sliding_attention"])",
                  R"("default")",
                  R"("linear")",
                  R"("llama3")",
                  R"("silu")",
                  R"("gelu_new")",
                  R"("bfloat16")",
                  R"("half")",
                  R"(["full_attention"])",
                  R"(["GPT2Model"])",
                  R"({"AutoModel":"code"})"};
  for (const auto family : CheckpointSpec::kFamilies) {
    words.push_back(fmt::format(R"("{}")", model_type_of(family)));
  }
  for (const char* key : {"activation_function",
                          "architectures",
                          "attention_bias",
                          "auto_map",
                          "dtype",
                          "eos_token_id",
                          "factor",
                          "head_dim",
                          "hidden_act",
                          "hidden_size",
                          "is_causal",
                          "layer_norm_epsilon",
                          "layer_types",
                          "max_position_embeddings",
                          "max_window_layers",
                          "n_inner",
                          "num_attention_heads",
                          "num_hidden_layers",
                          "original_max_position_embeddings",
                          "partial_rotary_factor",
                          "quantization_config",
                          "rms_norm_eps",
                          "rope_interleaved",
                          "rope_parameters",
                          "rope_scaling",
                          "rope_theta",
                          "rope_type",
                          "scale_attn_by_inverse_layer_idx",
                          "scale_attn_weights",
                          "sliding_window",
                          "torch_dtype",
                          "use_sliding_window"}) {
    words.push_back(fmt::format(R"("{}":)", key));
  }
  return words;
}

}  // namespace kvsafe::fuzz
