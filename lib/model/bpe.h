#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/result.h"
#include "base/types.h"
#include "model/json.h"
#include "model/vocabulary.h"

namespace kvsafe {

// Byte-pair encoding of one word at a time.
class Bpe {
 public:
  // Working memory, reused from word to word: 28 bytes for each byte of the longest.
  struct Scratch {
    struct Symbol {
      Token token;
      uint32_t previous;
      uint32_t next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> tournament;
  };

  // Refuses a `model` that is not plain BPE. Call it first: other kinds have other vocabularies.
  static Status check_kind(const Json& model);
  static Result<Bpe> parse(const Json& model, const Vocabulary& vocabulary, Alphabet alphabet);

  // Appends the tokens of a word of less than 2 GiB, in O(n log n) time.
  void encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const;

  // A word can spell a special token, and merges can build one. Once it knows of them, it can put
  // their letters in their place, in `tokens` from `first` on.
  void note_special(const std::unordered_set<Token>& special, const Vocabulary& vocabulary);
  void spell_out_special(std::vector<Token>& tokens, size_t first) const;

 private:
  std::optional<std::string> text_of(std::string_view spelling) const;
  Status parse_alphabet(const Json& model, const Vocabulary& vocabulary);
  Status parse_merges(const Json& merges, const Vocabulary& vocabulary);
  size_t first_part_bytes(std::string_view word) const;
  std::optional<Token> token_of(std::string_view letter) const;
  void spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const;
  uint64_t merge_key(const std::vector<Scratch::Symbol>& symbols, uint32_t position) const;
  void merge(Scratch& scratch) const;

  Alphabet alphabet_ = Alphabet::kBytes;
  std::unordered_map<char32_t, Token> character_tokens_;
  // The alphabet itself, or what a character with no token falls back on.
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::optional<Token> unknown_;  // For what neither covers. If none, that is dropped.
  bool fuse_unknown_ = false;
  bool cuts_at_marks_ = false;  // No merge joins kSpaceMark to another character before it.
  std::unordered_map<uint64_t, uint32_t> ranks_;        // By pair of tokens. The lowest goes first.
  std::vector<Token> merged_;                           // By rank.
  std::unordered_map<std::string, Token> whole_words_;  // Empty without ignore_merges.
  size_t longest_whole_word_ = 0;
  std::unordered_map<Token, std::vector<Token>> special_letters_;
};

}  // namespace kvsafe
