#include "tools/kvsafe/encoder.h"

#include <fmt/core.h>

#include <utility>

namespace kvsafe::cli {

Encoder::Encoder(const std::string& model_path) {
  try {
    tokenizer_ = Tokenizer::create(kvsafe_tokenizer_create, model_path.c_str());
  } catch (const Failure& failure) {
    failure_ = failure;
  }
}

Tokens Encoder::encode(Prompt prompt) const {
  if (auto* tokens = std::get_if<Tokens>(&prompt)) return std::move(*tokens);
  const std::string& text = std::get<std::string>(prompt);
  if (failure_) {
    throw Failure(failure_->code(),
                  fmt::format(R"(text needs a tokenizer, so give "tokens" in --requests: {})",
                              failure_->what()));
  }
  // For the node to reject; a tokenizer could hide it behind a beginning-of-sequence token.
  if (text.empty()) return {};

  // A token has at least a byte, so only what the tokenizer adds can call for a second round.
  size_t count = text.size() + 8;
  Tokens tokens;
  while (count > tokens.size()) {
    tokens.resize(count);
    try {
      call(kvsafe_tokenizer_encode, tokenizer(), text.data(), text.size(), 0U, tokens.data(),
           tokens.size(), &count);
    } catch (const Failure& failure) {
      if (failure.code() != KVSAFE_E_BUFFER_TOO_SMALL) throw;
    }
  }
  tokens.resize(count);
  return tokens;
}

}  // namespace kvsafe::cli
