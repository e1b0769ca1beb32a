#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "model/json.h"
#include "model/unicode.h"

struct pcre2_real_code_8;

namespace kvsafe {

// Cuts text into the words that BPE then encodes one by one.
class PreTokenizer {
 public:
  // Takes Split and Digits steps, and then one ByteLevel. `where` is for errors.
  static Result<PreTokenizer> parse(const Json& where, std::span<const Json> steps);

  // Passes on the words of valid UTF-8, in order and in linear time.
  void split(std::string_view text, const TextSink& sink) const;

 private:
  struct FreeRegex {
    void operator()(pcre2_real_code_8* regex) const;
  };
  struct Step {
    bool add_prefix_space = false;
    std::unique_ptr<pcre2_real_code_8, FreeRegex> regex;  // If null, the text is one word.
  };
  class Matcher;

  Status add_step(std::string_view pattern, bool add_prefix_space);
  static void split_from(std::span<const Step> steps, std::string_view text, Matcher& matcher,
                         const TextSink& sink);

  std::vector<Step> steps_;
};

}  // namespace kvsafe
