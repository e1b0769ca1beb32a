#include "model/vocabulary.h"

#include <array>
#include <cstdint>
#include <limits>
#include <unordered_set>

#include "model/unicode.h"

namespace kvsafe {
namespace {

constexpr int16_t kNoByte = -1;

// Printable Latin-1 characters stand for themselves, and the other 68 bytes follow from U+0100.
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 256 + 68> table{};
  table.fill(kNoByte);
  size_t next = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[printable ? byte : next++] = byte;
  }
  return table;
}();

}  // namespace

Result<Token> parse_token(const Json& id) {
  return id.integer(0, std::numeric_limits<int32_t>::max());
}

Result<Vocabulary> parse_vocabulary(const Json& vocab) {
  KVSAFE_ASSIGN(const auto spellings, vocab.keys());
  Vocabulary vocabulary(spellings.size());
  std::unordered_set<Token> seen(spellings.size());
  for (const std::string_view spelling : spellings) {
    const Json id = vocab[spelling];
    KVSAFE_ASSIGN(const Token token, parse_token(id));
    if (!seen.insert(token).second) return id.damaged("an id that no other token has");
    vocabulary.emplace(spelling, token);
  }
  return vocabulary;
}

std::optional<std::string> bytes_spelled_by(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code_point, size_bytes] = first_character(spelling);
    if (code_point >= kByteOfCharacter.size() || kByteOfCharacter[code_point] == kNoByte) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kByteOfCharacter[code_point]);
    spelling.remove_prefix(size_bytes);
  }
  return bytes;
}

}  // namespace kvsafe
