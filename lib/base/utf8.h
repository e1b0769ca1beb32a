#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace kvsafe {

// The longest prefix of at most `max_bytes` that does not split a character.
std::string_view utf8_prefix(std::string_view text, size_t max_bytes);

// The longest prefix that is well-formed.
std::string_view utf8_valid_prefix(std::string_view text);

// The text without a last character that more bytes could still complete.
std::string_view utf8_settled_prefix(std::string_view text);

// Replaces each maximal ill-formed part with U+FFFD, as Unicode recommends and Rust and Python do.
std::string utf8_repaired(std::string_view text);

}  // namespace kvsafe
