#include "model/text_stream.h"

#include <utility>

#include "base/utf8.h"

namespace kvsafe {

TextStream::TextStream(std::shared_ptr<const Tokenizer> tokenizer)
    : tokenizer_(std::move(tokenizer)) {}

std::string TextStream::push(Token token) {
  held_ += tokenizer_->bytes_of(token);
  const std::string_view settled = utf8_settled_prefix(held_);
  std::string text = utf8_repaired(settled);
  held_.erase(0, settled.size());
  return text;
}

std::string TextStream::finish() { return utf8_repaired(std::exchange(held_, {})); }

}  // namespace kvsafe
