#include <algorithm>

#include "tests/fuzz/abi.h"

namespace kvsafe::fuzz {
namespace {

constexpr uint8_t kZeroChoice = 240;  // Those above it take another kind's handle.
constexpr std::chrono::milliseconds kShortWait{30};
constexpr int kMaxTimeouts = 2;

}  // namespace

uint64_t Caller::pick(std::type_index kind, uint8_t choice) {
  const std::vector<uint64_t>& own = made_[kind];
  if (choice < kZeroChoice && !own.empty()) {
    const uint64_t id = own[own.size() - 1 - choice % own.size()];
    has_bad_handle_ |= !live_.contains(id);
    return id;
  }
  has_bad_handle_ = true;
  // Some kinds may be zero, so they get an id that was never given out.
  const bool zero_is_valid = kind == typeid(kvsafe_scope) || kind == typeid(kvsafe_tokenizer) ||
                             kind == typeid(kvsafe_bias) || kind == typeid(kvsafe_stops);
  uint64_t id = zero_is_valid ? 1 : 0;
  for (const uint64_t other : live_) {
    if (choice > kZeroChoice && std::ranges::count(own, other) == 0) {
      id = other;
      --choice;
    }
  }
  return id;
}

bool Caller::is_spoilt() {
  const bool spoilt = spoilt_in_ == 1;
  if (spoilt_in_ > 0) --spoilt_in_;
  has_bad_argument_ |= spoilt;
  return spoilt;
}

bool Caller::check(kvsafe_code code, const kvsafe_error& error) {
  const bool has_bad_handle = std::exchange(has_bad_handle_, false);
  const bool has_bad_argument = std::exchange(has_bad_argument_, false);
  require(error.code == code, "just a failure fills in the error");
  if (code == KVSAFE_OK) {
    require(!has_bad_handle && !has_bad_argument, "a bad handle or argument is refused");
    return true;
  }
  require_clear({static_cast<Code>(code), error.message});
  require(has_bad_handle || code != KVSAFE_E_INVALID_HANDLE, "a live handle is known",
          error.message);
  all_went_well_ = false;
  return false;
}

void Caller::started(kvsafe_queue queue, uint32_t state, const std::vector<uint32_t>& toy_prompt) {
  Operation& operation = running_[last_user_data_] = {queue, state};
  if (!toy_prompt.empty()) operation.oracle.emplace();
  for (const uint32_t token : toy_prompt) operation.oracle->feed(token);
}

std::chrono::milliseconds Caller::patience() const {
  if (is_patient) return kPatience;
  return timeout_count_ < kMaxTimeouts ? kShortWait : std::chrono::milliseconds::zero();
}

bool Caller::poll(kvsafe_queue queue, size_t capacity, int32_t timeout_ms) {
  std::vector<kvsafe_event> events(capacity);
  size_t count = 0;
  call(kvsafe_queue_poll, queue, events.data(), capacity, size_of<kvsafe_event>(), &count,
       timeout_ms);
  for (const kvsafe_event& event : std::span(events).first(count)) check(event, queue);
  return count > 0;
}

void Caller::check(const kvsafe_event& event, kvsafe_queue queue) {
  const auto found = running_.find(event.user_data);
  require(found != running_.end() && found->second.queue.id == queue.id,
          "an event is of an operation that was started, and has not ended");
  Operation& operation = found->second;
  const bool was_accepted = std::exchange(operation.state, event.state) == KVSAFE_STATE_ACCEPTED;
  require_utf8({event.text, event.text_size});

  if (event.kind == KVSAFE_EVENT_ACCEPTED) require(!was_accepted, "a request is accepted once");
  if (event.kind == KVSAFE_EVENT_TOKEN) {
    require(was_accepted, "tokens follow acceptance");
    require(event.top_count <= KVSAFE_MAX_TOP_LOGPROBS &&
                std::is_sorted(event.top_logprobs, event.top_logprobs + event.top_count,
                               std::greater()),
            "the top tokens come likeliest first");
    require(event.top_count == 0 || event.logprob <= event.top_logprobs[0], "none is likelier");
    if (!operation.oracle) return;
    const auto logits = operation.oracle->logits();
    require(logits.at(event.token) == std::ranges::max(logits), "every token is exact");
    operation.oracle->feed(event.token);
  }
  if (event.kind != KVSAFE_EVENT_END) return;

  running_.erase(found);
  require(event.stop_string == 0 || event.reason == KVSAFE_STOP, "a stop string means a stop");
  if (event.state == KVSAFE_STATE_FINISHED) {
    return require(was_accepted && event.reason <= KVSAFE_LENGTH, "what finishes has not failed");
  }
  require(event.state == KVSAFE_STATE_CANCELLED ||
              event.state == (was_accepted ? KVSAFE_STATE_FAILED : KVSAFE_STATE_REJECTED),
          "just what was accepted can fail, and just what was not can be rejected");
  require_clear({static_cast<Code>(event.reason), event.message});
  all_went_well_ = false;
}

// False if it timed out.
bool Caller::await_end(uint64_t user_data, std::chrono::milliseconds timeout) {
  while (running_.contains(user_data) && live_.contains(running_.at(user_data).queue.id)) {
    if (!poll(running_.at(user_data).queue, 4, static_cast<int32_t>(timeout.count()))) return false;
  }
  return true;
}

void Caller::await(size_t count) {
  for (size_t age = 0; age < count; ++age) {
    if (!await_end(last_user_data_ - age, patience())) note_timeout();
  }
}

void Caller::await_all() {
  for (uint64_t user_data = 1; user_data <= last_user_data_; ++user_data) {
    require(await_end(user_data, kPatience), "every operation ends");
  }
}

}  // namespace kvsafe::fuzz
