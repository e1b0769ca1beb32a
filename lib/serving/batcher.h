#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/loop.h"
#include "pool/pool.h"
#include "runner/runner.h"
#include "serving/settings.h"

namespace kvsafe {

// Continuous batching: it keeps the runner busy with whatever tokens its requests have to compute,
// and lets none into a step before the tags of its pages have been checked.
class Batcher {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // The positions before `computed_end` are now readable. `logits` is empty unless that was the
    // last token, and they were asked for.
    virtual void on_computed(RequestId id, uint64_t computed_end,
                             std::span<const float> logits) = 0;
    // The observer must remove the request.
    virtual void on_failed(RequestId id, const Error& why) = 0;
    // A step is overdue, so no request can go on. Its pins stay: a deadline proves nothing.
    virtual void on_stalled(const Error& why) = 0;
  };

  enum class Want { kKvOnly, kLogits };

  Batcher(Loop& loop, Runner& runner, const ServingSettings& settings, Observer& observer);
  ~Batcher();

  // Computes `tokens` from `position` on, in as many steps as it takes. The lease and the tokens
  // must stay valid until they are computed, or the request is removed.
  void compute(RequestId id, Lease& lease, uint64_t position, std::span<const Token> tokens,
               Want want);

  // A step in flight runs on, and its pin keeps the pages until it completes.
  void remove(RequestId id) { sequences_.erase(id); }

  // Fails while a step is overdue.
  const Status& health() const { return health_; }

 private:
  struct Tables;
  struct Step;

  struct Sequence {
    Lease* lease;
    uint64_t position;
    std::span<const Token> tokens;
    Want want;
    std::shared_ptr<Tables> tables;
  };

  void start_step();
  Status add_to_step(Step& step, RequestId id, Sequence& sequence, uint64_t token_count);
  void finish_step(std::unique_ptr<Step> step, const Status& result);

  Loop& loop_;
  Runner& runner_;
  const ServingSettings& settings_;
  Observer& observer_;
  std::map<RequestId, Sequence> sequences_;
  std::unique_ptr<Step> spare_step_;  // Kept for its buffers.
  bool busy_ = false;
  Timer watchdog_;
  Status health_;
};

}  // namespace kvsafe
