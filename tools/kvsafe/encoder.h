#pragma once

#include <optional>
#include <string>

#include "tools/kvsafe/library.h"
#include "tools/kvsafe/request.h"

namespace kvsafe::cli {

// Turns prompts into tokens. A tokenizer that is missing or unsupported fails text prompts alone.
class Encoder {
 public:
  explicit Encoder(const std::string& model_path);

  // A zero handle if there is none, and then failure() says why.
  kvsafe_tokenizer tokenizer() const { return tokenizer_.get(); }
  const std::optional<Failure>& failure() const { return failure_; }

  Tokens encode(Prompt prompt) const;

 private:
  Tokenizer tokenizer_;
  std::optional<Failure> failure_;
};

}  // namespace kvsafe::cli
