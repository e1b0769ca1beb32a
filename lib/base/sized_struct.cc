#include "base/sized_struct.h"

#include <algorithm>
#include <cstring>

namespace kvsafe {

Status check_struct_size(size_t given, size_t known, std::string_view name) {
  if (given < known || given > kMaxStructBytes) {
    return fail(Code::kInvalidArgument,
                "the size of {} is given as {} bytes, but must be from {} to {}; use sizeof", name,
                given, known, kMaxStructBytes);
  }
  return {};
}

Status read_struct_bytes(const void* from, void* to, size_t known, std::string_view name) {
  if (!from) return fail(Code::kInvalidArgument, "{} is null", name);
  size_t given = 0;
  std::memcpy(&given, from, sizeof given);
  KVSAFE_TRY(check_struct_size(given, known, name));
  const auto* bytes = static_cast<const unsigned char*>(from);
  const auto* set = std::find_if(bytes + known, bytes + given, [](auto byte) { return byte != 0; });
  if (set != bytes + given) {
    return fail(Code::kUnsupported,
                "{} sets a field at offset {}, which this library does not know; zero it or "
                "upgrade the library",
                name, set - bytes);
  }
  std::memcpy(to, from, known);
  return {};
}

void write_struct_bytes(const void* from, size_t known, void* to, size_t size) {
  std::memcpy(to, from, known);
  std::memset(static_cast<std::byte*>(to) + known, 0, size - known);
  std::memcpy(to, &size, sizeof size);
}

Result<std::string> read_string(const char* text, size_t max_bytes, std::string_view name) {
  if (!text) return std::string();
  const size_t size = strnlen(text, max_bytes + 1);
  if (size > max_bytes) {
    return fail(Code::kInvalidArgument, "{} is longer than {} bytes", name, max_bytes);
  }
  return std::string(text, size);
}

}  // namespace kvsafe
