#include "tools/kvsafe/line_reader.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "tools/kvsafe/library.h"

namespace kvsafe::cli {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// With a byte order mark, or without one and straight into an object.
bool is_utf16(std::string_view start) {
  return start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF") ||
         start.starts_with("{\0"sv) || start.starts_with("\0{"sv);
}

Failure cannot_read(const std::string& name, int error_number) {
  return {KVSAFE_E_IO, fmt::format("cannot read requests from {}: {}", name,
                                   std::generic_category().message(error_number))};
}

}  // namespace

LineReader::LineReader(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      fd_(path == "-" ? STDIN_FILENO : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (fd_ < 0) throw cannot_read(path, errno);
}

LineReader::~LineReader() {
  if (fd_ != STDIN_FILENO) ::close(fd_);
}

void LineReader::read_more() {
  std::array<char, size_t{64} << 10> buffer;
  const ssize_t count = ::read(fd_, buffer.data(), buffer.size());
  if (count < 0) {
    if (errno == EINTR || errno == EAGAIN) return;
    throw cannot_read(name_, errno);
  }
  if (count == 0) {
    at_end_ = true;
    return end_line();
  }
  std::string_view text(buffer.data(), static_cast<size_t>(count));
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    append(text.substr(0, end));
    end_line();
    text.remove_prefix(end + 1);
  }
  append(text);
}

LineReader::Line LineReader::take_line() {
  Line line = std::move(lines_.front());
  lines_.pop_front();
  return line;
}

void LineReader::append(std::string_view text) {
  partial_.size_bytes += text.size();
  if (partial_.size_bytes > kMaxLineBytes) return std::string().swap(partial_.text);
  partial_.text += text;
  if (partial_.number == 1 && is_utf16(partial_.text)) {
    throw Failure(KVSAFE_E_INVALID_ARGUMENT,
                  fmt::format("{} is UTF-16; save it as UTF-8, or convert it with `iconv -f "
                              "UTF-16 -t UTF-8`",
                              name_));
  }
}

void LineReader::end_line() {
  Line line = std::exchange(partial_, {.number = partial_.number + 1});
  // On any line, since files get concatenated.
  if (line.text.starts_with(kByteOrderMark)) line.text.erase(0, kByteOrderMark.size());
  const bool is_blank = line.text.find_first_not_of(" \t\r") == std::string::npos;
  if (!is_blank || line.size_bytes > kMaxLineBytes) lines_.push_back(std::move(line));
}

}  // namespace kvsafe::cli
