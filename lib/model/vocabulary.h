#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/result.h"
#include "base/types.h"
#include "model/json.h"

namespace kvsafe {

// The way out of every kind of tokenizer that we lack.
constexpr std::string_view kUseByteLevelBpe =
    "use byte-level BPE as in GPT-2, Llama 3 or Qwen2, or tokenize elsewhere and pass token ids";

// A tokenizer.json's ids by spelling. Its views last as long as the document.
using Vocabulary = std::unordered_map<std::string_view, Token>;

Result<Vocabulary> parse_vocabulary(const Json& vocab);
Result<Token> parse_token(const Json& id);

// Byte-level vocabularies spell each byte as one printable character, such as "Ġ" for a space.
// None if the spelling has a character outside that alphabet.
std::optional<std::string> bytes_spelled_by(std::string_view spelling);

}  // namespace kvsafe
