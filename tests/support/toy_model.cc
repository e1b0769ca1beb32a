#include "tests/support/toy_model.h"

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace kvsafe::toy {
namespace {

uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15 + 1;
  return state ^ (state >> 29);
}

// Each head of each plane is one 64-bit word.
template <typename Visit>
void for_each_word(const kvsafe_layout& layout, const kvsafe_sequence& sequence, uint64_t position,
                   Visit visit) {
  for (size_t index = 0; index < layout.plane_count; ++index) {
    const kvsafe_plane& plane = layout.planes[index];
    const uint64_t page = sequence.page_tables[plane.group][position / layout.page_tokens];
    for (uint64_t head = 0; head < plane.head_count; ++head) {
      visit(static_cast<std::byte*>(plane.base) + page * plane.page_stride +
            position % layout.page_tokens * plane.token_stride + head * plane.head_stride);
    }
  }
}

uint64_t load(const std::byte* address) {
  uint64_t word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
}

std::array<float, kVocabSize> logits_of(uint64_t state) {
  std::array<float, kVocabSize> logits{};
  for (uint64_t token = 0; token < kVocabSize; ++token) {
    logits[token] = static_cast<float>(mix(state, token) >> 40) / (1 << 22);
  }
  return logits;
}

void run_sequence(const kvsafe_layout& layout, const kvsafe_sequence& sequence,
                  const Flaws& flaws) {
  const uint64_t end = sequence.first_position + sequence.token_count;
  uint64_t state = 0;
  for (uint64_t position = 0; position < end; ++position) {
    for_each_word(layout, sequence, position, [&](std::byte* address) {
      if (position >= sequence.first_position && position != flaws.unwritten_position) {
        const uint64_t word = mix(state, sequence.tokens[position - sequence.first_position]);
        std::memcpy(address, &word, sizeof word);
      }
      state = mix(state, load(address));
    });
  }
  for (uint64_t position = end; flaws.reads_tail && position % layout.page_tokens != 0;
       ++position) {
    for_each_word(layout, sequence, position, [&](std::byte* address) { state += load(address); });
  }
  if (sequence.logits) std::ranges::copy(logits_of(state), sequence.logits);
}

}  // namespace

std::vector<kvsafe_plane> planes() {
  constexpr size_t kSize = sizeof(kvsafe_plane);
  return {{.struct_size = kSize, .dtype = KVSAFE_DTYPE_F16, .head_count = 2, .head_size = 4},
          {.struct_size = kSize, .dtype = KVSAFE_DTYPE_F32, .head_count = 1, .head_size = 2},
          {.struct_size = kSize,
           .dtype = KVSAFE_DTYPE_U8,
           .head_count = 1,
           .head_size = 8,
           .group = 1}};
}

kvsafe_layout layout_of(const std::vector<kvsafe_plane>& planes, uint32_t page_tokens,
                        uint64_t page_count) {
  return {.struct_size = sizeof(kvsafe_layout),
          .planes = planes.data(),
          .plane_count = planes.size(),
          .plane_stride = sizeof(kvsafe_plane),
          .page_count = page_count,
          .page_tokens = page_tokens};
}

void run_step(const kvsafe_layout& layout, const kvsafe_step& step, const Flaws& flaws) {
  for (size_t index = 0; index < step.sequence_count; ++index) {
    run_sequence(layout, step.sequences[index], flaws);
  }
}

void Alone::feed(uint32_t token) {
  for (uint64_t word = 0; word < word_count_; ++word) state_ = mix(state_, mix(state_, token));
}

std::array<float, kVocabSize> Alone::logits() const { return logits_of(state_); }

std::vector<uint32_t> prompt(uint64_t token_count, uint32_t seed) {
  std::vector<uint32_t> tokens(token_count);
  for (uint64_t position = 0; position < token_count; ++position) {
    tokens[position] = static_cast<uint32_t>(mix(mix(seed, 1), position) % kVocabSize);
  }
  return tokens;
}

}  // namespace kvsafe::toy
