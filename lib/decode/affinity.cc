#include "decode/affinity.h"

#include <array>
#include <bit>

#include "base/hash.h"
#include "pool/label.h"

namespace kvsafe {
namespace {

constexpr size_t kSlotCount = 16384;

}  // namespace

uint64_t hash_pair(uint64_t first, uint64_t second) {
  const std::array fields = {first, second};
  return hash64(std::as_bytes(std::span(fields)));
}

Affinity::Affinity(Entropy& entropy) : key_(entropy.draw<uint64_t>()) {}

size_t Affinity::place_of(const Prefix& prefix) const {
  return hash_pair(key_, prefix.hash) % kSlotCount;
}

std::vector<Affinity::Prefix> Affinity::prefixes_of(const Prompt& prompt, uint64_t page_tokens) {
  const std::vector<uint64_t> hashes = page_hashes(prompt, page_tokens);
  std::vector<Prefix> prefixes;
  for (uint64_t count = 1; count <= hashes.size(); count += divide_up(std::bit_floor(count), 2)) {
    prefixes.push_back({hashes[count - 1], count * page_tokens});
  }
  return prefixes;
}

void Affinity::remember(std::span<const Prefix> prefixes, PeerId peer) {
  for (const Prefix& prefix : prefixes) {
    slots_.resize(kSlotCount);
    slots_[place_of(prefix)] = {prefix.hash, peer};
  }
}

uint64_t Affinity::tokens_at(std::span<const Prefix> prefixes, PeerId peer) const {
  if (slots_.empty()) return 0;
  uint64_t longest = 0;
  for (const Prefix& prefix : prefixes) {
    const Slot& slot = slots_[place_of(prefix)];
    if (slot.hash == prefix.hash && slot.peer == peer) longest = prefix.token_count;
  }
  return longest;
}

}  // namespace kvsafe
