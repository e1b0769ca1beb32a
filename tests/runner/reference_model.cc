#include "tests/runner/reference_model.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

namespace kvsafe {
namespace {

using Vector = std::vector<double>;

Vector sum(Vector x, const Vector& y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] += y[i];
  return x;
}

class Reference {
 public:
  explicit Reference(const Checkpoint& checkpoint)
      : checkpoint_(checkpoint), model_(checkpoint.description()), caches_(model_.layers.size()) {}

  Vector next(Token token, size_t position) {
    Vector x = read(model_.token_embedding, token, 1);
    if (model_.position_embedding) x = sum(x, read(*model_.position_embedding, position, 1));
    for (size_t index = 0; index < model_.layers.size(); ++index) {
      const Layer& layer = model_.layers[index];
      Cache& cache = caches_[index];
      const Vector h = apply(layer.attention_norm, x);
      cache.keys.push_back(rotate(apply_to_heads(layer.key_norm, apply(layer.key, h)), position));
      cache.values.push_back(apply(layer.value, h));
      const Vector queries =
          rotate(apply_to_heads(layer.query_norm, apply(layer.query, h)), position);
      if (layer.window_tokens && cache.keys.size() > *layer.window_tokens) {
        cache.keys.erase(cache.keys.begin());
        cache.values.erase(cache.values.begin());
      }
      const Vector mixed = attend(queries, cache, layer.attention_scale);
      x = sum(x, apply_any(layer.attention_output_norm, apply(layer.attention_output, mixed)));
      x = sum(x, apply_any(layer.mlp_output_norm, feed_forward(layer, apply(layer.mlp_norm, x))));
    }
    return apply(Linear{model_.output}, apply(model_.final_norm, x));
  }

 private:
  struct Cache {
    std::vector<Vector> keys;
    std::vector<Vector> values;
  };

  Vector read(const Weight& weight, size_t first_row, size_t row_count) const {
    std::vector<float> values(row_count * weight.columns);
    const Status status =
        checkpoint_.read(weight, first_row, row_count, std::as_writable_bytes(std::span(values)));
    if (!status) throw std::runtime_error(status.error().message);
    return {values.begin(), values.end()};
  }

  Vector apply(const Linear& linear, const Vector& x) const {
    const Vector weights = read(linear.weight, 0, linear.weight.rows);
    Vector y = linear.bias ? read(*linear.bias, 0, 1) : Vector(linear.weight.rows);
    for (size_t j = 0; j < y.size(); ++j) {
      y[j] = std::inner_product(x.begin(), x.end(), &weights[j * x.size()], y[j]);
    }
    return y;
  }

  Vector apply(const Norm& norm, Vector x) const {
    const auto size = static_cast<double>(x.size());
    if (model_.norm_kind == NormKind::kLayer) {
      x = sum(x, Vector(x.size(), -std::accumulate(x.begin(), x.end(), 0.0) / size));
    }
    const double variance = std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / size;
    const Vector scale = read(norm.scale, 0, 1);
    for (size_t i = 0; i < x.size(); ++i)
      x[i] *= scale[i] / std::sqrt(variance + model_.norm_epsilon);
    return norm.bias ? sum(x, read(*norm.bias, 0, 1)) : x;
  }

  Vector apply_any(const std::optional<Norm>& norm, const Vector& x) const {
    return norm ? apply(*norm, x) : x;
  }

  Vector apply_to_heads(const std::optional<Norm>& norm, Vector heads) const {
    for (auto head = heads.begin(); head != heads.end(); head += model_.head_size) {
      std::ranges::copy(apply_any(norm, Vector(head, head + model_.head_size)), head);
    }
    return heads;
  }

  Vector rotate(Vector heads, size_t position) const {
    const size_t pair_count = model_.rope_frequencies.size();
    const bool halves = model_.rope_pairs == RopePairs::kHalves;
    for (size_t head = 0; head < heads.size(); head += model_.head_size) {
      for (size_t i = 0; i < pair_count; ++i) {
        const double angle = static_cast<float>(position) * model_.rope_frequencies[i];
        const size_t first = head + (halves ? i : 2 * i);
        const size_t second = first + (halves ? pair_count : 1);
        const double a = heads[first];
        const double b = heads[second];
        heads[first] = a * std::cos(angle) - b * std::sin(angle);
        heads[second] = b * std::cos(angle) + a * std::sin(angle);
      }
    }
    return heads;
  }

  Vector attend(const Vector& queries, const Cache& cache, double scale) const {
    const size_t size = model_.head_size;
    Vector out(queries.size());
    for (size_t head = 0; head < model_.head_count; ++head) {
      const size_t kv_start = head / (model_.head_count / model_.kv_head_count) * size;
      const double* query = &queries[head * size];
      Vector weights;
      for (const Vector& key : cache.keys) {
        weights.push_back(
            std::exp(scale * std::inner_product(query, query + size, &key[kv_start], 0.0)));
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (size_t p = 0; p < weights.size(); ++p) {
        for (size_t i = 0; i < size; ++i) {
          out[head * size + i] += weights[p] / total * cache.values[p][kv_start + i];
        }
      }
    }
    return out;
  }

  Vector feed_forward(const Layer& layer, const Vector& h) const {
    Vector y = apply(layer.gate.value_or(layer.up), h);
    for (double& x : y) {
      const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
      x *= model_.activation == Activation::kSilu ? 1 / (1 + std::exp(-x))
                                                  : (1 + std::tanh(inner)) / 2;
    }
    if (layer.gate) {
      const Vector up = apply(layer.up, h);
      for (size_t i = 0; i < y.size(); ++i) y[i] *= up[i];
    }
    return apply(layer.down, y);
  }

  const Checkpoint& checkpoint_;
  const ModelDescription& model_;
  std::vector<Cache> caches_;
};

}  // namespace

std::vector<Vector> reference_logits(const Checkpoint& checkpoint, std::span<const Token> tokens) {
  Reference reference(checkpoint);
  std::vector<Vector> logits;
  for (const Token token : tokens) logits.push_back(reference.next(token, logits.size()));
  return logits;
}

}  // namespace kvsafe
