#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/dtype.h"

namespace kvsafe {

// A small random model. The default sizes are multiples of no vector width, and the weights are
// large enough that a wrong position or head changes the answer.
struct CheckpointSpec {
  enum class Family { kGpt2, kLlama, kMistral, kQwen2, kQwen3, kGlm, kGlm4 };
  static constexpr Family kFamilies[] = {Family::kGpt2,  Family::kLlama, Family::kMistral,
                                         Family::kQwen2, Family::kQwen3, Family::kGlm,
                                         Family::kGlm4};

  Family family = Family::kLlama;
  Dtype dtype = Dtype::kF32;
  uint64_t seed = 1;

  uint32_t vocab_size = 101;
  uint32_t context_tokens = 96;
  uint32_t layer_count = 2;
  uint32_t hidden_size = 60;
  uint32_t mlp_size = 77;
  uint32_t head_count = 6;
  bool tied_output = false;
  std::vector<uint32_t> stop_tokens;

  // Not for GPT-2.
  uint32_t kv_head_count = 2;
  uint32_t head_size = 14;
  bool biases = false;         // Those that the family leaves optional.
  uint32_t window_tokens = 0;  // For all of Mistral's layers, and for Qwen's after the first.
};

// As config.json spells it.
std::string model_type_of(CheckpointSpec::Family family);

// A checkpoint before it is written, for tests that change it or need its numbers.
struct CheckpointFiles {
  struct Tensor {
    std::vector<uint64_t> shape;
    Dtype dtype = Dtype::kF32;
    std::vector<float> values;  // Random ones are exact in all three types.

    std::string bytes() const;
  };

  std::map<std::string, std::string> config;  // Each value is JSON.
  std::map<std::string, Tensor> tensors;
  uint32_t shard_count = 1;

  // Creates `folder` if need be.
  void write(const std::string& folder) const;
};

CheckpointFiles random_checkpoint(const CheckpointSpec& spec);

inline void write_checkpoint(const std::string& folder, const CheckpointSpec& spec = {}) {
  random_checkpoint(spec).write(folder);
}

// The bytes of a safetensors file with this header, whether or not it is true.
std::string safetensors_bytes(const std::string& header, const std::string& data);

}  // namespace kvsafe
