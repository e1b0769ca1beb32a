#include "base/utf8.h"

#include <algorithm>
#include <cstdint>

namespace kvsafe {
namespace {

constexpr size_t kMaxCharacterBytes = 4;

struct Sequence {
  enum class Kind { kWhole, kCutShort, kIllFormed };
  Kind kind;
  size_t size_bytes;
};

// The character, or the longest start of one, that non-empty text begins with.
Sequence first_sequence(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Sequence::Kind::kWhole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::Kind::kIllFormed, 1};

  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values above U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {Sequence::Kind::kCutShort, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Sequence::Kind::kIllFormed, i};
    low = 0x80;
    high = 0xBF;
  }
  return {Sequence::Kind::kWhole, size};
}

}  // namespace

std::string_view utf8_prefix(std::string_view text, size_t max_bytes) {
  return text.size() <= max_bytes ? text : utf8_settled_prefix(text.substr(0, max_bytes));
}

std::string_view utf8_valid_prefix(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const Sequence next = first_sequence(text.substr(size));
    if (next.kind != Sequence::Kind::kWhole) break;
    size += next.size_bytes;
  }
  return text.substr(0, size);
}

std::string_view utf8_settled_prefix(std::string_view text) {
  const size_t tail_bytes = std::min(text.size(), kMaxCharacterBytes - 1);
  for (size_t at = text.size() - tail_bytes; at < text.size(); ++at) {
    if (first_sequence(text.substr(at)).kind == Sequence::Kind::kCutShort) {
      return text.substr(0, at);
    }
  }
  return text;
}

std::string utf8_repaired(std::string_view text) {
  std::string repaired;
  repaired.reserve(text.size());
  while (!text.empty()) {
    const Sequence next = first_sequence(text);
    repaired += next.kind == Sequence::Kind::kWhole ? text.substr(0, next.size_bytes) : "\uFFFD";
    text.remove_prefix(next.size_bytes);
  }
  return repaired;
}

}  // namespace kvsafe
