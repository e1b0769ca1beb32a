#include "abi/entry.h"

#include <cstring>

#include "base/utf8.h"

namespace kvsafe::abi {

kvsafe_code report(const Error& failure, kvsafe_error* error) noexcept {
  const auto code = static_cast<kvsafe_code>(failure.code);
  if (error && is_struct_size(error->struct_size, kStructKind<kvsafe_error>)) {
    kvsafe_error filled{.code = code, .retryable = is_retryable(failure.code)};
    copy_text(failure.message, filled.message);
    write_struct_bytes(&filled, kStructKind<kvsafe_error>, error, error->struct_size);
  }
  return code;
}

size_t copy_text(std::string_view text, std::span<char> buffer) noexcept {
  text = utf8_prefix(text, buffer.size() - 1);
  *std::ranges::copy(text, buffer.begin()).out = '\0';
  for (size_t at = 0; at < text.size(); ++at) {
    at += utf8_valid_prefix(text.substr(at)).size();
    if (at < text.size()) buffer[at] = '?';
  }
  return text.size();
}

Result<std::string_view> read_text(const char* bytes, size_t size, const char* name) {
  if (size > 0) KVSAFE_TRY(require(bytes, name));
  return std::string_view(bytes, size);
}

Result<std::string> read_required_string(const char* text, size_t max_bytes, const char* name) {
  if (!text || *text == '\0') return fail(Code::kInvalidArgument, "{} is null or empty", name);
  return read_string(text, max_bytes, name);
}

std::string read_message(const char* text) {
  return text ? utf8_repaired({text, strnlen(text, KVSAFE_MESSAGE_SIZE)}) : "";
}

Result<bool> read_flag(uint64_t value, const char* name) {
  if (value > 1) return fail(Code::kInvalidArgument, "{} is {}, but must be 0 or 1", name, value);
  return value == 1;
}

Status announce_array(size_t size, const void* buffer, size_t capacity, size_t* count) {
  KVSAFE_TRY(require(count, "the pointer for the count"));
  *count = size;
  if (size > capacity) {
    return fail(Code::kBufferTooSmall, "the buffer holds {} elements, but {} are needed", capacity,
                size);
  }
  return size == 0 ? Status() : require(buffer, "the buffer");
}

}  // namespace kvsafe::abi
