#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace kvsafe::cli {

inline constexpr size_t kMaxTenantBytes = 1024;  // As for kvsafe_scope_create().

struct RequestSettings {
  uint64_t max_tokens = 128;
  uint64_t seed = 0;
  float temperature = 0;
  uint32_t timeout_ms = 0;  // Zero: none.
  bool ignore_eos = false;
  std::string tenant;
};

using Tokens = std::vector<uint32_t>;
using Prompt = std::variant<std::string, Tokens>;

struct Request {
  Prompt prompt;
  RequestSettings settings;
};

// Reads a line of a request file, over `settings`. A malformed one throws a Failure.
Request parse_request(std::string_view line, const RequestSettings& settings);

}  // namespace kvsafe::cli
