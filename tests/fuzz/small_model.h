#pragma once

#include "tests/support/checkpoint_writer.h"

namespace kvsafe::fuzz {

// About the least that has every part of a model, so that a run takes little time.
inline CheckpointSpec small_model(CheckpointSpec::Family family) {
  return {.family = family,
          .dtype = family == CheckpointSpec::Family::kGpt2 ? Dtype::kF32 : Dtype::kBf16,
          .vocab_size = 50,
          .context_tokens = 32,
          .layer_count = 1,
          .hidden_size = 4,
          .mlp_size = 3,
          .head_count = 2,
          .kv_head_count = 1,
          .head_size = 2,
          .window_tokens = 3};
}

}  // namespace kvsafe::fuzz
