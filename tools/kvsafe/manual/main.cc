// The build runs this to write the command's man pages and shell completion into a folder.

#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tools/kvsafe/manual/manual.h"

namespace kvsafe::cli {
namespace {

void write_file(const std::filesystem::path& path, std::string_view text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path);
  if (!(file << text << std::flush)) throw std::runtime_error("cannot write " + path.string());
}

void write_manual(const std::filesystem::path& folder) {
  const Syntax syntax = describe_command_line();
  write_file(folder / "bash/kvsafe", bash_completion(syntax));
  write_file(folder / "zsh/_kvsafe", zsh_completion(syntax));
  write_file(folder / "fish/kvsafe.fish", fish_completion(syntax));
  for (const CommandSyntax& command : syntax.commands) {
    write_file(folder / "man1" / ("kvsafe-" + command.name + ".1"), command_man_page(command));
  }
  // Last, since the build takes it to mean that all are written.
  write_file(folder / "man1/kvsafe.1", program_man_page(syntax));
}

}  // namespace
}  // namespace kvsafe::cli

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("usage: kvsafe_manual_writer FOLDER");
    kvsafe::cli::write_manual(argv[1]);
    return 0;
  } catch (const std::exception& exception) {
    std::cerr << exception.what() << '\n';
    return 1;
  }
}
