#pragma once

#include <cfenv>

namespace kvsafe {

// Sets this thread's floating-point mode to the default, for a scope. A host's rounding or
// flush-to-zero mode, which new threads inherit, would otherwise change the logits.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&previous_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { std::fesetenv(&previous_); }

 private:
  std::fenv_t previous_{};
};

}  // namespace kvsafe
