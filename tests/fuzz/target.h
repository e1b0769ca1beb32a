#pragma once

#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/types.h"

namespace kvsafe::fuzz {

using Inputs = std::vector<std::string>;

// ---- What each target defines
// --------------------------------------------------------------------

// Aborts if `input` breaks a property. Returns whether the input got all the way through, as every
// seed must: one that has gone stale would leave the fuzzer at the first check.
bool run(std::string_view input);

Inputs seeds();

// Words for the fuzzer to insert, of at most 64 bytes each.
Inputs dictionary();

// ---- What they share
// -----------------------------------------------------------------------------

// Set while the seeds are replayed as a test, which must not depend on the machine's speed.
inline bool is_patient = false;

void require(bool holds, const char* property, std::string_view detail = {},
             const std::source_location& where = std::source_location::current());

void require_utf8(std::string_view text,
                  const std::source_location& where = std::source_location::current());

// A failure has a known code, is not put down to a bug of ours, and says why in valid UTF-8.
void require_clear(const Error& error,
                   const std::source_location& where = std::source_location::current());

template <typename T>
bool succeeded(const Result<T>& result,
               const std::source_location& where = std::source_location::current()) {
  if (!result) require_clear(result.error(), where);
  return result.has_value();
}

inline ByteView bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline Bytes copy_of(std::string_view text) {
  return {bytes_of(text).begin(), bytes_of(text).end()};
}

inline std::string text_of(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Removes what precedes the first `separator`, and that too. Returns the former.
std::string_view take_until(std::string_view& input, char separator);

std::string read_file(const std::string& path);

}  // namespace kvsafe::fuzz
