#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.h"
#include "model/description.h"
#include "model/json.h"

namespace kvsafe {

// What a family's RoPE is, whatever its config says.
struct RopeKind {
  RopePairs pairs = RopePairs::kHalves;
  // The default of partial_rotary_factor, for a family that can turn part of a head.
  std::optional<double> fraction;
};

// The inverse frequencies of plain, linear or llama3 RoPE, from either spelling of the config.
Result<std::vector<float>> rope_frequencies(const Json& config, const RopeKind& kind,
                                            uint32_t head_size, uint32_t context_tokens);

}  // namespace kvsafe
