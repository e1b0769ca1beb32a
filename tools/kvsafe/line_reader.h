#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>

namespace kvsafe::cli {

// The lines of a request file that are not blank. It reads only when told to, so that a slow pipe
// holds up nothing else.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{64} << 20;

  struct Line {
    uint64_t number = 1;
    uint64_t size_bytes = 0;
    std::string text;  // Empty if the size is over the limit.
  };

  // "-" is standard input. Throws a Failure if the file cannot be opened.
  explicit LineReader(const std::string& path);
  LineReader(const LineReader&) = delete;
  LineReader& operator=(const LineReader&) = delete;
  ~LineReader();

  int fd() const { return fd_; }

  // Reads once; call it when fd() is readable. Throws a Failure if that fails, or finds UTF-16.
  void read_more();

  bool has_line() const { return !lines_.empty(); }
  Line take_line();
  bool is_exhausted() const { return at_end_ && lines_.empty(); }

 private:
  void append(std::string_view text);
  void end_line();

  const std::string name_;
  int fd_;
  bool at_end_ = false;
  Line partial_;
  std::deque<Line> lines_;
};

}  // namespace kvsafe::cli
