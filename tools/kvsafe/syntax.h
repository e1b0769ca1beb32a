#pragma once

#include <string>
#include <vector>

// The command line's definition as plain data, from which its man pages and completion are written.

namespace kvsafe::cli {

struct OptionSyntax {
  std::vector<std::string> names;    // With their dashes. A positional argument has none.
  std::string placeholder;           // A flag has none.
  std::vector<std::string> choices;  // Empty unless the value must be one of a few words.
  std::string help;
  std::string group;
  bool is_required = false;
};

struct CommandSyntax {
  std::string name;
  std::string summary;
  std::string remarks;  // Wrapped for a terminal. An indented line is an example.
  std::vector<OptionSyntax> options;
};

struct Syntax {
  CommandSyntax program;
  std::vector<CommandSyntax> commands;
};

Syntax describe_command_line();

}  // namespace kvsafe::cli
