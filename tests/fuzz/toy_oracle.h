#pragma once

#include <algorithm>
#include <vector>

#include "tests/support/toy_model.h"

namespace kvsafe::fuzz {

// The logits that the toy model gives after `tokens`, computed without the library.
inline std::vector<float> toy_logits(const std::vector<uint32_t>& tokens) {
  std::vector<kvsafe_plane> planes = toy::planes();
  std::vector<uint64_t> memory(tokens.size() * toy::kTokenBytes / sizeof(uint64_t));
  uint64_t* next = memory.data();
  for (kvsafe_plane& plane : planes) {
    plane.base = next;
    plane.head_stride = sizeof(uint64_t);
    plane.token_stride = toy::kTokenBytes;
    next += plane.head_count;
  }
  const uint32_t page = 0;
  const std::vector<const uint32_t*> tables(toy::kGroupCount, &page);
  std::vector<float> logits(toy::kVocabSize);
  const kvsafe_sequence sequence{.tokens = tokens.data(),
                                 .token_count = tokens.size(),
                                 .page_tables = tables.data(),
                                 .logits = logits.data()};
  toy::run_step(toy::layout_of(planes, tokens.size()),
                {.sequences = &sequence, .sequence_count = 1});
  return logits;
}

inline uint32_t greedy_toy_token(const std::vector<uint32_t>& tokens) {
  const std::vector<float> logits = toy_logits(tokens);
  return std::ranges::max_element(logits) - logits.begin();
}

}  // namespace kvsafe::fuzz
