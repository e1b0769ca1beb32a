#pragma once

#include <span>
#include <vector>

#include "model/checkpoint.h"

namespace kvsafe {

// The logits after each token, straight from the description: in double precision, with no pages,
// tiles or threads. The checkpoint's weights are F32.
std::vector<std::vector<double>> reference_logits(const Checkpoint& checkpoint,
                                                  std::span<const Token> tokens);

}  // namespace kvsafe
