#include "tests/replay/model.h"

#include <algorithm>
#include <array>

#include "tests/replay/incident.h"

namespace kvsafe::replay {
namespace {

constexpr uint32_t kTokensPerTenant = 64;
constexpr Slot kTokenMask = 0xffff;

uint64_t mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15 + 1;
  return state ^ (state >> 29);
}

Slot slot_after(Slot previous, uint32_t token) {
  return (mix(mix(previous, 0), token) & ~kTokenMask) | token;
}

Logits logits_of(uint64_t digest) {
  Logits logits(kVocabSize);
  for (uint64_t token = 0; token < kVocabSize; ++token) {
    logits[token] = static_cast<float>(mix(mix(digest, token), 0) >> 40) / (1 << 22);
  }
  return logits;
}

}  // namespace

std::string_view name_of(Tenant tenant) {
  constexpr std::array kNames{"nobody", "Alice", "Bob", "Carol", "Dave", "Erin"};
  return kNames.at(static_cast<size_t>(tenant));
}

Tenant author_of(uint32_t token) { return Tenant{token / kTokensPerTenant}; }

uint32_t token_in(Slot slot) { return static_cast<uint32_t>(slot & kTokenMask); }

Tokens prompt_of(Tenant tenant, uint64_t token_count) {
  const uint32_t first = static_cast<uint32_t>(tenant) * kTokensPerTenant;
  Tokens tokens(token_count);
  uint64_t state = mix(first, token_count);
  for (uint32_t& token : tokens) {
    state = mix(state, 0);
    token = first + static_cast<uint32_t>(state % kTokensPerTenant);
  }
  return tokens;
}

uint64_t count_slots_of(Tenant tenant, std::span<const Slot> slots) {
  return std::ranges::count(slots, tenant, [](Slot slot) { return author_of(token_in(slot)); });
}

kvsafe_layout layout_of(uint64_t page_count) {
  static constexpr kvsafe_plane kPlane{
      .struct_size = sizeof(kvsafe_plane), .dtype = KVSAFE_DTYPE_U8, .head_size = sizeof(Slot)};
  return {.struct_size = sizeof(kvsafe_layout),
          .planes = &kPlane,
          .plane_count = 1,
          .plane_stride = sizeof(kvsafe_plane),
          .page_count = page_count,
          .page_tokens = kPageTokens};
}

Slot& Pages::operator[](uint64_t position) const {
  return memory[uint64_t{table[position / kPageTokens]} * kPageTokens + position % kPageTokens];
}

void write_kv(Pages pages, uint64_t first_position, std::span<const uint32_t> tokens) {
  uint64_t position = first_position;
  Slot slot = position == 0 ? 0 : pages[position - 1];
  for (const uint32_t token : tokens) pages[position++] = slot = slot_after(slot, token);
}

Logits attend(Pages pages, uint64_t position_count) {
  uint64_t digest = 0;
  for (uint64_t start = 0; start < position_count; start += kPageTokens) {
    const std::span page(&pages[start], std::min<uint64_t>(kPageTokens, position_count - start));
    for (const Slot slot : page) digest = mix(digest, slot);
  }
  return logits_of(digest);
}

uint32_t greedy_token(const Logits& logits) {
  return static_cast<uint32_t>(std::ranges::max_element(logits) - logits.begin());
}

bool are_identical(const Logits& left, const Logits& right) {
  return std::ranges::equal(std::as_bytes(std::span(left)), std::as_bytes(std::span(right)));
}

std::vector<Logits> exact_reply(std::span<const uint32_t> prompt, uint64_t token_count) {
  Slot slot = 0;
  uint64_t digest = 0;
  const auto read = [&](uint32_t token) {
    slot = slot_after(slot, token);
    digest = mix(digest, slot);
  };
  std::ranges::for_each(prompt, read);
  std::vector<Logits> reply;
  while (reply.size() < token_count) read(greedy_token(reply.emplace_back(logits_of(digest))));
  return reply;
}

}  // namespace kvsafe::replay
