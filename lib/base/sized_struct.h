#pragma once

// The C ABI's structs start with their size and grow at the end, so a caller's may be shorter or
// longer than ours. These are the only functions that touch one in the caller's memory.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/struct_kinds.h"

namespace kvsafe {

// A larger struct_size or stride is garbage, and reading that far could crash the host.
inline constexpr size_t kMaxStructBytes = 4096;

inline bool is_struct_size(size_t given, const StructKind& kind) {
  return given >= kind.first_size && given <= kMaxStructBytes && given % alignof(size_t) == 0;
}

// `what` is "struct_size" or "stride".
Status check_struct_size(size_t given, const StructKind& kind, const char* what);
// `to` is all zeros, so fields that the caller's release lacked keep their defaults.
Status read_struct_bytes(const void* from, size_t max_size, const StructKind& kind, void* to);
// Fills `size` bytes: the fields that fit, zeros for any newer ones, and `size` as the struct_size.
void write_struct_bytes(const void* from, const StructKind& kind, void* to, size_t size);

template <typename T>
const T& element_at(const T* array, size_t stride_bytes, size_t index) {
  return *reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(array) +
                                     index * stride_bytes);
}

// Copies the caller's struct, refusing one that is null, too short, or sets unknown fields.
template <typename T>
Result<T> read_struct(const T* from) {
  T copy{};
  KVSAFE_TRY(read_struct_bytes(from, kMaxStructBytes, kStructKind<T>, &copy));
  return copy;
}

// As read_struct, but null means that every field has its default.
template <typename T>
Result<T> read_optional_struct(const T* from) {
  return from ? read_struct(from) : T{};
}

template <typename T>
Status check_stride(size_t stride) {
  return check_struct_size(stride, kStructKind<T>, "stride");
}

// Copies the caller's array, whose count has been limited. `noun` names an element in messages.
template <typename T>
Result<std::vector<T>> read_structs(const T* array, size_t count, size_t stride, const char* noun) {
  if (!array && count > 0) return fail(Code::kInvalidArgument, "the array of {}s is null", noun);
  KVSAFE_TRY(check_stride<T>(stride));
  std::vector<T> copies(count);
  for (size_t index = 0; index < count; ++index) {
    const void* const from = reinterpret_cast<const std::byte*>(array) + index * stride;
    if (Status read = read_struct_bytes(from, stride, kStructKind<T>, &copies[index]); !read) {
      return fail(within(fmt::format("{} {}", noun, index), read.error()));
    }
  }
  return copies;
}

template <typename T>
Status write_struct(const T& from, T* to) {
  if (!to) return fail(Code::kInvalidArgument, "{} is null", kStructKind<T>.name);
  KVSAFE_TRY(check_struct_size(to->struct_size, kStructKind<T>, "struct_size"));
  write_struct_bytes(&from, kStructKind<T>, to, to->struct_size);
  return {};
}

// For an array whose stride has been checked.
template <typename T>
void write_element(const T& value, T* array, size_t index, size_t stride) {
  write_struct_bytes(&value, kStructKind<T>, reinterpret_cast<std::byte*>(array) + index * stride,
                     stride);
}

inline Status check_flags(uint64_t given, uint64_t known) {
  if ((given & ~known) == 0) return {};
  return fail(Code::kUnsupported, "flags {:#x} are unknown", given & ~known);
}

// Zero is the ABI's way to ask for the default.
constexpr uint64_t or_default(uint64_t value, uint64_t fallback) {
  return value != 0 ? value : fallback;
}

// Copies a string field. Null gives the empty string.
Result<std::string> read_string(const char* text, size_t max_bytes, std::string_view name);

}  // namespace kvsafe
