#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "kvsafe.h"

// A model that can afford a million tokens, which the toy model's quadratic prefill cannot. A slot
// holds its token and a hash of the slot before, and the logits digest every slot of the context.
// Each step of that digest is a bijection, so changing any one slot changes the result.
namespace kvsafe::replay {

using Slot = uint64_t;
using Tokens = std::vector<uint32_t>;
using Logits = std::vector<float>;

inline constexpr const char* kModelId = "replay";
inline constexpr uint64_t kVocabSize = 512;

// Each tenant writes prompts in its own part of the vocabulary, so a slot shows whose it is.
enum class Tenant : uint32_t { kNobody, kAlice, kBob, kCarol, kDave, kErin };

std::string_view name_of(Tenant tenant);
Tenant author_of(uint32_t token);
uint32_t token_in(Slot slot);
Tokens prompt_of(Tenant tenant, uint64_t token_count);
uint64_t count_slots_of(Tenant tenant, std::span<const Slot> slots);

// One plane of slots.
kvsafe_layout layout_of(uint64_t page_count);

// One request's view of a pool's memory.
struct Pages {
  Slot& operator[](uint64_t position) const;

  Slot* memory;
  const uint32_t* table;
};

// The two kernels. Neither touches a slot past the last token.
void write_kv(Pages pages, uint64_t first_position, std::span<const uint32_t> tokens);
Logits attend(Pages pages, uint64_t position_count);

uint32_t greedy_token(const Logits& logits);
bool are_identical(const Logits& left, const Logits& right);

// The oracle: the logits of each token of the greedy reply, with no library and no pages.
std::vector<Logits> exact_reply(std::span<const uint32_t> prompt, uint64_t token_count);

}  // namespace kvsafe::replay
