#include "model/pre_tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <string>

#include "base/invariant.h"

namespace kvsafe {
namespace {

constexpr size_t kMaxSteps = 8;

// Only these patterns are run: an unknown one could take exponential time, or mean something else
// to PCRE2 than to Oniguruma, for which it was written. Each matches at least a character wherever
// it starts, repeats only single characters (so needs no stack), and scans a run at most a few
// times. Check the same of any that you add.
constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3Pattern =  // GLM-4's too.
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenPattern =  // Mistral's, since Nemo.
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}|)"
    R"( ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::array kSplitPatterns = {kGpt2Pattern, kLlama3Pattern, kQwen2Pattern, kTekkenPattern};
constexpr std::string_view kEachDigitPattern = R"(\p{N}|\P{N}+)";
constexpr std::string_view kDigitRunsPattern = R"(\p{N}+|\P{N}+)";

// Spells out Oniguruma's \s. PCRE2's is either ASCII alone, or also has U+180E.
std::string in_pcre2_syntax(std::string_view pattern) {
  constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";
  std::string out;
  bool in_class = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern.substr(at, 2) == R"(\s)") {
      out += in_class ? std::string(kSpaces) : fmt::format("[{}]", kSpaces);
      ++at;
    } else if (pattern.substr(at, 2) == R"(\S)") {
      out += fmt::format("[^{}]", kSpaces);
      ++at;
    } else {
      if (pattern[at] == '[' || pattern[at] == ']') in_class = pattern[at] == '[';
      out += pattern[at];
    }
  }
  return out;
}

Result<std::string_view> split_pattern(const Json& step) {
  const Json regex = step["pattern"]["Regex"];
  KVSAFE_ASSIGN(const std::string_view pattern, regex.text(""));
  if (std::ranges::count(kSplitPatterns, pattern) == 0) {
    return regex.or_else(step["pattern"]).unsupported(kUseKnownBpe);
  }
  // Nothing lies between the matches, so removing what does is the same as isolating them.
  KVSAFE_ASSIGN(const std::string_view behavior, step["behavior"].text());
  KVSAFE_ASSIGN(const bool invert, step["invert"].flag(false));
  if (behavior != "Isolated" && !(behavior == "Removed" && invert)) {
    return step["behavior"].unsupported(kUseKnownBpe);
  }
  return pattern;
}

Result<std::string_view> pattern_of(const Json& step) {
  KVSAFE_ASSIGN(const std::string_view type, step["type"].text());
  if (type == "Split") return split_pattern(step);
  if (type != "Digits") return step["type"].unsupported(kUseKnownBpe);
  KVSAFE_ASSIGN(const bool individual, step["individual_digits"].flag(false));
  return individual ? kEachDigitPattern : kDigitRunsPattern;
}

}  // namespace

// PCRE2's working memory for one thread.
class PreTokenizer::Matcher {
 public:
  Matcher() {
    if (!data_ || !context_) throw std::bad_alloc();
    // The default limit counts backtracking steps, and a long run of spaces takes one each.
    pcre2_set_match_limit(context_.get(), UINT32_MAX);
  }

  // The size of the word that the text starts with.
  size_t word_bytes(const pcre2_code& regex, std::string_view text) {
    // Checking UTF-8 would scan the whole rest of the text for every word.
    const int result = pcre2_match(&regex, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                                   0, PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    if (result == PCRE2_ERROR_NOMEMORY) throw std::bad_alloc();
    const size_t end = result > 0 ? pcre2_get_ovector_pointer(data_.get())[1] : 0;
    invariant(end > 0, "a pattern matches wherever it starts");
    return end;
  }

 private:
  std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data_{
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> context_{
      pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

void PreTokenizer::FreeRegex::operator()(pcre2_code* regex) const { pcre2_code_free(regex); }

Result<PreTokenizer> PreTokenizer::parse(const Json& where, std::span<const Json> steps) {
  if (steps.size() > kMaxSteps) {
    return where.unsupported(fmt::format("it may have {} steps", kMaxSteps));
  }
  if (steps.empty() || steps.back()["type"].text() != "ByteLevel") {
    return parse_for_characters(steps);
  }
  PreTokenizer result;
  for (const Json& step : steps.first(steps.size() - 1)) {
    KVSAFE_ASSIGN(const std::string_view pattern, pattern_of(step));
    KVSAFE_TRY(result.add_step(pattern, false));
  }

  const Json& last = steps.back();
  KVSAFE_ASSIGN(const bool add_prefix_space, last["add_prefix_space"].flag(true));
  KVSAFE_ASSIGN(const bool use_regex, last["use_regex"].flag(true));
  KVSAFE_TRY(result.add_step(use_regex ? kGpt2Pattern : "", add_prefix_space));
  return result;
}

Result<PreTokenizer> PreTokenizer::parse_for_characters(std::span<const Json> steps) {
  PreTokenizer result;
  if (!steps.empty() && steps.front()["type"].text() == "Metaspace") {
    KVSAFE_ASSIGN(result.metaspace_, Metaspace::parse(steps.front()));
    steps = steps.subspan(1);
  }
  if (steps.empty()) return result;
  KVSAFE_ASSIGN(result.literal_split_, LiteralSplit::parse(steps.front()));
  if (steps.size() > 1) return steps[1]["type"].unsupported(kUseKnownBpe);
  return result;
}

// Not compiled to machine code: a guest should not ask its host for executable memory.
Status PreTokenizer::add_step(std::string_view pattern, bool add_prefix_space) {
  Step& step = steps_.emplace_back();
  step.add_prefix_space = add_prefix_space;
  if (pattern.empty()) return {};

  const std::string source = in_pcre2_syntax(pattern);
  int error = 0;
  PCRE2_SIZE error_offset = 0;
  step.regex.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                 PCRE2_UTF | PCRE2_ANCHORED, &error, &error_offset, nullptr));
  if (step.regex) return {};
  if (error == PCRE2_ERROR_HEAP_FAILED) throw std::bad_alloc();
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return fail(Code::kUnsupported, "this system's PCRE2 cannot compile the tokenizer's pattern: {}",
              reinterpret_cast<const char*>(message.data()));
}

void PreTokenizer::split(std::string_view text, bool is_first, const TextSink& sink) const {
  if (text.empty()) return;
  if (metaspace_) {
    return metaspace_->split(text, is_first,
                             [&](std::string_view word) { literal_split_.split(word, sink); });
  }
  if (steps_.empty()) return literal_split_.split(text, sink);
  Matcher matcher;
  split_from(steps_, text, matcher, sink);
}

void PreTokenizer::split_from(std::span<const Step> steps, std::string_view text, Matcher& matcher,
                              const TextSink& sink) {
  if (steps.empty()) return sink(text);
  const Step& step = steps.front();
  std::string spaced;
  if (step.add_prefix_space && !text.starts_with(' ')) text = spaced.append(" ").append(text);
  while (!text.empty()) {
    const size_t size = step.regex ? matcher.word_bytes(*step.regex, text) : text.size();
    split_from(steps.subspan(1), text.substr(0, size), matcher, sink);
    text.remove_prefix(size);
  }
}

}  // namespace kvsafe
