#include "tests/support/checkpoint_writer.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>
#include <stdexcept>

namespace kvsafe {
namespace {

using Family = CheckpointSpec::Family;
using Tensor = CheckpointFiles::Tensor;

class RandomTensors {
 public:
  RandomTensors(const CheckpointSpec& spec, CheckpointFiles& files)
      : random_(spec.seed), dtype_(spec.dtype), files_(files) {}

  // Outputs vary about `gain` times as much as inputs.
  void matrix(const std::string& name, uint64_t rows, uint64_t columns, uint64_t inputs,
              double gain = 1) {
    add(name + ".weight", {rows, columns}, 0, gain * std::sqrt(3 / static_cast<double>(inputs)));
  }
  void scale(const std::string& name, uint64_t size) { add(name + ".weight", {size}, 1, 0.4); }
  void bias(const std::string& name, uint64_t size) { add(name + ".bias", {size}, 0, 0.3); }

 private:
  void add(const std::string& name, const std::vector<uint64_t>& shape, double mean,
           double radius) {
    uint64_t count = 1;
    for (const uint64_t extent : shape) count *= extent;
    Tensor& tensor = files_.tensors[name] = {shape, dtype_, std::vector<float>(count)};
    for (float& value : tensor.values) {
      const double unit = std::ldexp(static_cast<double>(random_() >> 11), -52) - 1;
      // A multiple of 2^-14 with eight significant bits is exact in both F16 and BF16.
      const auto coarse = static_cast<float>(std::round((mean + radius * unit) * 16384) / 16384);
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(coarse) & 0xFFFF0000);
    }
  }

  std::mt19937_64 random_;
  Dtype dtype_;
  CheckpointFiles& files_;
};

// Scores then spread over a few units, so that attention is far from uniform.
constexpr double kAttentionGain = 1.5;

void fill_gpt2(const CheckpointSpec& spec, CheckpointFiles& files, RandomTensors& random) {
  files.config.insert({{"n_positions", std::to_string(spec.context_tokens)},
                       {"n_layer", std::to_string(spec.layer_count)},
                       {"n_embd", std::to_string(spec.hidden_size)},
                       {"n_inner", std::to_string(spec.mlp_size)},
                       {"n_head", std::to_string(spec.head_count)}});
  const uint64_t hidden = spec.hidden_size;
  const auto norm = [&](const std::string& name) {
    random.scale(name, hidden);
    random.bias(name, hidden);
  };
  const auto conv1d = [&](const std::string& name, uint64_t outputs, uint64_t inputs, double gain) {
    random.matrix(name, inputs, outputs, inputs, gain);
    random.bias(name, outputs);
  };
  random.matrix("transformer.wte", spec.vocab_size, hidden, hidden, 2);
  random.matrix("transformer.wpe", spec.context_tokens, hidden, hidden, 2);
  for (uint32_t index = 0; index < spec.layer_count; ++index) {
    const std::string layer = fmt::format("transformer.h.{}.", index);
    norm(layer + "ln_1");
    conv1d(layer + "attn.c_attn", 3 * hidden, hidden, kAttentionGain);
    conv1d(layer + "attn.c_proj", hidden, hidden, 1);
    norm(layer + "ln_2");
    conv1d(layer + "mlp.c_fc", spec.mlp_size, hidden, 1);
    conv1d(layer + "mlp.c_proj", hidden, spec.mlp_size, 1);
  }
  norm("transformer.ln_f");
}

void set_window(const CheckpointSpec& spec, CheckpointFiles& files) {
  const bool slides = spec.window_tokens > 0;
  const bool is_qwen = spec.family == Family::kQwen2 || spec.family == Family::kQwen3;
  if (!is_qwen && spec.family != Family::kMistral) return;
  files.config["sliding_window"] = slides ? std::to_string(spec.window_tokens) : "null";
  if (is_qwen) {
    files.config.insert(
        {{"use_sliding_window", fmt::to_string(slides)}, {"max_window_layers", "1"}});
  }
}

// And its relatives.
void fill_llama(const CheckpointSpec& spec, CheckpointFiles& files, RandomTensors& random) {
  const Family family = spec.family;
  const bool is_glm = family == Family::kGlm || family == Family::kGlm4;
  const bool input_bias = family == Family::kQwen2 || (spec.biases && family != Family::kMistral);
  const bool output_bias = spec.biases && (family == Family::kLlama || family == Family::kQwen3);
  const bool mlp_bias = spec.biases && family == Family::kLlama;
  files.config.insert({{"max_position_embeddings", std::to_string(spec.context_tokens)},
                       {"num_hidden_layers", std::to_string(spec.layer_count)},
                       {"hidden_size", std::to_string(spec.hidden_size)},
                       {"intermediate_size", std::to_string(spec.mlp_size)},
                       {"num_attention_heads", std::to_string(spec.head_count)},
                       {"num_key_value_heads", std::to_string(spec.kv_head_count)},
                       {"head_dim", std::to_string(spec.head_size)},
                       {"attention_bias", fmt::to_string(input_bias)},
                       {"mlp_bias", fmt::to_string(mlp_bias)}});
  set_window(spec, files);

  const uint64_t hidden = spec.hidden_size;
  const uint64_t query_size = uint64_t{spec.head_count} * spec.head_size;
  const uint64_t kv_size = uint64_t{spec.kv_head_count} * spec.head_size;
  const auto linear = [&](const std::string& name, uint64_t outputs, uint64_t inputs, bool bias,
                          double gain = 1) {
    random.matrix(name, outputs, inputs, inputs, gain);
    if (bias) random.bias(name, outputs);
  };
  random.matrix("model.embed_tokens", spec.vocab_size, hidden, hidden, 2);
  for (uint32_t index = 0; index < spec.layer_count; ++index) {
    const std::string layer = fmt::format("model.layers.{}.", index);
    random.scale(layer + "input_layernorm", hidden);
    linear(layer + "self_attn.q_proj", query_size, hidden, input_bias, kAttentionGain);
    linear(layer + "self_attn.k_proj", kv_size, hidden, input_bias, kAttentionGain);
    linear(layer + "self_attn.v_proj", kv_size, hidden, input_bias);
    linear(layer + "self_attn.o_proj", hidden, query_size, output_bias);
    random.scale(layer + "post_attention_layernorm", hidden);
    if (is_glm) {
      linear(layer + "mlp.gate_up_proj", uint64_t{2} * spec.mlp_size, hidden, mlp_bias);
    } else {
      linear(layer + "mlp.gate_proj", spec.mlp_size, hidden, mlp_bias);
      linear(layer + "mlp.up_proj", spec.mlp_size, hidden, mlp_bias);
    }
    linear(layer + "mlp.down_proj", hidden, spec.mlp_size, mlp_bias);
    if (family == Family::kQwen3) {
      random.scale(layer + "self_attn.q_norm", spec.head_size);
      random.scale(layer + "self_attn.k_norm", spec.head_size);
    }
    if (family == Family::kGlm4) {
      random.scale(layer + "post_self_attn_layernorm", hidden);
      random.scale(layer + "post_mlp_layernorm", hidden);
    }
  }
  random.scale("model.norm", hidden);
}

// Truncates, which is enough for values that are exact, infinite or NaN.
uint32_t f16_bits(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000;
  if (std::isnan(value)) return sign | 0x7E00;
  if (std::abs(value) >= 0x1p16F) return sign | 0x7C00;
  if (std::abs(value) < 0x1p-14F) return sign | static_cast<uint32_t>(std::abs(value) * 0x1p24F);
  return sign | (((bits & 0x7FFFFFFF) >> 13) - ((127 - 15) << 10));
}

const char* type_name(Dtype dtype) {
  if (dtype == Dtype::kF32) return "F32";
  if (dtype == Dtype::kF16) return "F16";
  return dtype == Dtype::kBf16 ? "BF16" : "U8";
}

std::string json_object(const std::map<std::string, std::string>& members) {
  std::string text;
  for (const auto& [key, value] : members) {
    text += fmt::format(R"({}"{}": {})", text.empty() ? "" : ", ", key, value);
  }
  return "{" + text + "}";
}

void write_file(const std::string& path, const std::string& contents) {
  if (!(std::ofstream(path, std::ios::binary) << contents << std::flush)) {
    throw std::runtime_error("cannot write " + path);
  }
}

}  // namespace

std::string CheckpointFiles::Tensor::bytes() const {
  std::string data;
  for (const float value : values) {
    uint32_t bits = std::bit_cast<uint32_t>(value);
    if (dtype == Dtype::kF16) bits = f16_bits(value);
    if (dtype == Dtype::kBf16) bits >>= 16;
    data.append(reinterpret_cast<const char*>(&bits), size_of(dtype));
  }
  return data;
}

void CheckpointFiles::write(const std::string& folder) const {
  std::filesystem::create_directories(folder);
  write_file(folder + "/config.json", json_object(config));

  std::map<std::string, std::string> weight_map;
  for (uint32_t shard = 0; shard < shard_count; ++shard) {
    const std::string file =
        shard_count == 1 ? "model.safetensors"
                         : fmt::format("model-{:05}-of-{:05}.safetensors", shard + 1, shard_count);
    std::map<std::string, std::string> header = {{"__metadata__", R"({"format": "pt"})"}};
    std::string data;
    uint32_t index = 0;
    for (const auto& [name, tensor] : tensors) {
      if (index++ % shard_count != shard) continue;
      const size_t begin = data.size();
      data += tensor.bytes();
      header[name] =
          fmt::format(R"({{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})",
                      type_name(tensor.dtype), fmt::join(tensor.shape, ", "), begin, data.size());
      weight_map[name] = fmt::format(R"("{}")", file);
    }
    write_file(fmt::format("{}/{}", folder, file), safetensors_bytes(json_object(header), data));
  }
  if (shard_count > 1) {
    write_file(folder + "/model.safetensors.index.json",
               json_object({{"metadata", "{}"}, {"weight_map", json_object(weight_map)}}));
  }
}

std::string model_type_of(Family family) {
  constexpr const char* kNames[] = {"gpt2", "llama", "mistral", "qwen2", "qwen3", "glm", "glm4"};
  return kNames[static_cast<size_t>(family)];
}

CheckpointFiles random_checkpoint(const CheckpointSpec& spec) {
  CheckpointFiles files;
  files.config = {{"model_type", fmt::format(R"("{}")", model_type_of(spec.family))},
                  {"vocab_size", std::to_string(spec.vocab_size)},
                  {"tie_word_embeddings", fmt::to_string(spec.tied_output)},
                  {"eos_token_id", fmt::format("[{}]", fmt::join(spec.stop_tokens, ", "))}};
  RandomTensors random(spec, files);
  if (spec.family == Family::kGpt2) {
    fill_gpt2(spec, files, random);
  } else {
    fill_llama(spec, files, random);
  }
  if (!spec.tied_output) {
    random.matrix("lm_head", spec.vocab_size, spec.hidden_size, spec.hidden_size, 2);
  }
  return files;
}

std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

}  // namespace kvsafe
