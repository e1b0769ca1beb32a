#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string_view>

namespace kvsafe::cli {

using Clock = std::chrono::steady_clock;

// Standard output and standard error, unbuffered, and the line of progress that shares a terminal
// with them. Any thread may use it.
class Console {
 public:
  Console();
  ~Console() { clear_progress(); }

  // Writes to standard output. Returns zero, or the errno value that stopped it.
  int print(std::string_view text);
  // As print(), for a command's results: it says why if it fails, and returns false.
  bool deliver(std::string_view text);

  // Writes a line to standard error: say() with the command's name, print_error() as it is.
  void say(std::string_view message);
  void print_error(std::string_view line);

  // As say(), but drops and counts the line if standard error is full: a node must go on serving
  // when nobody reads its log.
  void log(std::string_view message);

  // Whether standard error is a terminal.
  bool is_interactive() const { return is_interactive_; }

  // Shows only on a terminal, a few times a second, until anything else is written.
  void show_progress(std::string_view text);
  void clear_progress();

 private:
  void erase_progress();

  const bool is_interactive_;
  std::atomic<uint64_t> dropped_count_ = 0;
  std::mutex mutex_;
  bool progress_is_shown_ = false;
  Clock::time_point next_progress_;
};

}  // namespace kvsafe::cli
