#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kvsafe.h"

namespace kvsafe::cli {

inline constexpr size_t kMaxTenantBytes = 1024;  // As for kvsafe_scope_create().

inline constexpr int32_t kMaxPriority = 100;
inline constexpr std::string_view kPriorityRule = "a whole number from -100 to 100";
inline constexpr std::string_view kTraceIdRule = "32 hexadecimal digits";

using Tokens = std::vector<uint32_t>;
using TraceId = std::array<uint8_t, KVSAFE_TRACE_ID_SIZE>;

struct RequestSettings {
  uint64_t max_tokens = 128;
  uint64_t seed = 0;
  float temperature = 0;
  uint32_t top_k = 0;  // Zero: all.
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  uint32_t top_logprobs = 0;
  uint32_t timeout_ms = 0;  // Zero: none.
  bool ignore_eos = false;
  int32_t priority = 0;
  TraceId trace_id{};
  std::string tenant;
  std::string share_group;
  std::optional<Tokens> allowed_tokens;
  Tokens bias_tokens;
  std::vector<float> bias_values;  // One for each of those.
  Tokens stop_tokens;
  std::vector<std::string> stop_strings;
};

// A setting that is a real number, both as a field and as an option. The ranges are the library's,
// which would take a zero for "the default".
struct RealSetting {
  std::string_view name;
  float RequestSettings::* member;
  double least;
  double most;
  std::string_view expected;
  std::string_view help;

  // Gives false if it is out of range.
  bool store(double value, RequestSettings& settings) const {
    if (std::isnan(value) || value < least || value > most) return false;
    settings.*member = static_cast<float>(value);
    return true;
  }
};

inline constexpr auto kRealSettings = std::to_array<RealSetting>({
    {"temperature", &RequestSettings::temperature, 0, std::numeric_limits<float>::max(),
     "a number from 0 to 3.4e38", "How freely to sample (default: 0, which is greedy)"},
    {"top_p", &RequestSettings::top_p, std::numeric_limits<float>::denorm_min(), 1,
     "a number above 0 and at most 1",
     "Keep the likeliest tokens that hold this share (default: 1)"},
    {"min_p", &RequestSettings::min_p, 0, 1, "a number from 0 to 1",
     "Drop tokens below this share of the best one's (default: 0)"},
    {"repetition_penalty", &RequestSettings::repetition_penalty, 0.01, 100,
     "a number from 0.01 to 100", "Scales down the prompt's and the reply's tokens (default: 1)"},
    {"frequency_penalty", &RequestSettings::frequency_penalty, -2, 2, "a number from -2 to 2",
     "Subtracted for each use of a token in the reply (default: 0)"},
    {"presence_penalty", &RequestSettings::presence_penalty, -2, 2, "a number from -2 to 2",
     "Subtracted from each token that is in the reply (default: 0)"},
});

// All of the text, in decimal.
template <typename Number>
bool parse_number(std::string_view text, Number& number) {
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ec == std::errc() && parsed.ptr == text.data() + text.size();
}

bool parse_trace_id(std::string_view text, TraceId& id);

using Prompt = std::variant<std::string, Tokens>;

struct Request {
  Prompt prompt;
  RequestSettings settings;
};

// Reads a line of a request file, over `settings`. A malformed one throws a Failure.
Request parse_request(std::string_view line, const RequestSettings& settings);

}  // namespace kvsafe::cli
