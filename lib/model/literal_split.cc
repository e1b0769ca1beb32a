#include "model/literal_split.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "model/vocabulary.h"

namespace kvsafe {
namespace {

constexpr size_t kMaxLiterals = 65'536;

constexpr std::string_view kOperators = "()[]{}?*+^$.";
constexpr std::string_view kEscapable = "()[]{}?*+^$.|\\-&~# \t\n\r\v\f";  // As by re.escape().

size_t character_count(const AddedToken& literal) {
  return std::ranges::count_if(literal.text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// None if the pattern is more than a list.
std::optional<std::vector<AddedToken>> literals_of(std::string_view pattern) {
  std::vector<AddedToken> literals(1);
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '|') {
      if (literals.size() == kMaxLiterals) return std::nullopt;
      literals.emplace_back();
      continue;
    }
    if (pattern[at] == '\\') {
      ++at;
      if (at == pattern.size() || kEscapable.find(pattern[at]) == std::string_view::npos) {
        return std::nullopt;
      }
    } else if (kOperators.find(pattern[at]) != std::string_view::npos) {
      return std::nullopt;
    }
    literals.back().text += pattern[at];
    if (literals.back().text.size() > AddedToken::kMaxBytes) return std::nullopt;
  }
  // A pattern takes the first that matches, and the finder the longest.
  if (!std::ranges::is_sorted(literals, std::greater(), character_count)) return std::nullopt;
  if (literals.back().text.empty()) return std::nullopt;
  return literals;
}

}  // namespace

Result<LiteralSplit> LiteralSplit::parse(const Json& step) {
  KVSAFE_TRY(expect_text(step["type"], "Split"));
  KVSAFE_TRY(expect_text(step["behavior"], "Isolated"));
  KVSAFE_ASSIGN(const std::string_view pattern, step["pattern"]["Regex"].text(""));
  auto literals = literals_of(pattern);
  if (!literals) {
    return step["pattern"].unsupported(fmt::format(
        "it may list {} texts of {} bytes, longest first", kMaxLiterals, AddedToken::kMaxBytes));
  }
  LiteralSplit result;
  result.literals_ = AddedTokenFinder(std::move(*literals));
  return result;
}

void LiteralSplit::split(std::string_view text, const TextSink& sink) const {
  for (size_t at = 0; at < text.size();) {
    const AddedToken* literal = literals_.longest_at_start(text.substr(at));
    if (!literal) {
      ++at;
      continue;
    }
    if (at > 0) sink(text.substr(0, at));
    sink(literal->text);
    text.remove_prefix(std::exchange(at, 0) + literal->text.size());
  }
  if (!text.empty()) sink(text);
}

}  // namespace kvsafe
