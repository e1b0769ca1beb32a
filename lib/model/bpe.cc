#include "model/bpe.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "model/unicode.h"

namespace kvsafe {
namespace {

constexpr uint32_t kNoSymbol = std::numeric_limits<uint32_t>::max();
constexpr uint64_t kNoMerge = std::numeric_limits<uint64_t>::max();

constexpr uint64_t pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

// A merge is written as ["left", "right"], or in older files as "left right".
Result<std::pair<std::string_view, std::string_view>> parse_pair(const Json& merge) {
  if (merge.is_array()) {
    if (*merge.length() != 2) return merge.damaged("two tokens");
    KVSAFE_ASSIGN(const std::string_view left, merge[0].text());
    KVSAFE_ASSIGN(const std::string_view right, merge[1].text());
    return std::pair(left, right);
  }
  KVSAFE_ASSIGN(const std::string_view text, merge.text());
  if (std::ranges::count(text, ' ') != 1) return merge.damaged("two tokens");
  const size_t space = text.find(' ');
  return std::pair(text.substr(0, space), text.substr(space + 1));
}

}  // namespace

Status Bpe::check_kind(const Json& model) {
  KVSAFE_TRY(model.keys());
  // The oldest files name no type.
  KVSAFE_ASSIGN(const std::string_view type, model["type"].text("BPE"));
  if (type != "BPE") return model["type"].unsupported(kUseKnownBpe);
  for (const char* field : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[field].is_off()) return model[field].unsupported(kUseKnownBpe);
  }
  return {};
}

Result<Bpe> Bpe::parse(const Json& model, const Vocabulary& vocabulary, Alphabet alphabet) {
  Bpe bpe;
  bpe.alphabet_ = alphabet;
  KVSAFE_TRY(bpe.parse_alphabet(model, vocabulary));

  const Json unknown = model["unk_token"];
  if (!unknown.is_null() && std::ranges::count(bpe.byte_tokens_, std::optional<Token>()) > 0) {
    KVSAFE_ASSIGN(const std::string_view spelling, unknown.text());
    if (!vocabulary.contains(spelling)) return unknown.damaged("in the vocabulary");
    bpe.unknown_ = vocabulary.at(spelling);
    KVSAFE_ASSIGN(bpe.fuse_unknown_, model["fuse_unk"].flag(false));
  }
  KVSAFE_TRY(bpe.parse_merges(model["merges"], vocabulary));
  return bpe;
}

std::optional<std::string> Bpe::text_of(std::string_view spelling) const {
  return alphabet_ == Alphabet::kBytes ? bytes_spelled_by(spelling) : std::string(spelling);
}

// Finds the tokens that a word starts out as.
Status Bpe::parse_alphabet(const Json& model, const Vocabulary& vocabulary) {
  KVSAFE_ASSIGN(const bool ignore_merges, model["ignore_merges"].flag(false));
  for (const auto& [spelling, token] : vocabulary) {
    auto text = text_of(spelling);
    if (!text || text->empty()) continue;
    if (alphabet_ == Alphabet::kBytes) {
      if (text->size() == 1) byte_tokens_[static_cast<uint8_t>(text->front())] = token;
    } else if (const Character first = first_character(*text); first.size_bytes == text->size()) {
      character_tokens_.emplace(first.code_point, token);
    }
    if (ignore_merges) {
      longest_whole_word_ = std::max(longest_whole_word_, text->size());
      whole_words_.emplace(std::move(*text), token);
    }
  }

  KVSAFE_ASSIGN(const bool byte_fallback, model["byte_fallback"].flag(false));
  if (!byte_fallback) return {};
  if (alphabet_ == Alphabet::kBytes) {
    // With a token for every byte, nothing ever falls back.
    if (std::ranges::count(byte_tokens_, std::optional<Token>()) == 0) return {};
    return model["byte_fallback"].unsupported(kUseKnownBpe);
  }
  for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
    const auto found = vocabulary.find(fallback_spelling(byte));
    if (found != vocabulary.end()) byte_tokens_[byte] = found->second;
  }
  return {};
}

Status Bpe::parse_merges(const Json& merges, const Vocabulary& vocabulary) {
  KVSAFE_ASSIGN(const size_t count, merges.length());
  ranks_.reserve(count);
  cuts_at_marks_ = alphabet_ == Alphabet::kCharacters && vocabulary.contains(kSpaceMark);
  for (size_t i = 0; i < count; ++i) {
    KVSAFE_ASSIGN(const auto pair, parse_pair(merges[i]));
    const auto left = vocabulary.find(pair.first);
    const auto right = vocabulary.find(pair.second);
    const auto both = vocabulary.find(std::string(pair.first).append(pair.second));
    if (left == vocabulary.end() || right == vocabulary.end() || both == vocabulary.end()) {
      return merges[i].damaged("two tokens of the vocabulary that together make a third");
    }
    ranks_[pack(left->second, right->second)] = merged_.size();
    merged_.push_back(both->second);
    if (pair.second.starts_with(kSpaceMark) && !pair.first.ends_with(kSpaceMark)) {
      cuts_at_marks_ = false;
    }
  }
  return {};
}

void Bpe::encode(std::string_view word, Scratch& scratch, std::vector<Token>& out) const {
  if (word.size() <= longest_whole_word_) {
    if (const auto whole = whole_words_.find(std::string(word)); whole != whole_words_.end()) {
      out.push_back(whole->second);
      return;
    }
  }
  while (!word.empty()) {
    const std::string_view part = word.substr(0, first_part_bytes(word));
    word.remove_prefix(part.size());
    spell(part, scratch.symbols);
    if (scratch.symbols.empty()) continue;
    merge(scratch);
    for (uint32_t at = 0; at != kNoSymbol; at = scratch.symbols[at].next) {
      out.push_back(scratch.symbols[at].token);
    }
  }
}

// The unknown token is what it is meant to be wherever it comes.
void Bpe::note_special(const std::unordered_set<Token>& special, const Vocabulary& vocabulary) {
  std::vector<Scratch::Symbol> symbols;
  for (const auto& [spelling, token] : vocabulary) {
    if (!special.contains(token) || token == unknown_) continue;
    spell(text_of(spelling).value_or(""), symbols);
    std::vector<Token>& letters = special_letters_[token];
    for (const Scratch::Symbol& symbol : symbols) {
      if (!special.contains(symbol.token)) letters.push_back(symbol.token);
    }
  }
}

void Bpe::spell_out_special(std::vector<Token>& tokens, size_t first) const {
  const auto is_special = [&](Token token) { return special_letters_.contains(token); };
  const auto from = std::ranges::find_if(tokens.begin() + static_cast<ptrdiff_t>(first),
                                         tokens.end(), is_special);
  const std::vector<Token> rest(from, tokens.end());
  tokens.erase(from, tokens.end());
  for (const Token token : rest) {
    if (is_special(token)) {
      std::ranges::copy(special_letters_.at(token), std::back_inserter(tokens));
    } else {
      tokens.push_back(token);
    }
  }
}

// SentencePiece's kind takes a whole text as one word. Cutting it where no merge can cross gives
// the same tokens, and needs memory only for the longest part.
size_t Bpe::first_part_bytes(std::string_view word) const {
  if (!cuts_at_marks_) return word.size();
  for (size_t at = word.find(kSpaceMark, 1); at < word.size(); at = word.find(kSpaceMark, at + 1)) {
    const std::string_view part = word.substr(0, at);
    // A character with no token may be dropped, which could bring two marks together.
    if (!part.ends_with(kSpaceMark) &&
        character_tokens_.contains(last_character(part).code_point)) {
      return at;
    }
  }
  return word.size();
}

// A letter is one byte or one character, as the alphabet has it.
std::optional<Token> Bpe::token_of(std::string_view letter) const {
  if (alphabet_ == Alphabet::kBytes) return byte_tokens_[static_cast<uint8_t>(letter.front())];
  const auto found = character_tokens_.find(first_character(letter).code_point);
  return found == character_tokens_.end() ? std::nullopt : std::optional(found->second);
}

// Makes a linked list with at most a symbol for each byte.
void Bpe::spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const {
  symbols.clear();
  symbols.reserve(word.size());
  const auto append = [&](Token token) {
    const uint32_t at = symbols.size();
    symbols.push_back({token, at == 0 ? kNoSymbol : at - 1, at + 1});
  };
  const auto byte_token = [&](char byte) { return byte_tokens_[static_cast<uint8_t>(byte)]; };
  const auto has_byte_token = [&](char byte) { return byte_token(byte).has_value(); };
  // As in `tokenizers`, an unknown token waits for the next known letter, so bytes overtake it.
  bool unknown_waits = false;
  const auto stop_waiting = [&] {
    if (std::exchange(unknown_waits, false) && unknown_) append(*unknown_);
  };

  while (!word.empty()) {
    const std::string_view letter =
        word.substr(0, alphabet_ == Alphabet::kBytes ? 1 : first_character(word).size_bytes);
    word.remove_prefix(letter.size());
    if (const std::optional<Token> known = token_of(letter)) {
      stop_waiting();
      append(*known);
    } else if (std::ranges::all_of(letter, has_byte_token)) {
      for (const char byte : letter) append(*byte_token(byte));
    } else {
      if (!fuse_unknown_) stop_waiting();
      unknown_waits = true;
    }
  }
  stop_waiting();
  if (!symbols.empty()) symbols.back().next = kNoSymbol;
}

// Orders the merge of a symbol with its successor: by rank, and then leftmost first.
uint64_t Bpe::merge_key(const std::vector<Scratch::Symbol>& symbols, uint32_t position) const {
  const Scratch::Symbol& left = symbols[position];
  if (left.next == kNoSymbol) return kNoMerge;
  const auto rank = ranks_.find(pack(left.token, symbols[left.next].token));
  return rank == ranks_.end() ? kNoMerge : pack(rank->second, position);
}

// The keys are the leaves of a tournament tree, whose root is the next merge. Unlike a heap it
// never holds a stale entry, and neighbouring merges stay in the cache.
void Bpe::merge(Scratch& scratch) const {
  auto& symbols = scratch.symbols;
  auto& tree = scratch.tournament;
  const size_t count = symbols.size();
  const auto play = [&](size_t node) { tree[node] = std::min(tree[2 * node], tree[2 * node + 1]); };
  const auto update = [&](uint32_t position, uint64_t key) {
    tree[count + position] = key;
    for (size_t node = (count + position) / 2; node > 0; node /= 2) play(node);
  };

  tree.resize(2 * count);
  for (uint32_t at = 0; at < count; ++at) tree[count + at] = merge_key(symbols, at);
  for (size_t node = count - 1; node > 0; --node) play(node);

  while (tree[1] != kNoMerge) {
    const auto position = static_cast<uint32_t>(tree[1]);
    Scratch::Symbol& left = symbols[position];
    const uint32_t absorbed = left.next;
    left.token = merged_[tree[1] >> 32];
    left.next = symbols[absorbed].next;
    if (left.next != kNoSymbol) symbols[left.next].previous = position;

    update(absorbed, kNoMerge);
    update(position, merge_key(symbols, position));
    if (left.previous != kNoSymbol) update(left.previous, merge_key(symbols, left.previous));
  }
}

}  // namespace kvsafe
