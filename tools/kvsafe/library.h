#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "kvsafe.h"

// The C ABI in C++ terms: handles that release themselves, and errors as exceptions.

namespace kvsafe::cli {

class Failure : public std::runtime_error {
 public:
  Failure(kvsafe_code code, const std::string& message) : runtime_error(message), code_(code) {}
  explicit Failure(const kvsafe_error& error)
      : runtime_error(error.message), code_(error.code), retryable_(error.retryable != 0) {}

  kvsafe_code code() const { return code_; }
  bool retryable() const { return retryable_; }

 private:
  kvsafe_code code_;
  bool retryable_ = false;
};

// A struct of the ABI, with every field at its default.
template <typename T>
T defaults() {
  T value{};
  value.struct_size = sizeof(T);
  return value;
}

// Calls a function whose last parameter is its error, and throws that.
template <typename Function, typename... Args>
void call(Function function, Args... args) {
  auto error = defaults<kvsafe_error>();
  if (function(args..., &error) != KVSAFE_OK) throw Failure(error);
}

// `fill(buffer, capacity, &count, &error)` is a call with an output array, which may have grown
// again by the time that there is room for it.
template <typename Array, typename Fill>
Array read_all(Fill fill) {
  Array values;
  for (;;) {
    auto error = defaults<kvsafe_error>();
    size_t count = 0;
    const kvsafe_code code = fill(values.data(), values.size(), &count, &error);
    if (code != KVSAFE_OK && code != KVSAFE_E_BUFFER_TOO_SMALL) throw Failure(error);
    values.resize(count);
    if (code == KVSAFE_OK) return values;
  }
}

template <typename Function, typename Subject>
std::vector<kvsafe_check> read_checks(Function function, Subject subject) {
  return read_all<std::vector<kvsafe_check>>(
      [&](kvsafe_check* checks, size_t capacity, auto... rest) {
        return function(subject, checks, capacity, sizeof(kvsafe_check), rest...);
      });
}

// Gives the part of `events` that it has filled.
inline std::span<const kvsafe_event> poll_events(kvsafe_queue queue, std::span<kvsafe_event> events,
                                                 int32_t timeout_ms) {
  size_t count = 0;
  call(kvsafe_queue_poll, queue, events.data(), events.size(), sizeof(kvsafe_event), &count,
       timeout_ms);
  return events.first(count);
}

inline std::string address_of(kvsafe_endpoint endpoint) {
  auto info = defaults<kvsafe_endpoint_info>();
  call(kvsafe_endpoint_get_info, endpoint, &info);
  return info.address;
}

template <typename Handle, kvsafe_code (*kRelease)(Handle, kvsafe_error*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (*this) kRelease(handle_, nullptr);
  }

  // Calls a function whose last parameters are the new handle and its error.
  template <typename Function, typename... Args>
  static Owned create(Function function, Args... args) {
    Owned owned;
    call(function, args..., &owned.handle_);
    return owned;
  }

  explicit operator bool() const { return handle_.id != 0; }
  Handle get() const { return handle_; }

 private:
  Handle handle_{};
};

using Bias = Owned<kvsafe_bias, kvsafe_bias_release>;
using Node = Owned<kvsafe_node, kvsafe_node_release>;
using Preflight = Owned<kvsafe_preflight, kvsafe_preflight_release>;
using Queue = Owned<kvsafe_queue, kvsafe_queue_release>;
using RequestHandle = Owned<kvsafe_request, kvsafe_request_release>;
using Scope = Owned<kvsafe_scope, kvsafe_scope_release>;
using Stops = Owned<kvsafe_stops, kvsafe_stops_release>;
using Tokenizer = Owned<kvsafe_tokenizer, kvsafe_tokenizer_release>;

}  // namespace kvsafe::cli
