#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/function.h"

// All text here is valid UTF-8.

namespace kvsafe {

using TextSink = Function<void(std::string_view)>;

struct Character {
  char32_t code_point;
  size_t size_bytes;
};

// The text must not be empty.
Character first_character(std::string_view text);
Character last_character(std::string_view text);

// \s and \w, as Unicode Technical Standard 18 defines them.
bool is_space(char32_t code_point);
bool is_word(char32_t code_point);

// Normalization Form C, in linear time.
std::string to_nfc(std::string_view text);

}  // namespace kvsafe
