#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <ostream>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/result.h"

namespace kvsafe {

inline void PrintTo(Code code, std::ostream* out) { *out << name_of(code); }

// The value of a result that the test needs to have succeeded.
template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error("unexpected error: " + result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// EXPECT_TRUE(is_error(error, Code::kIo, {"words that", "the message has"}))
inline testing::AssertionResult is_error(const Error& error, Code code,
                                         std::initializer_list<std::string_view> words = {}) {
  auto wrong = testing::AssertionFailure() << name_of(error.code) << ": " << error.message;
  if (error.code != code) return wrong << "\nexpected the code " << name_of(code);
  for (const std::string_view word : words) {
    if (error.message.find(word) == std::string::npos) return wrong << "\nlacks: " << word;
  }
  return testing::AssertionSuccess();
}

template <typename T>
testing::AssertionResult is_error(const Result<T>& result, Code code,
                                  std::initializer_list<std::string_view> words = {}) {
  if (result) return testing::AssertionFailure() << "succeeded; expected " << name_of(code);
  return is_error(result.error(), code, words);
}

template <typename T>
testing::AssertionResult is_ok(const Result<T>& result) {
  if (result) return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << name_of(result.error().code) << ": " << result.error().message;
}

}  // namespace kvsafe
