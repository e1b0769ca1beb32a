#pragma once

#include <mutex>
#include <optional>

#include "base/result.h"

namespace kvsafe {

// Why a node or an endpoint has dropped some work. Thread-safe.
class StopReason {
 public:
  // The first reason stands.
  void set(const Error& why) noexcept {
    const std::lock_guard lock(mutex_);
    if (!why_) why_ = why;
  }

  // An exception destroys the work that it interrupts before anything can record it.
  Error get() const noexcept {
    const std::lock_guard lock(mutex_);
    if (why_) return *why_;
    return error_anyway(Code::kInternal, [] {
      return "the node or endpoint has stopped, for want of memory or after an internal error";
    });
  }

 private:
  mutable std::mutex mutex_;
  std::optional<Error> why_;
};

}  // namespace kvsafe
