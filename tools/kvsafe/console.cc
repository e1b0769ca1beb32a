#include "tools/kvsafe/console.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>

namespace kvsafe::cli {
namespace {

// Also the wait after other output, so that quick work shows no progress at all.
constexpr std::chrono::milliseconds kProgressInterval(200);
constexpr std::string_view kEraseLine = "\r\x1b[K";

int write_all(int fd, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(fd, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(static_cast<size_t>(count));
    } else if (errno == EAGAIN) {  // Our caller left the descriptor non-blocking.
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

// A pipe that has room takes PIPE_BUF bytes without blocking.
bool standard_error_has_room() {
  pollfd writable{STDERR_FILENO, POLLOUT, 0};
  return ::poll(&writable, 1, 0) == 1;
}

}  // namespace

Console::Console()
    : is_interactive_(::isatty(STDERR_FILENO) == 1),
      next_progress_(Clock::now() + kProgressInterval) {}

int Console::print(std::string_view text) {
  // Not under the lock: a slow reader of our output must not hold up the library's log.
  clear_progress();
  return write_all(STDOUT_FILENO, text);
}

bool Console::deliver(std::string_view text) {
  const int error_number = print(text);
  // A reader that has seen enough, such as `head`, is no news to anyone.
  if (error_number != 0 && error_number != EPIPE) {
    say("cannot write to standard output: " + std::generic_category().message(error_number));
  }
  return error_number == 0;
}

void Console::say(std::string_view message) { print_error(fmt::format("kvsafe: {}", message)); }

void Console::log(std::string_view message) {
  // Asked first without the lock, which a blocked print_error() holds.
  std::unique_lock lock(mutex_, std::defer_lock);
  if (standard_error_has_room()) lock.lock();
  if (!lock || !standard_error_has_room()) {
    ++dropped_count_;
    return;
  }
  std::string text = fmt::format("kvsafe: {:.2000}\n", message);
  if (const uint64_t count = dropped_count_.exchange(0); count > 0) {
    text.insert(0, fmt::format("kvsafe: {} lines were dropped: the log was not read\n", count));
  }
  erase_progress();
  write_all(STDERR_FILENO, text);
}

void Console::print_error(std::string_view line) {
  const std::lock_guard lock(mutex_);
  erase_progress();
  write_all(STDERR_FILENO, fmt::format("{}\n", line));
}

void Console::show_progress(std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (!is_interactive_ || Clock::now() < next_progress_) return;
  write_all(STDERR_FILENO, fmt::format("{}{}", kEraseLine, text));
  progress_is_shown_ = true;
  next_progress_ = Clock::now() + kProgressInterval;
}

void Console::clear_progress() {
  const std::lock_guard lock(mutex_);
  erase_progress();
}

void Console::erase_progress() {
  if (progress_is_shown_) write_all(STDERR_FILENO, kEraseLine);
  progress_is_shown_ = false;
  next_progress_ = Clock::now() + kProgressInterval;
}

}  // namespace kvsafe::cli
