#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <variant>

#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/console.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::cli {
namespace {

// If the caller closed one of them, the next file or socket would take its number, and our output
// with it. Writing to the stand-in still fails.
void reserve_standard_descriptors() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(fd, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

ExitStatus run(ExitStatus status) { return status; }

ExitStatus run(const KeygenCommand& command) {
  call(kvsafe_key_generate, command.path.c_str());
  return ExitStatus::kSuccess;
}

ExitStatus run_command_line(int argc, const char* const* argv) {
  try {
    return std::visit([](const auto& command) { return run(command); },
                      parse_command_line(argc, argv));
  } catch (const Failure& failure) {
    Console().say(failure.what());
    return failure.code() == KVSAFE_E_INTERNAL ? ExitStatus::kSomeFailed : ExitStatus::kBadUsage;
  } catch (const std::exception& exception) {
    Console().say(exception.what());
    return ExitStatus::kSomeFailed;
  }
}

}  // namespace
}  // namespace kvsafe::cli

int main(int argc, char** argv) {
  kvsafe::cli::reserve_standard_descriptors();
  std::signal(SIGPIPE, SIG_IGN);
  return static_cast<int>(kvsafe::cli::run_command_line(argc, argv));
}
