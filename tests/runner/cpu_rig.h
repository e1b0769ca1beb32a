#pragma once

#include <future>
#include <numeric>
#include <random>
#include <vector>

#include "runner/cpu_runner.h"
#include "runner/hosted_runner.h"
#include "tests/support/matchers.h"

namespace kvsafe {

// A prompt, and how far it has been run.
struct RigSequence {
  std::vector<Token> tokens;
  std::vector<uint32_t> pages;
  size_t done = 0;
  std::vector<float> logits;  // After the last step that wanted them.
};

// A CPU runner on shuffled pages that start full of NaN.
class CpuRig {
 public:
  static constexpr size_t kPoolTokens = 4096;
  static constexpr size_t kMaxStepTokens = 400;

  struct Part {
    RigSequence& sequence;
    size_t token_count;
    bool wants_logits = true;
  };

  CpuRig(const Checkpoint& checkpoint, const RunnerOptions& options)
      : table_(must(load_cpu_runner(checkpoint, options))),
        layout_(*table_.layout),
        planes_(layout_.planes, layout_.planes + layout_.plane_count),
        free_pages_(kPoolTokens / layout_.page_tokens),
        runner_(table_) {
    std::iota(free_pages_.begin(), free_pages_.end(), 0);
    std::shuffle(free_pages_.begin(), free_pages_.end(), std::mt19937(1));
    for (kvsafe_plane& plane : planes_) {
      plane.base =
          memory_.emplace_back(free_pages_.size() * plane.page_stride, std::byte{0xff}).data();
    }
    layout_.planes = planes_.data();
    layout_.page_count = free_pages_.size();
    setup_ = {sizeof setup_, &layout_, table_.context_tokens, kMaxStepTokens, 128};
    runner_.take_ownership();
    must(runner_.start(setup_));
  }

  RigSequence admit(std::vector<Token> tokens) {
    RigSequence sequence = {.tokens = std::move(tokens)};
    while (sequence.pages.size() * layout_.page_tokens < sequence.tokens.size()) {
      sequence.pages.push_back(free_pages_.at(pages_taken_++));
    }
    return sequence;
  }

  Status step(const std::vector<Part>& parts) {
    std::vector<const uint32_t*> tables(parts.size());
    std::vector<kvsafe_sequence> sequences;
    for (const auto& [sequence, token_count, wants_logits] : parts) {
      const uint32_t*& table = tables[sequences.size()] = sequence.pages.data();
      sequence.logits.resize(table_.vocab_size);
      sequences.push_back({sizeof(kvsafe_sequence), &sequence.tokens[sequence.done], token_count,
                           sequence.done, &table, sequence.pages.size(),
                           wants_logits ? sequence.logits.data() : nullptr});
      sequence.done += token_count;
    }
    std::vector<kvsafe_code> verdicts(parts.size());
    std::promise<Status> promise;
    std::future<Status> result = promise.get_future();
    // The completion owns the promise, since set_value() may still be running when get() returns.
    Completion<> done = [promise = std::move(promise)](Status status) mutable {
      promise.set_value(std::move(status));
    };
    runner_.submit({{sizeof(kvsafe_step),
                     {},
                     sequences.data(),
                     sequences.size(),
                     sizeof(kvsafe_sequence),
                     verdicts.data()}},
                   std::move(done));
    return result.get();
  }

  // The last token's logits, for a prompt run alone in chunks.
  std::vector<float> run(std::vector<Token> tokens, size_t chunk = kMaxStepTokens) {
    RigSequence sequence = admit(std::move(tokens));
    while (const size_t left = sequence.tokens.size() - sequence.done) {
      must(step({{sequence, std::min(chunk, left), left <= chunk}}));
    }
    return sequence.logits;
  }

 private:
  kvsafe_runner table_;
  kvsafe_layout layout_;
  std::vector<kvsafe_plane> planes_;
  std::vector<Bytes> memory_;
  std::vector<uint32_t> free_pages_;
  size_t pages_taken_ = 0;
  kvsafe_runner_setup setup_{};
  HostedRunner runner_;
};

}  // namespace kvsafe
