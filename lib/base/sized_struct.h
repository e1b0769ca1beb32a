#pragma once

// The C ABI's structs start with their size and grow at the end, so a caller's may be shorter or
// longer than ours. These are the only functions that touch one in the caller's memory.

#include <cstddef>
#include <string>
#include <string_view>

#include "base/result.h"

namespace kvsafe {

// A larger struct_size or stride is garbage, and reading that far could crash the host.
inline constexpr size_t kMaxStructBytes = 4096;

Status check_struct_size(size_t given, size_t known, std::string_view name);
Status read_struct_bytes(const void* from, void* to, size_t known, std::string_view name);
// Fills `size` bytes: our fields, zeros for any newer ones, and `size` as the struct_size.
void write_struct_bytes(const void* from, size_t known, void* to, size_t size);

// Copies the caller's struct, refusing one that is null, too short, or sets unknown fields.
template <typename T>
Result<T> read_struct(const T* from, std::string_view name) {
  T copy{};
  KVSAFE_TRY(read_struct_bytes(from, &copy, sizeof(T), name));
  return copy;
}

// As read_struct, but null means that every field has its default.
template <typename T>
Result<T> read_optional_struct(const T* from, std::string_view name) {
  return from ? read_struct(from, name) : T{};
}

template <typename T>
Status write_struct(const T& from, T* to, std::string_view name) {
  if (!to) return fail(Code::kInvalidArgument, "{} is null", name);
  KVSAFE_TRY(check_struct_size(to->struct_size, sizeof(T), name));
  write_struct_bytes(&from, sizeof(T), to, to->struct_size);
  return {};
}

template <typename T>
const T& element_at(const T* array, size_t stride_bytes, size_t index) {
  return *reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(array) +
                                     index * stride_bytes);
}

// Zero is the ABI's way to ask for the default.
constexpr uint64_t or_default(uint64_t value, uint64_t fallback) {
  return value != 0 ? value : fallback;
}

// Copies a string field. Null gives the empty string.
Result<std::string> read_string(const char* text, size_t max_bytes, std::string_view name);

}  // namespace kvsafe
