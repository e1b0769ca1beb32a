#pragma once

#include <map>
#include <string>
#include <string_view>

#include "tools/kvsafe/syntax.h"

namespace kvsafe::cli {

std::string program_man_page(const Syntax& syntax);
std::string command_man_page(const CommandSyntax& command);

std::string bash_completion(const Syntax& syntax);
std::string zsh_completion(const Syntax& syntax);
std::string fish_completion(const Syntax& syntax);

// `text`, with each of the given characters replaced.
inline std::string escaped(std::string_view text, const std::map<char, std::string_view>& escapes) {
  std::string result;
  for (const char character : text) {
    if (const auto escape = escapes.find(character); escape != escapes.end()) {
      result += escape->second;
    } else {
      result += character;
    }
  }
  return result;
}

}  // namespace kvsafe::cli
