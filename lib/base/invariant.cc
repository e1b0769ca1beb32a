#include "base/invariant.h"

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>

namespace kvsafe {

void break_invariant(const char* what, const std::source_location& where) {
  const std::string_view path = where.file_name();
  throw std::logic_error(fmt::format("expected that {} ({}:{})", what,
                                     path.substr(path.rfind('/') + 1), where.line()));
}

}  // namespace kvsafe
