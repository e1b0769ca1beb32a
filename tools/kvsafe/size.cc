#include "tools/kvsafe/size.h"

#include <fmt/core.h>

#include <cctype>
#include <charconv>
#include <cmath>
#include <string_view>

namespace kvsafe::cli {
namespace {

constexpr std::string_view kPrefixes = "KMGTPE";

std::optional<long double> bytes_in_unit(std::string_view text) {
  std::string unit;
  for (const unsigned char letter : text) unit += static_cast<char>(std::toupper(letter));
  if (unit.starts_with(' ')) unit.erase(0, 1);
  if (unit.ends_with('B')) unit.pop_back();
  if (unit.empty()) return 1;
  const size_t prefix = kPrefixes.find(unit.front());
  const bool is_binary = unit.substr(1) == "I";
  if (prefix == std::string_view::npos || (unit.size() > 1 && !is_binary)) return std::nullopt;
  return std::pow(is_binary ? 1024.0L : 1000.0L, prefix + 1);
}

}  // namespace

std::optional<uint64_t> parse_size(const std::string& text) {
  const char* const end = text.data() + text.size();
  long double number = 0;  // A double would round a large count of bytes.
  const auto parsed = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  const auto unit = bytes_in_unit({parsed.ptr, end});
  if (parsed.ec != std::errc() || !unit) return std::nullopt;
  const long double bytes = std::round(number * *unit);
  if (bytes >= 1 && bytes <= 0x1p63L) return static_cast<uint64_t>(bytes);
  return std::nullopt;
}

std::string format_size(uint64_t size_bytes) {
  if (size_bytes < 1024) return fmt::format("{} B", size_bytes);
  double size = static_cast<double>(size_bytes) / 1024;
  size_t prefix = 0;
  for (; size >= 1024; ++prefix) size /= 1024;
  return fmt::format("{:.2f} {}iB", size, kPrefixes[prefix]);
}

}  // namespace kvsafe::cli
