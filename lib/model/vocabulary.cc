#include "model/vocabulary.h"

#include <algorithm>
#include <array>
#include <charconv>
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

Status expect_text(const Json& field, std::string_view expected) {
  if (field.text() == expected) return {};
  return field.unsupported(kUseKnownBpe);
}

Status expect_replacement(const Json& step, std::string_view from, std::string_view to) {
  if (step["pattern"]["String"].text() != from) return step["pattern"].unsupported(kUseKnownBpe);
  return expect_text(step["content"], to);
}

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

bool starts_with_space_or_mark(std::string_view text) {
  return text.starts_with(' ') || text.starts_with(kSpaceMark);
}

std::string with_spaces_marked(std::string_view prefix, std::string_view text) {
  std::string out(prefix);
  out.reserve(prefix.size() + text.size() +
              std::ranges::count(text, ' ') * (kSpaceMark.size() - 1));
  for (const char byte : text) out += byte == ' ' ? kSpaceMark : std::string_view(&byte, 1);
  return out;
}

std::string with_spaces_restored(std::string_view spelling) {
  std::string out;
  while (!spelling.empty()) {
    const bool is_mark = spelling.starts_with(kSpaceMark);
    out += is_mark ? ' ' : spelling.front();
    spelling.remove_prefix(is_mark ? kSpaceMark.size() : 1);
  }
  return out;
}

std::string fallback_spelling(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

std::optional<uint8_t> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return byte;
}

}  // namespace kvsafe
