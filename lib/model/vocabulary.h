#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/result.h"
#include "base/types.h"
#include "model/json.h"

namespace kvsafe {

// The way out of every kind of tokenizer that we lack.
inline constexpr std::string_view kUseKnownBpe =
    "use BPE as in GPT-2, Llama, Mistral or Qwen2, or tokenize elsewhere and pass token ids";

// Refuse, with that advice, a field other than `expected`, or a Replace step that does another job.
Status expect_text(const Json& field, std::string_view expected);
Status expect_replacement(const Json& step, std::string_view from, std::string_view to);

// What merging starts from: bytes in byte-level BPE, and characters in SentencePiece's kind.
enum class Alphabet { kBytes, kCharacters };

// A tokenizer.json's ids by spelling. Its views last as long as the document.
using Vocabulary = std::unordered_map<std::string_view, Token>;

Result<Vocabulary> parse_vocabulary(const Json& vocab);
Result<Token> parse_token(const Json& id);

// Byte-level vocabularies spell each byte as one printable character, such as "Ġ" for a space.
// None if the spelling has a character outside that alphabet.
std::optional<std::string> bytes_spelled_by(std::string_view spelling);

// Vocabularies of characters spell a space as "▁".
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";
bool starts_with_space_or_mark(std::string_view text);
std::string with_spaces_marked(std::string_view prefix, std::string_view text);
std::string with_spaces_restored(std::string_view spelling);

// They spell the bytes of a character that they lack as tokens such as "<0x0A>".
std::string fallback_spelling(uint8_t byte);
std::optional<uint8_t> fallback_byte(std::string_view spelling);

}  // namespace kvsafe
