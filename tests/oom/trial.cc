#include "tests/oom/trial.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace kvsafe::oom {
namespace {

// Not on the heap, where it would be counted.
std::array<char, 128> current_trial{};

std::string describe(std::string_view what, kvsafe_code code, const char* message) {
  return fmt::format("{} gave {}: {}", what, kvsafe_code_name(code), message);
}

}  // namespace

void give_up(const std::string& why) {
  std::fprintf(stderr, "FAILED: %s\n%s", why.c_str(), current_trial.data());
  std::_Exit(1);
}

// The signal then comes again, to whoever had it before.
void name_the_trial_on_a_crash() {
  static std::array<struct sigaction, NSIG> previous;
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    std::ignore = write(STDERR_FILENO, current_trial.data(), std::strlen(current_trial.data()));
    sigaction(signal, &previous[signal], nullptr);
  };
  for (const int signal : {SIGABRT, SIGSEGV}) sigaction(signal, &action, &previous[signal]);
}

Trial::Trial(Series& series, uint64_t nth, AllocationFault::Lasting lasting)
    : series_(series), nth_(nth) {
  *fmt::format_to_n(current_trial.data(), current_trial.size() - 1,
                    "To repeat it: oom_test {} {} {}\n", series.scenario.name,
                    lasting == AllocationFault::Lasting::kOnce ? "once" : "persistently", nth)
       .out = '\0';
  if (nth > 0) fault_.arm(nth, lasting);
}

std::optional<Allocation> Trial::run() {
  let_openssl_fail(series_.scenario.fails_openssl);
  series_.scenario.run(*this);
  while (poll(0)) {
  }
  if (heard_.size() != awaited_count_) give_up("an operation that never started posted an event");
  if (!excused_.empty() && !fault_.struck()) give_up(excused_ + ", though nothing had failed");
  if (nth_ == 0) series_.exact = heard_;
  return fault_.struck();
}

void Trial::sweep(const char* name, const Call& call) {
  const std::vector<uint64_t> counts = page_counts();
  const bool was_spent = fault_.struck().has_value();
  const kvsafe_code code = call_exposed(name, call);
  if (code == KVSAFE_OK) return;
  if (code != KVSAFE_E_OUT_OF_MEMORY || was_spent || !fault_.struck()) {
    give_up(describe(name, code, error_.message));
  }
  CHECK(error_.code == code && error_.retryable == 1 && error_.message[0] != '\0');
  if (page_counts() != counts) give_up(fmt::format("{} failed, but changed a pool's counts", name));
  if (after_failure) after_failure();
  ok(name, call);
}

void Trial::never_fails(const char* name, const Call& call) {
  const kvsafe_code code = call_exposed(name, call);
  if (code != KVSAFE_OK) give_up(describe(name, code, error_.message));
}

bool Trial::may_fail(const char* name, const Call& call) {
  const kvsafe_code code = call(&error_);
  if (code != KVSAFE_OK) excuse(name, code, error_.message);
  return code == KVSAFE_OK;
}

void Trial::ok(const char* name, const Call& call) {
  const kvsafe_code code = call(&error_);
  if (code != KVSAFE_OK) give_up(describe(name, code, error_.message));
}

void Trial::expose_threads(const std::function<void()>& start) {
  expose_new_threads(is_calling() ? nullptr : &fault_,
                     series_.scenario.victim == Scenario::Victim::kWorkers);
  start();
  expose_new_threads(nullptr);
}

bool Trial::ends(uint64_t user_data, uint32_t state) {
  const Heard& heard = await(user_data);
  if (heard.end.state != state) {
    excuse(fmt::format("operation {}", user_data), heard.end.reason, heard.end.message);
    return false;
  }
  const Heard& exact = nth_ == 0 ? heard : series_.exact.at(user_data);
  CHECK(heard.tokens == exact.tokens && heard.text == exact.text);
  CHECK(heard.end.reason == exact.end.reason && heard.end.stop_string == exact.end.stop_string);
  CHECK(heard.end.kv_bytes_verified == exact.end.kv_bytes_verified);
  return true;
}

void Trial::stops(uint64_t user_data) {
  const kvsafe_event& end = await(user_data).end;
  CHECK(end.message[0] != '\0' || end.state == KVSAFE_STATE_FINISHED);
}

bool Trial::has_ended(uint64_t user_data) {
  while (poll(0)) {
  }
  return heard_[user_data].end.kind == KVSAFE_EVENT_END;
}

// A fault that persists does so until the call returns.
kvsafe_code Trial::call_exposed(const char* name, const Call& call) {
  if (!is_calling() || is_sparing_) return call(&error_);
  if (nth_ == 0) series_.swept_functions.emplace(name);
  error_ = {.struct_size = sizeof error_};
  const Exposure exposure(&fault_);
  const kvsafe_code code = call(&error_);
  if (fault_.struck()) fault_.disarm();
  return code;
}

// The node ran out of memory for this alone, or has stopped, or its peer has.
void Trial::excuse(std::string_view what, kvsafe_code code, const char* message) {
  excused_ = describe(what, code, message);
  const bool is_honest = code == KVSAFE_E_OUT_OF_MEMORY || code == KVSAFE_E_INTERNAL ||
                         code == KVSAFE_E_PEER_UNAVAILABLE;
  // OpenSSL reports some of its failed allocations as faults in the handshake or the stream.
  const bool is_openssls = fault_.struck() == Allocation::kOpenSsl &&
                           (code == KVSAFE_E_AUTHENTICATION || code == KVSAFE_E_PROTOCOL);
  if (is_calling() || !(is_honest || is_openssls) || *message == '\0') give_up(excused_);
}

const Heard& Trial::await(uint64_t user_data) {
  while (!has_ended(user_data)) {
    if (!poll(kPatienceMs)) give_up(fmt::format("operation {} never ended", user_data));
  }
  ++awaited_count_;
  const Heard& heard = heard_[user_data];
  const Heard& exact = nth_ == 0 ? heard : series_.exact.at(user_data);
  CHECK(std::ranges::mismatch(heard.tokens, exact.tokens).in1 == heard.tokens.end());
  CHECK(exact.text.starts_with(heard.text));
  return heard;
}

std::vector<uint64_t> Trial::page_counts() const {
  std::vector<uint64_t> counts;
  for (const kvsafe_pool pool : pools_) {
    kvsafe_stats stats{.struct_size = sizeof stats};
    kvsafe_pool_get_stats(pool, &stats, nullptr);
    counts.insert(counts.end(),
                  {stats.pages_in_use, stats.pages_quarantined, stats.pages_allocated_total});
  }
  return counts;
}

bool Trial::poll(int32_t timeout_ms) {
  Trial& trial = *this;
  kvsafe_event event{};
  size_t count = 0;
  NEVER_FAILS(kvsafe_queue_poll, queue(), &event, 1, sizeof event, &count, timeout_ms);
  if (count == 0) return false;
  Heard& heard = heard_[event.user_data];
  if (heard.end.kind == KVSAFE_EVENT_END) {
    give_up(fmt::format("operation {} posted an event after its end", event.user_data));
  }
  if (event.kind == KVSAFE_EVENT_TOKEN) heard.tokens.emplace_back(event.token, event.logprob);
  for (uint32_t index = 0; index < event.top_count; ++index) {
    heard.tokens.emplace_back(event.top_tokens[index], event.top_logprobs[index]);
  }
  if (event.kind == KVSAFE_EVENT_END) heard.end = event;
  heard.text.append(event.text, event.text_size);
  return true;
}

}  // namespace kvsafe::oom
