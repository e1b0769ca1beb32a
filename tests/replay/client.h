#pragma once

#include <deque>
#include <functional>
#include <span>
#include <string>

#include "tests/replay/model.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::replay {

cli::Scope scope_of(Tenant tenant);

// What has been heard of one operation.
struct Heard {
  bool has_ended() const { return end.kind == KVSAFE_EVENT_END; }
  bool ended_as(uint32_t state, kvsafe_code reason) const {
    return end.state == state && end.reason == reason;
  }
  // "FAILED (integrity)".
  std::string outcome() const;

  uint64_t user_data;
  cli::RequestHandle request;
  Tokens tokens;
  kvsafe_event end;
  // Places in the queue's one order of events; zero until then.
  uint64_t first_token_serial;
  uint64_t end_serial;
};

// Whether each token so far, and every bit of its logits, is the oracle's.
bool is_exact_so_far(const Heard& reply, std::span<const uint32_t> prompt);

// The user of an event queue.
class Client {
 public:
  kvsafe_queue queue() const { return queue_.get(); }

  // For an operation that the caller starts, with the result's `user_data`.
  Heard& expect_operation();

  const Heard& submit(kvsafe_node node, std::span<const uint32_t> prompt, uint64_t max_tokens);

  // These take events meanwhile, and throw when their patience runs out.
  void wait_until(const char* what, const std::function<bool()>& has_happened);
  const Heard& await(const Heard& operation);

 private:
  cli::Queue queue_ = cli::Queue::create(kvsafe_queue_create);
  std::deque<Heard> heard_;
  uint64_t event_count_ = 0;
};

}  // namespace kvsafe::replay
