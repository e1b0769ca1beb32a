#pragma once

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <span>
#include <string>

#include "base/result.h"
#include "base/unique_fd.h"

namespace kvsafe {

// A regular file of a checkpoint. It is read and never mapped: a mapped file that somebody
// truncates would kill the host with SIGBUS.
class File {
 public:
  // Follows symbolic links, which is how the Hugging Face cache is laid out. Never waits on a FIFO.
  static Result<File> open(std::string path);

  const std::string& path() const { return path_; }
  uint64_t size_bytes() const { return size_bytes_; }

  Status read(uint64_t offset, std::span<std::byte> out) const;
  Result<std::string> read_text(uint64_t offset, size_t size_bytes) const;

  // Fails if the file's size or modification time differs from that at open().
  Status check_unchanged() const;

 private:
  File() = default;

  std::string path_;
  UniqueFd fd_;
  uint64_t size_bytes_ = 0;
  timespec modified_{};
};

// True for a dangling link too, so that a half-downloaded file is an error and not an absence.
bool path_exists(const std::string& path);

Status check_folder(const std::string& path);

}  // namespace kvsafe
