#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"
#include "model/json.h"

namespace kvsafe {

// The inverse frequencies of plain, linear or llama3 RoPE, from either spelling of the config.
Result<std::vector<float>> rope_frequencies(const Json& config, uint32_t head_size,
                                            uint32_t context_tokens);

}  // namespace kvsafe
