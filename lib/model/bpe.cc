#include "model/bpe.h"

#include <algorithm>
#include <limits>
#include <utility>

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
  if (type != "BPE") return model["type"].unsupported(kUseByteLevelBpe);
  for (const char* field :
       {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback"}) {
    if (!model[field].is_off()) return model[field].unsupported(kUseByteLevelBpe);
  }
  return {};
}

Result<Bpe> Bpe::parse(const Json& model, const Vocabulary& vocabulary) {
  Bpe bpe;
  KVSAFE_ASSIGN(const bool ignore_merges, model["ignore_merges"].flag(false));
  for (const auto& [spelling, token] : vocabulary) {
    auto bytes = bytes_spelled_by(spelling);
    if (!bytes) continue;
    if (bytes->size() == 1) bpe.byte_tokens_[static_cast<uint8_t>(bytes->front())] = token;
    if (ignore_merges) {
      bpe.longest_whole_word_ = std::max(bpe.longest_whole_word_, bytes->size());
      bpe.whole_words_.emplace(std::move(*bytes), token);
    }
  }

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

Status Bpe::parse_merges(const Json& merges, const Vocabulary& vocabulary) {
  KVSAFE_ASSIGN(const size_t count, merges.length());
  ranks_.reserve(count);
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
  spell(word, scratch.symbols);
  if (scratch.symbols.empty()) return;
  merge(scratch);
  for (uint32_t at = 0; at != kNoSymbol; at = scratch.symbols[at].next) {
    out.push_back(scratch.symbols[at].token);
  }
}

// Makes a linked list with a symbol for each byte.
void Bpe::spell(std::string_view word, std::vector<Scratch::Symbol>& symbols) const {
  symbols.clear();
  symbols.reserve(word.size());
  bool after_unknown = false;
  for (const char byte : word) {
    const std::optional<Token>& known = byte_tokens_[static_cast<uint8_t>(byte)];
    if (known || (unknown_ && !(fuse_unknown_ && after_unknown))) {
      const uint32_t at = symbols.size();
      symbols.push_back({known ? *known : *unknown_, at == 0 ? kNoSymbol : at - 1, at + 1});
    }
    after_unknown = !known;
  }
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
