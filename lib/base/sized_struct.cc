#include "base/sized_struct.h"

#include <algorithm>
#include <cstring>

namespace kvsafe {

Status check_struct_size(size_t given, const StructKind& kind, const char* what) {
  if (is_struct_size(given, kind)) return {};
  return fail(Code::kInvalidArgument,
              "the {} of {} is given as {} bytes, but must be a multiple of {} from {} to {}; use "
              "sizeof",
              what, kind.name, given, alignof(size_t), kind.first_size, kMaxStructBytes);
}

Status read_struct_bytes(const void* from, size_t max_size, const StructKind& kind, void* to) {
  if (!from) return fail(Code::kInvalidArgument, "{} is null", kind.name);
  size_t given = 0;
  std::memcpy(&given, from, sizeof given);
  KVSAFE_TRY(check_struct_size(given, kind, "struct_size"));
  if (given > max_size) {
    return fail(Code::kInvalidArgument, "the struct_size of {} is {}, but its array's stride is {}",
                kind.name, given, max_size);
  }
  const size_t shared = std::min(given, kind.size);
  const auto* bytes = static_cast<const unsigned char*>(from);
  const auto* set =
      std::find_if(bytes + shared, bytes + given, [](auto byte) { return byte != 0; });
  if (set != bytes + given) {
    return fail(Code::kUnsupported,
                "{} sets a field at offset {}, which this library does not know; zero it or "
                "upgrade the library",
                kind.name, set - bytes);
  }
  std::memcpy(to, from, shared);
  return {};
}

void write_struct_bytes(const void* from, const StructKind& kind, void* to, size_t size) {
  const size_t shared = std::min(size, kind.size);
  std::memcpy(to, from, shared);
  std::memset(static_cast<std::byte*>(to) + shared, 0, size - shared);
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
