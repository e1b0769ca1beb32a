#pragma once

#include <array>
#include <cstdint>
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

  // Fills in all but `family`, `output` and `stop_tokens`. Absent fields take transformers'
  // defaults.
  Result<ModelDescription> (*describe)(const Json& config);
};

extern const Family kGpt2;
extern const Family kLlama;

// Refuses unknown families, and the fields that change any family's mathematics in ways we lack.
Result<const Family*> family_of(const Json& config);

// Far above any real model, and low enough that no product of two sizes overflows.
constexpr int64_t kMaxSize = 1 << 24;
constexpr int64_t kMaxModelContextTokens = 1 << 30;
constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeads = 4096;
constexpr int64_t kMaxHeadSize = 4096;

Result<Activation> parse_activation(const Json& name, std::string_view fallback);

}  // namespace kvsafe
