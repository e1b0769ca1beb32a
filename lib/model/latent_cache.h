#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/dtype.h"
#include "base/result.h"
#include "model/json.h"

namespace kvsafe {

// The KV cache of GLM-5. No built-in runner computes that family, but an engine's pool can be
// sized. Each layer keeps one latent for all heads (MLA), and some also keep a key for the indexer
// that chooses which positions to attend to.
struct LatentCache {
  // Nothing for another family. Absent fields take transformers' defaults.
  static Result<std::optional<LatentCache>> read(const Json& config);

  // As vLLM and SGLang store it. In FP8 a latent has its scales inline, and its RoPE part in BF16.
  std::vector<kvsafe_plane> planes(Dtype dtype) const;

  uint32_t context_tokens;
  uint32_t layer_count;
  uint32_t latent_size;
  uint32_t rope_size;
  uint32_t indexer_layer_count;
  uint32_t indexer_size;
};

}  // namespace kvsafe
