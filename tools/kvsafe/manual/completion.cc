#include <fmt/format.h>

#include "tools/kvsafe/manual/manual.h"

namespace kvsafe::cli {
namespace {

enum class ValueKind { kNone, kChoice, kFolder, kFile, kOther };

ValueKind value_kind(const OptionSyntax& option) {
  if (option.placeholder.empty()) return ValueKind::kNone;
  if (!option.choices.empty()) return ValueKind::kChoice;
  if (option.placeholder == "DIR") return ValueKind::kFolder;
  if (option.placeholder == "FILE" || option.placeholder == "PATH") return ValueKind::kFile;
  return ValueKind::kOther;
}

// The arms of a `case` on "COMMAND PREVIOUS_WORD".
std::string bash_arms(std::string_view command, const std::vector<OptionSyntax>& options,
                      std::vector<std::string> words) {
  std::string arms;
  std::string_view positional;
  for (const OptionSyntax& option : options) {
    const ValueKind kind = value_kind(option);
    if (option.names.empty() && kind == ValueKind::kFile) positional = "_filedir; ";
    std::string action;
    if (kind == ValueKind::kChoice)
      action = fmt::format("offer='{}'", fmt::join(option.choices, " "));
    if (kind == ValueKind::kFolder) action = "_filedir -d";
    if (kind == ValueKind::kFile) action = "_filedir";
    for (const std::string& name : option.names) {
      words.push_back(name);
      if (kind == ValueKind::kNone) continue;
      arms += fmt::format("    '{} {}') {} ;;\n", command, name, action);
    }
  }
  return arms +
         fmt::format("    '{} '*) {}offer='{}' ;;\n", command, positional, fmt::join(words, " "));
}

// For use within single quotes, in a description that _arguments or _describe reads.
std::string zsh_text(std::string_view text) {
  return escaped(text, {{'\'', "'\\''"}, {'\\', "\\\\"}, {'[', "\\["}, {']', "\\]"}, {':', "\\:"}});
}

// The arguments of _arguments.
std::string zsh_specifications(const std::vector<OptionSyntax>& options) {
  std::string text;
  for (const OptionSyntax& option : options) {
    const ValueKind kind = value_kind(option);
    std::string value;
    if (kind != ValueKind::kNone) value = fmt::format(":{}:", zsh_text(option.placeholder));
    if (kind == ValueKind::kChoice) value += fmt::format("({})", fmt::join(option.choices, " "));
    if (kind == ValueKind::kFolder) value += "_files -/";
    if (kind == ValueKind::kFile) value += "_files";
    if (option.names.empty()) text += fmt::format(" \\\n    '{}'", value);
    for (const std::string& name : option.names) {
      text += fmt::format(" \\\n    '*{}{}[{}]{}'", name, value.empty() ? "" : "=",
                          zsh_text(option.help), value);
    }
  }
  return text;
}

std::string fish_text(std::string_view text) {
  return escaped(text, {{'\'', "\\'"}, {'\\', "\\\\"}});
}

std::string fish_lines(std::string_view condition, const std::vector<OptionSyntax>& options) {
  std::string text;
  for (const OptionSyntax& option : options) {
    text += fmt::format("complete -c kvsafe -n '{}'", condition);
    for (const std::string& name : option.names) {
      text += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
    }
    const ValueKind kind = value_kind(option);
    if (kind != ValueKind::kNone && !option.names.empty()) text += " -r";
    if (kind == ValueKind::kChoice) text += fmt::format(" -a '{}'", fmt::join(option.choices, " "));
    if (kind == ValueKind::kFolder) text += " -a '(__fish_complete_directories)'";
    text += kind == ValueKind::kFile ? " -F" : " -f";
    text += fmt::format(" -d '{}'\n", fish_text(option.help));
  }
  return text;
}

}  // namespace

std::string bash_completion(const Syntax& syntax) {
  std::vector<std::string> names;
  std::string arms;
  for (const CommandSyntax& command : syntax.commands) {
    names.push_back(command.name);
    arms += bash_arms(command.name, command.options, {});
  }
  return fmt::format(
      R"script(# Completion of kvsafe(1) for bash, written from the command's definition.

_kvsafe() {{
  local cur prev words cword split command='' offer=''
  _init_completion -s -n : || return
  ((cword == 1)) || command=${{words[1]}}
  case "$command $prev" in
{}{}  esac
  mapfile -t -O "${{#COMPREPLY[@]}}" COMPREPLY < <(compgen -W "$offer" -- "$cur")
}}

complete -F _kvsafe kvsafe
)script",
      arms, bash_arms("", syntax.program.options, names));
}

std::string zsh_completion(const Syntax& syntax) {
  std::string commands;
  std::string arms;
  for (const CommandSyntax& command : syntax.commands) {
    commands += fmt::format("  '{}:{}'\n", command.name, zsh_text(command.summary));
    arms +=
        fmt::format("  {}) _arguments{} ;;\n", command.name, zsh_specifications(command.options));
  }
  return fmt::format(R"script(#compdef kvsafe
# Completion of kvsafe(1) for zsh, written from the command's definition.

local -a commands=(
{})

if ((CURRENT == 2)); then
  _arguments '1: :{{_describe command commands}}'{}
  return
fi

shift words
((CURRENT--))
case $words[1] in
{}esac
)script",
                     commands, zsh_specifications(syntax.program.options), arms);
}

std::string fish_completion(const Syntax& syntax) {
  std::string script =
      "# Completion of kvsafe(1) for fish, written from the command's definition.\n\n"
      "complete -c kvsafe -f\n" +
      fish_lines("__fish_use_subcommand", syntax.program.options);
  for (const CommandSyntax& command : syntax.commands) {
    script += fmt::format("\ncomplete -c kvsafe -n __fish_use_subcommand -a {} -d '{}'\n",
                          command.name, fish_text(command.summary));
    script += fish_lines("__fish_seen_subcommand_from " + command.name, command.options);
  }
  return script;
}

}  // namespace kvsafe::cli
