#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace kvsafe {

struct Address {
  std::string host;  // A name or a number, without brackets.
  uint16_t port = 0;

  // What parse_address() reads.
  std::string text() const;
};

// Reads HOST:PORT or [IPv6]:PORT. It checks the form only, and looks nothing up.
Result<Address> parse_address(std::string_view text);

}  // namespace kvsafe
