#include "node/host_recipient.h"

#include "base/utf8.h"

namespace kvsafe {

Status KeptLogits::add(std::span<const float> logits) {
  const std::lock_guard lock(mutex_);
  try {
    if (rows_.size() < row_count_) rows_.emplace_back(logits.begin(), logits.end());
  } catch (const std::bad_alloc&) {
    return fail(Code::kOutOfMemory, "no memory to keep {} rows of logits", row_count_);
  }
  return {};
}

Result<std::vector<float>> KeptLogits::row(size_t index) const {
  const std::lock_guard lock(mutex_);
  if (index < rows_.size()) return rows_[index];
  return fail(index < row_count_ ? Code::kInvalidState : Code::kInvalidArgument,
              "the logits of token {} are not kept: keep_logits is {}, and {} have been made",
              index, row_count_, rows_.size());
}

HostRecipient::HostRecipient(std::shared_ptr<Operation> operation,
                             std::shared_ptr<const Tokenizer> tokenizer,
                             std::shared_ptr<KeptLogits> logits)
    : operation_(std::move(operation)), logits_(std::move(logits)) {
  if (tokenizer) text_.emplace(std::move(tokenizer));
}

Status HostRecipient::on_token(Token token, float logprob, std::span<const float> logits) {
  KVSAFE_TRY(logits_->add(logits));
  return emit_with_text({.kind = KVSAFE_EVENT_TOKEN, .token = token, .logprob = logprob},
                        text_ ? text_->push(token) : "");
}

void HostRecipient::on_end(const Outcome& outcome) {
  // A reply that was cut off must stay a prefix of the whole one, so its half character is dropped.
  const std::string rest = text_ && outcome.state == State::kFinished ? text_->finish() : "";
  const Status flushed =
      rest.empty() ? Status() : emit_with_text({.kind = KVSAFE_EVENT_TEXT}, rest);
  if (!flushed) return operation_->end(flushed);
  operation_->end(outcome);
}

Status HostRecipient::emit_with_text(Event event, std::string_view text) {
  do {
    event.text = utf8_prefix(text, KVSAFE_TEXT_SIZE - 1);
    text.remove_prefix(event.text.size());
    KVSAFE_TRY(operation_->emit(std::exchange(event, {.kind = KVSAFE_EVENT_TEXT})));
  } while (!text.empty());
  return {};
}

}  // namespace kvsafe
