#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/result.h"
#include "model/description.h"
#include "model/json.h"

namespace kvsafe {

// How one kind of config.json becomes a description. To add a family, define one of these in a
// file of its own, and list it here and in family.cc.
struct Family {
  std::string_view model_type;
  std::array<std::string_view, 3> architectures;  // The classes that compute what it describes.
  std::string_view tensor_prefix;                 // Left out of the description's tensor names.
  bool tied_by_default;
  bool has_windows = false;  // Otherwise the fields that ask for a sliding window are refused.
  std::array<std::optional<Token>, 3> default_stop_tokens;  // Sorted.

  // Fills in all but `family`, `output` and `stop_tokens`. Absent fields take transformers'
  // defaults.
  Result<ModelDescription> (*describe)(const Json& config);
};

extern const Family kGlm;
extern const Family kGlm4;
extern const Family kGpt2;
extern const Family kLlama;
extern const Family kMinistral;
extern const Family kMistral;
extern const Family kQwen2;
extern const Family kQwen3;

// Refuses unknown families, and the fields that change any family's mathematics in ways we lack.
Result<const Family*> family_of(const Json& config);

// Far above any real model, and low enough that no product of two sizes overflows.
inline constexpr int64_t kMaxSize = 1 << 24;
inline constexpr int64_t kMaxModelContextTokens = 1 << 30;
inline constexpr int64_t kMaxLayers = 1024;
inline constexpr int64_t kMaxHeads = 4096;
inline constexpr int64_t kMaxHeadSize = 4096;

Result<Activation> parse_activation(const Json& name, std::string_view fallback);

// Reads `sliding_window`. Null means none, though absence means `fallback`.
Result<std::optional<uint32_t>> parse_window(const Json& config, uint32_t fallback);

// Gives `window` to the layers that `layer_types` calls sliding or, without that list, to those
// from `first_layer` on.
Status assign_window(const Json& config, std::optional<uint32_t> window, size_t first_layer,
                     ModelDescription& model);

}  // namespace kvsafe
