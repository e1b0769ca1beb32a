#include "tests/fuzz/target.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "base/utf8.h"

namespace kvsafe::fuzz {

void require(bool holds, const char* property, std::string_view detail,
             const std::source_location& where) {
  if (holds) return;
  fmt::print(stderr, "{}:{}: expected that {}\n{}\n", where.file_name(), where.line(), property,
             detail);
  std::abort();
}

void require_utf8(std::string_view text, const std::source_location& where) {
  require(utf8_valid_prefix(text) == text, "text is valid UTF-8", text, where);
}

void require_clear(const Error& error, const std::source_location& where) {
  require(failure_code(static_cast<int32_t>(error.code), Code::kInternal) != Code::kInternal,
          "a failure has a known code, and is not internal", error.message, where);
  require(!error.message.empty(), "a failure says why", name_of(error.code), where);
  require_utf8(error.message, where);
}

std::string_view take_until(std::string_view& input, char separator) {
  const std::string_view first = input.substr(0, input.find(separator));
  input.remove_prefix(std::min(first.size() + 1, input.size()));
  return first;
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "a file can be read", path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace kvsafe::fuzz
