#include "node/host_recipient.h"

#include "base/utf8.h"

namespace kvsafe {

Result<bool> KeptLogits::add(std::span<const float> logits) {
  const std::lock_guard lock(mutex_);
  try {
    if (rows_.size() < row_count_) rows_.emplace_back(logits.begin(), logits.end());
  } catch (const std::bad_alloc&) {
    return fail(Code::kOutOfMemory, "no memory to keep {} rows of logits", row_count_);
  }
  return rows_.size() < row_count_;
}

Result<std::vector<float>> KeptLogits::row(size_t index) const {
  const std::lock_guard lock(mutex_);
  if (index < rows_.size()) return rows_[index];
  return fail(index < row_count_ ? Code::kInvalidState : Code::kInvalidArgument,
              "the logits of token {} are not kept: keep_logits is {}, and {} have been made",
              index, row_count_, rows_.size());
}

HostRecipient::HostRecipient(std::shared_ptr<Operation> operation, Wakeups& wakeups,
                             std::shared_ptr<KeptLogits> logits, MaskIsDue mask_is_due)
    : operation_(std::move(operation)),
      wakeups_(wakeups),
      logits_(std::move(logits)),
      mask_is_due_(std::move(mask_is_due)) {}

Status HostRecipient::on_token(const Sample& sample, std::string_view text) {
  if (logits_) {
    KVSAFE_ASSIGN(const bool wants_more, logits_->add(sample.logits));
    if (!wants_more) logits_.reset();
  }
  if (mask_is_due_) *mask_is_due_ = true;
  token_events_.resize(1);
  Event& first = token_events_.front();
  first.kind = KVSAFE_EVENT_TOKEN;
  first.token = sample.token;
  first.logprob = sample.logprob;
  first.top.assign(sample.top.begin(), sample.top.end());
  for (;;) {
    token_events_.back().text = utf8_prefix(text, KVSAFE_TEXT_SIZE - 1);
    text.remove_prefix(token_events_.back().text.size());
    if (text.empty()) return operation_->emit(token_events_, wakeups_);
    token_events_.push_back({.kind = KVSAFE_EVENT_TEXT});
  }
}

}  // namespace kvsafe
