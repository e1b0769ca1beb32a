#pragma once

#include <string_view>

#include "base/result.h"
#include "model/json.h"
#include "model/unicode.h"

namespace kvsafe {

// The pre-tokenizer of SentencePiece's kind. It writes each space as kSpaceMark, and may put one
// before text that lacks it, so that a first word is spelled like any other.
class Metaspace {
 public:
  static Result<Metaspace> parse(const Json& step);

  // As PreTokenizer::split.
  void split(std::string_view text, bool is_first, const TextSink& sink) const;

 private:
  enum class Prepend { kNever, kFirst, kAlways };

  Prepend prepend_ = Prepend::kAlways;
  bool splits_ = true;  // Before each mark. Otherwise the text is one word.
};

}  // namespace kvsafe
