#include "net/address.h"

#include <algorithm>
#include <charconv>

namespace kvsafe {
namespace {

constexpr size_t kMaxAddressBytes = 260;  // The longest DNS name, its final dot, and a port.

bool is_visible_ascii(char c) { return c > ' ' && c <= '~'; }

}  // namespace

std::string Address::text() const {
  if (host.find(':') != std::string::npos) return fmt::format("[{}]:{}", host, port);
  return fmt::format("{}:{}", host, port);
}

Result<Address> parse_address(std::string_view text) {
  if (text.size() > kMaxAddressBytes) {
    return fail(Code::kInvalidArgument, "an address of {} bytes exceeds the limit of {}",
                text.size(), kMaxAddressBytes);
  }
  if (!std::ranges::all_of(text, is_visible_ascii)) {
    return fail(Code::kInvalidArgument,
                "an address holds a blank, a control character or a byte outside ASCII; write "
                "HOST:PORT or [IPv6]:PORT");
  }
  const auto invalid = [text](std::string_view fault) {
    return fail(Code::kInvalidArgument, "the address \"{}\" {}; write HOST:PORT or [IPv6]:PORT",
                text, fault);
  };

  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos || text.ends_with(']')) return invalid("has no port");

  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (host.empty()) return invalid("has no host (0.0.0.0 listens on every interface)");
  if (host.find_first_of("[]/") != std::string_view::npos ||
      bracketed != (host.find(':') != std::string_view::npos)) {
    return invalid("has a malformed host");
  }

  uint16_t port = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, port);
  if (parsed.ec != std::errc() || parsed.ptr != end) return invalid("needs a port from 0 to 65535");
  return Address{std::string(host), port};
}

}  // namespace kvsafe
