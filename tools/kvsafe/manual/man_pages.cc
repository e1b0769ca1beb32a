#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <sstream>

#include "kvsafe.h"
#include "tools/kvsafe/manual/manual.h"

namespace kvsafe::cli {
namespace {

constexpr std::string_view kDescription = R"(.SH DESCRIPTION
A prefill node turns a prompt into a KV cache, and a decode node generates from it.
.B kvsafe
runs either, on a Hugging Face checkpoint folder, and checks deployments of them.
Every KV page is tagged with its owner and every transferred byte is verified,
so that a slip fails one request and shows nobody another's text.
No option turns a check off.
.PP
Nodes serve only peers that have the cluster key and the same model.
)";

constexpr std::string_view kExamples = R"(.SH EXAMPLES
Make a key, and start a prefill node:
.PP
.in +4n
.EX
kvsafe keygen cluster.key
kvsafe prefill \-\-model DIR \-\-listen 127.0.0.1:7000 \e
    \-\-key\-file cluster.key
.EE
.in
.PP
Once it prints "listening on", generate through it:
.PP
.in +4n
.EX
kvsafe generate \-\-model DIR \-\-prefill 127.0.0.1:7000 \e
    \-\-key\-file cluster.key \-\-prompt \(aqOnce upon a time\(aq
.EE
.in
)";

// One line of text that roff prints as it is, so that it can be copied into a shell.
std::string roff(std::string_view text) {
  return (text.starts_with('.') ? "\\&" : "") +
         escaped(text, {{'\\', "\\e"}, {'-', "\\-"}, {'\'', "\\(aq"}, {'`', "\\(ga"}});
}

std::string upper_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::toupper(letter));
  return text;
}

std::string page_head(const std::string& name, std::string summary) {
  if (summary.ends_with('.')) summary.pop_back();
  summary.front() = static_cast<char>(std::tolower(summary.front()));
  // It has no date, so that every build of a release gives the same page.
  return fmt::format(
      ".TH {} 1 \"\" \"kvsafe {}\" \"User Commands\"\n.nr HY 0\n.nh\n.ad l\n"
      ".SH NAME\n{} \\- {}\n.SH SYNOPSIS\n",
      roff(upper_case(name)), kvsafe_version(), roff(name), roff(summary));
}

std::string option_usage(const OptionSyntax& option) {
  std::string usage;
  for (const std::string& name : option.names) {
    usage += fmt::format("{}\\fB{}\\fR", usage.empty() ? "" : ", ", roff(name));
  }
  if (option.placeholder.empty()) return usage;
  if (!usage.empty()) usage += "\\ ";
  if (option.choices.empty()) return fmt::format("{}\\fI{}\\fR", usage, roff(option.placeholder));
  return fmt::format("{}\\fB{}\\fR", usage, fmt::join(option.choices, "\\fR|\\fB"));
}

std::string option_sections(const CommandSyntax& command) {
  std::vector<std::string> groups;
  for (const OptionSyntax& option : command.options) {
    if (std::ranges::count(groups, option.group) == 0) groups.push_back(option.group);
  }
  std::string text = ".SH OPTIONS\n";
  for (const std::string& group : groups) {
    if (group != groups.front()) text += fmt::format(".SS {}\n", roff(group));
    for (const OptionSyntax& option : command.options) {
      if (option.group != group) continue;
      text += fmt::format(".TP\n{}\n{}.\n", option_usage(option), roff(option.help));
    }
  }
  return text;
}

std::string remarks_paragraph(const CommandSyntax& command) {
  std::string text = command.remarks.empty() ? "" : ".PP\n";
  std::istringstream lines(command.remarks);
  for (std::string line; std::getline(lines, line);) {
    text +=
        line.starts_with(' ') ? fmt::format(".PP\n.EX\n{}\n.EE\n", roff(line)) : roff(line) + '\n';
  }
  return text;
}

}  // namespace

std::string program_man_page(const Syntax& syntax) {
  std::string page = page_head("kvsafe", syntax.program.summary);
  page += "\\fBkvsafe\\fR \\fICOMMAND\\fR [\\fIOPTION\\fR]...\n";
  page += kDescription;
  page += remarks_paragraph(syntax.program);
  page += ".SH COMMANDS\n";
  for (const CommandSyntax& command : syntax.commands) {
    page += fmt::format(".TP\n.BR kvsafe\\-{} (1)\n{}.\n", command.name, roff(command.summary));
  }
  page += option_sections(syntax.program);
  page += kExamples;
  return page;
}

std::string command_man_page(const CommandSyntax& command) {
  std::string page = page_head("kvsafe-" + command.name, command.summary);
  page += fmt::format(".B kvsafe {}\n", command.name);
  for (const OptionSyntax& option : command.options) {
    if (option.is_required) page += option_usage(option) + '\n';
  }
  page += fmt::format("[\\fIOPTION\\fR]...\n.SH DESCRIPTION\n{}.\n", roff(command.summary));
  page += remarks_paragraph(command);
  page += option_sections(command);
  page += ".SH SEE ALSO\n.BR kvsafe (1)\n";
  return page;
}

}  // namespace kvsafe::cli
