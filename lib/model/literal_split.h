#pragma once

#include <string_view>

#include "base/result.h"
#include "model/added_tokens.h"
#include "model/json.h"
#include "model/unicode.h"

namespace kvsafe {

// A Split step whose pattern only lists texts, longest first. That is how transformers keeps
// SentencePiece's user-defined pieces whole.
class LiteralSplit {
 public:
  static Result<LiteralSplit> parse(const Json& step);

  // Passes on each listed text, and what lies around it, as words. By default none is listed.
  void split(std::string_view text, const TextSink& sink) const;

 private:
  AddedTokenFinder literals_;
};

}  // namespace kvsafe
