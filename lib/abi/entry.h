#pragma once

// What every entry point does: keep exceptions in, check pointers, and copy results out.

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

#include "base/result.h"
#include "base/sized_struct.h"

namespace kvsafe::abi {

inline constexpr size_t kMaxPathBytes = 4096;

// Fills the caller's struct, if it gave a usable one, and returns the code.
kvsafe_code report(const Error& failure, kvsafe_error* error) noexcept;

// Runs the body of an entry point, which gives a Status.
template <typename Body>
kvsafe_code enter(kvsafe_error* error, Body body) noexcept {
  try {
    const Status status = body();
    return status ? KVSAFE_OK : report(status.error(), error);
  } catch (...) {
    return report(current_exception_error(), error);
  }
}

// Cuts between characters, and ends with a NUL. Returns the bytes copied.
size_t copy_text(std::string_view text, std::span<char> buffer) noexcept;

inline Status require(const void* pointer, const char* name) {
  if (pointer) return {};
  return fail(Code::kInvalidArgument, "{} is null", name);
}

template <typename T>
Result<std::span<const T>> read_array(const T* values, size_t count, size_t max_count,
                                      const char* name) {
  if (count > max_count) {
    return fail(Code::kInvalidArgument, "{} has {} elements, but the limit is {}", name, count,
                max_count);
  }
  if (count > 0) KVSAFE_TRY(require(values, name));
  return std::span(values, count);
}

// For text that comes with its size. Whoever uses it limits that.
Result<std::string_view> read_text(const char* bytes, size_t size, const char* name);

// For a string that must be there.
Result<std::string> read_required_string(const char* text, size_t max_bytes, const char* name);

// A host's own words for a failure, cut to size and made valid. Null gives none.
std::string read_message(const char* text);

Result<bool> read_flag(uint64_t value, const char* name);

// Stores an output array's full count, and fails unless the caller's buffer holds that many.
Status announce_array(size_t size, const void* buffer, size_t capacity, size_t* count);

template <typename Values>
Status write_array(const Values& values, typename Values::value_type* buffer, size_t capacity,
                   size_t* count) {
  KVSAFE_TRY(announce_array(values.size(), buffer, capacity, count));
  std::ranges::copy(values, buffer);
  return {};
}

// The same for structs, each of which `convert` makes from one of `values`.
template <typename Values, typename T, typename Convert>
Status write_structs(const Values& values, Convert convert, T* buffer, size_t capacity,
                     size_t stride, size_t* count) {
  KVSAFE_TRY(check_stride<T>(stride));
  KVSAFE_TRY(announce_array(values.size(), buffer, capacity, count));
  for (size_t index = 0; index < values.size(); ++index) {
    write_element(convert(values[index]), buffer, index, stride);
  }
  return {};
}

}  // namespace kvsafe::abi
