#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "node/operation.h"

namespace kvsafe {

// The logits of a request's first tokens, for a host that wants to check them. Thread-safe.
class KeptLogits {
 public:
  static constexpr uint64_t kMaxRows = 1024;

  explicit KeptLogits(uint64_t row_count) : row_count_(row_count) {}

  // Gives whether there is room for another row.
  Result<bool> add(std::span<const float> logits);
  Result<std::vector<float>> row(size_t index) const;

 private:
  const uint64_t row_count_;
  mutable std::mutex mutex_;
  std::vector<std::vector<float>> rows_;
};

// Whether a request's next token still lacks its mask.
using MaskIsDue = std::shared_ptr<std::atomic<bool>>;

// Turns a request's states and tokens into the host's events.
class HostRecipient final : public Recipient {
 public:
  // `wakeups` are those of the thread that will call this. `mask_is_due` may be null.
  HostRecipient(std::shared_ptr<Operation> operation, Wakeups& wakeups,
                std::shared_ptr<KeptLogits> logits, MaskIsDue mask_is_due);

  void on_accepted() override { operation_->accept(); }
  void on_progress(uint64_t done, uint64_t total) override { operation_->progress(done, total); }
  Status on_token(const Sample& sample, std::string_view text) override;
  void on_end(const Outcome& outcome) override { operation_->end(outcome); }

 private:
  std::shared_ptr<Operation> operation_;
  Wakeups& wakeups_;
  std::shared_ptr<KeptLogits> logits_;  // Null once it wants no more.
  MaskIsDue mask_is_due_;
  std::vector<Event> token_events_;  // Kept for its buffers.
};

}  // namespace kvsafe
