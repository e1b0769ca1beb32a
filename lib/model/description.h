#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace kvsafe {

// A matrix of `rows` outputs by `columns` inputs, or a vector, which is one row. Runners use the
// sizes alone: Checkpoint::read() hides how the numbers are stored.
struct Weight {
  enum class Storage : uint8_t {
    kMatrix,      // Rows from `first` of a tensor of shape [extent, columns].
    kTransposed,  // The same of a tensor of shape [columns, extent].
    kVector,      // Elements from `first` of a tensor of shape [extent].
  };

  static Weight matrix(std::string tensor, uint64_t rows, uint64_t columns);
  static Weight transposed(std::string tensor, uint64_t rows, uint64_t columns);
  static Weight vector(std::string tensor, uint64_t size);

  // Some rows of a matrix, or elements of a vector.
  Weight slice(uint64_t offset, uint64_t count) const;

  bool operator==(const Weight&) const = default;

  std::string tensor;
  uint64_t rows = 0;
  uint64_t columns = 0;
  Storage storage = Storage::kMatrix;
  uint64_t first = 0;
  uint64_t extent = 0;
};

// y = weight x + bias
struct Linear {
  Weight weight;
  std::optional<Weight> bias;
};

// y = normalised(x) * scale + bias
struct Norm {
  Weight scale;
  std::optional<Weight> bias;
};

enum class NormKind : uint8_t {
  kLayer,  // (x - mean(x)) / sqrt(variance(x) + epsilon)
  kRms,    // x / sqrt(mean(x^2) + epsilon)
};

enum class Activation : uint8_t {
  kGeluTanh,  // x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3)))
  kSilu,      // x / (1 + exp(-x))
};

// Which two elements RoPE's angle i turns, of n angles.
enum class RopePairs : uint8_t {
  kHalves,      // i and i + n
  kNeighbours,  // 2i and 2i + 1
};

// h = attention_norm(x);  x += attention_output(attention(query(h), key(h), value(h)))
// h = mlp_norm(x);        x += down(activation(gate(h)) * up(h)), or down(activation(up(h)))
struct Layer {
  Norm attention_norm;
  Linear query;  // head_count * head_size rows, a head at a time.
  Linear key;    // kv_head_count * head_size rows.
  Linear value;
  Linear attention_output;
  float attention_scale = 0;       // Multiplies query . key before the softmax.
  std::optional<Norm> query_norm;  // Of each head alone, before RoPE.
  std::optional<Norm> key_norm;
  // If set, a query sees only this many positions, the last of them its own.
  std::optional<uint32_t> window_tokens;

  Norm mlp_norm;
  std::optional<Linear> gate;
  Linear up;
  Linear down;

  // Of what attention and the MLP add to x.
  std::optional<Norm> attention_output_norm;
  std::optional<Norm> mlp_output_norm;
};

// All that a runner knows of a model: a causal, pre-norm transformer.
// logits = output(final_norm(layers(token_embedding[token] + position_embedding[position])))
struct ModelDescription {
  std::string family;  // For ids and messages. Runners never branch on it.

  // None is zero or above 2^31.
  uint32_t vocab_size = 0;
  uint32_t context_tokens = 0;
  uint32_t hidden_size = 0;
  uint32_t mlp_size = 0;
  uint32_t head_count = 0;
  uint32_t kv_head_count = 0;  // Query head h reads KV head h / (head_count / kv_head_count).
  uint32_t head_size = 0;

  NormKind norm_kind = NormKind::kRms;
  float norm_epsilon = 0;
  Activation activation = Activation::kSilu;

  // At most head_size / 2 inverse frequencies. Pair i of each query and key head, (a, b), becomes
  // (a cos - b sin, b cos + a sin), and the elements after the pairs stay. As in transformers, the
  // angle is float(position) * rope_frequencies[i], rounded to a float.
  std::vector<float> rope_frequencies;
  RopePairs rope_pairs = RopePairs::kHalves;

  Weight token_embedding;                    // vocab_size by hidden_size.
  std::optional<Weight> position_embedding;  // context_tokens by hidden_size.
  std::vector<Layer> layers;
  Norm final_norm;
  Weight output;  // vocab_size by hidden_size. Equals token_embedding if the two are tied.

  std::vector<Token> stop_tokens;  // Sorted, and below vocab_size.
};

// Every weight of a model, in a fixed order. A tied output is left out.
std::vector<const Weight*> weights_of(const ModelDescription& model);

}  // namespace kvsafe
