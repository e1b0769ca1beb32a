#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "model/json.h"
#include "model/literal_split.h"
#include "model/metaspace.h"
#include "model/unicode.h"
#include "model/vocabulary.h"

struct pcre2_real_code_8;

namespace kvsafe {

// Cuts text into the words that BPE then encodes one by one.
class PreTokenizer {
 public:
  // For an alphabet of bytes, takes Split and Digits steps and then ByteLevel. For one of
  // characters, takes a Metaspace, a LiteralSplit, both in that order, or neither. `where` is for
  // errors.
  static Result<PreTokenizer> parse(const Json& where, std::span<const Json> steps);

  Alphabet alphabet() const { return steps_.empty() ? Alphabet::kCharacters : Alphabet::kBytes; }

  // Passes on the words of valid UTF-8, in order and in linear time. `is_first` says that nothing
  // in the prompt, not even an added token, comes before this text.
  void split(std::string_view text, bool is_first, const TextSink& sink) const;

 private:
  struct FreeRegex {
    void operator()(pcre2_real_code_8* regex) const;
  };
  struct Step {
    bool add_prefix_space = false;
    std::unique_ptr<pcre2_real_code_8, FreeRegex> regex;  // If null, the text is one word.
  };
  class Matcher;

  static Result<PreTokenizer> parse_for_characters(std::span<const Json> steps);
  Status add_step(std::string_view pattern, bool add_prefix_space);
  static void split_from(std::span<const Step> steps, std::string_view text, Matcher& matcher,
                         const TextSink& sink);

  std::vector<Step> steps_;  // Empty unless byte-level.
  std::optional<Metaspace> metaspace_;
  LiteralSplit literal_split_;
};

}  // namespace kvsafe
