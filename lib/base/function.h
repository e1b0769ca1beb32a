#pragma once

#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

#include "base/result.h"

namespace kvsafe {

// C++23's std::move_only_function: callbacks here own pins, which cannot be copied.
template <typename Signature>
class Function;

template <typename R, typename... Args>
class Function<R(Args...)> {
 public:
  Function() = default;

  template <typename F>
    requires(!std::same_as<F, Function> && std::is_invocable_r_v<R, F&, Args...>)
  Function(F callable) : callable_(std::make_unique<Holder<F>>(std::move(callable))) {}

  explicit operator bool() const { return callable_ != nullptr; }
  R operator()(Args... args) const { return callable_->call(std::forward<Args>(args)...); }

 private:
  struct Callable {
    virtual ~Callable() = default;
    virtual R call(Args... args) = 0;
  };

  template <typename F>
  struct Holder final : Callable {
    explicit Holder(F held) : callable(std::move(held)) {}
    R call(Args... args) override { return callable(std::forward<Args>(args)...); }
    F callable;
  };

  std::unique_ptr<Callable> callable_;
};

using Task = Function<void()>;

// Called once, when an asynchronous operation can no longer touch anything that it was given.
template <typename T = void>
using Completion = Function<void(Result<T>)>;

}  // namespace kvsafe
