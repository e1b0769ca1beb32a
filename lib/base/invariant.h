#pragma once

#include <source_location>

namespace kvsafe {

[[noreturn]] void break_invariant(const char* what, const std::source_location& where);

// Checked in every build. A broken invariant throws, which stops the node and fails its requests
// but leaves the host process running. Never use it for input, or in a destructor.
inline void invariant(bool holds, const char* what,
                      const std::source_location& where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    break_invariant(what, where);
  }
}

}  // namespace kvsafe
