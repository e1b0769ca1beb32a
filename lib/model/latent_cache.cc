#include "model/latent_cache.h"

#include <algorithm>

#include "model/family.h"

namespace kvsafe {
namespace {

// A byte for each element, and a float to scale each 128 of them.
uint32_t scaled_fp8_bytes(uint32_t size) {
  return size + static_cast<uint32_t>(divide_up(size, 128) * sizeof(float));
}

// A layer that is "shared" reuses an earlier one's choice, and so keeps no key.
Result<uint32_t> count_listed_indexers(const Json& list, uint32_t layer_count) {
  if (!list.is_array()) {
    KVSAFE_ASSIGN(const std::string_view letters, list.text());
    if (letters.size() == layer_count && letters.find_first_not_of("FS") == letters.npos) {
      return static_cast<uint32_t>(std::ranges::count(letters, 'F'));
    }
    return list.damaged(fmt::format("an F or an S for each of the {} layers", layer_count));
  }
  if (list.length() != layer_count) {
    return list.damaged(fmt::format("as long as num_hidden_layers, {}", layer_count));
  }
  uint32_t count = 0;
  for (size_t layer = 0; layer < layer_count; ++layer) {
    KVSAFE_ASSIGN(const std::string_view type, list[layer].text());
    if (type != "full" && type != "shared") return list[layer].damaged("full or shared");
    count += type == "full" ? 1 : 0;
  }
  return count;
}

Result<uint32_t> count_indexers(const Json& config, uint32_t layer_count) {
  const Json list = config["indexer_types"].or_else(config["index_topk_pattern"]);
  if (!list.is_null()) return count_listed_indexers(list, layer_count);
  KVSAFE_ASSIGN(const int64_t period, config["index_topk_freq"].integer(0, kMaxLayers, 1));
  KVSAFE_ASSIGN(const int64_t offset, config["index_skip_topk_offset"].integer(0, kMaxLayers, 2));
  uint32_t count = 0;
  for (int64_t layer = 0; layer < layer_count; ++layer) {
    if (period == 0 || layer < offset || (layer + 1 - offset) % period == 0) ++count;
  }
  return count;
}

}  // namespace

Result<std::optional<LatentCache>> LatentCache::read(const Json& config) {
  if (config["model_type"].text() != "glm_moe_dsa") return std::nullopt;
  const auto size = [&](const char* name, int64_t most, int64_t fallback) {
    return config[name].integer(1, most, fallback).map([](int64_t value) {
      return static_cast<uint32_t>(value);
    });
  };
  LatentCache cache{};
  KVSAFE_ASSIGN(cache.context_tokens,
                size("max_position_embeddings", kMaxModelContextTokens, 202752));
  KVSAFE_ASSIGN(cache.layer_count, size("num_hidden_layers", kMaxLayers, 78));
  KVSAFE_ASSIGN(cache.latent_size, size("kv_lora_rank", kMaxHeadSize, 512));
  KVSAFE_ASSIGN(cache.rope_size, size("qk_rope_head_dim", kMaxHeadSize, 64));
  KVSAFE_ASSIGN(cache.indexer_size, size("index_head_dim", kMaxHeadSize, 128));
  KVSAFE_ASSIGN(cache.indexer_layer_count, count_indexers(config, cache.layer_count));
  return cache;
}

std::vector<kvsafe_plane> LatentCache::planes(Dtype dtype) const {
  const auto plane_of = [](Dtype type, uint32_t size) {
    return kvsafe_plane{.struct_size = sizeof(kvsafe_plane),
                        .dtype = static_cast<uint32_t>(type),
                        .head_size = size};
  };
  std::vector<kvsafe_plane> planes(
      layer_count, dtype == Dtype::kF8E4M3
                       ? plane_of(Dtype::kU8, scaled_fp8_bytes(latent_size) + 2 * rope_size)
                       : plane_of(dtype, latent_size + rope_size));
  planes.insert(planes.end(), indexer_layer_count,
                plane_of(Dtype::kU8, scaled_fp8_bytes(indexer_size)));
  return planes;
}

}  // namespace kvsafe
