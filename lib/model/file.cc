#include "model/file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <string_view>
#include <utility>

namespace kvsafe {
namespace {

constexpr std::string_view kLfsPointerStart = "version https://git-lfs";

tl::unexpected<Error> refused_by_system(const char* action, const std::string& path) {
  const int error_number = errno;
  return fail(Code::kIo, "cannot {} {}: {}", action, path, errno_text(error_number));
}

// What people have in place of a checkpoint, and a file that gives it away.
struct Lookalike {
  const char* file;
  std::string_view advice;
};

constexpr Lookalike kLookalikes[] = {
    {"snapshots", "this is an entry of the Hugging Face cache, so name a folder in its snapshots"},
    {"adapter_config.json", "this is an adapter, so merge it into its base model"},
    {"params.json", "this is its publisher's own format, so download the Hugging Face version"},
};

// Empty if nothing explains it.
std::string_view why_missing(const std::string& path) {
  if (path_exists(path)) {
    return "it is a link to a missing file, so copy or mount the Hugging Face cache's blobs too, "
           "or download the model again";
  }
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  if (path_exists(folder + "config.json")) return {};
  for (const auto& [file, advice] : kLookalikes) {
    if (path_exists(folder + file)) return advice;
  }
  return {};
}

tl::unexpected<Error> cannot_open(const std::string& path) {
  const int error_number = errno;
  const std::string_view advice = error_number == ENOENT ? why_missing(path) : "";
  return fail(Code::kIo, "cannot open {}: {}{}{}", path, errno_text(error_number),
              advice.empty() ? "" : "; ", advice);
}

tl::unexpected<Error> changed(const std::string& path) {
  return fail(Code::kCheckpoint, "{} changed while it was being read; load it again", path);
}

}  // namespace

Result<File> File::open(std::string path) {
  File file;
  file.fd_ = UniqueFd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!file.fd_) return cannot_open(path);
  struct stat status{};
  if (::fstat(file.fd_.get(), &status) != 0) return refused_by_system("open", path);
  if (!S_ISREG(status.st_mode)) return fail(Code::kIo, "{} is not a regular file", path);
  file.path_ = std::move(path);
  file.size_bytes_ = status.st_size;
  file.modified_ = status.st_mtim;

  if (file.size_bytes_ >= kLfsPointerStart.size()) {
    KVSAFE_ASSIGN(const std::string start, file.read_text(0, kLfsPointerStart.size()));
    if (start == kLfsPointerStart) {
      return fail(Code::kCheckpoint, "{} is a Git LFS pointer; fetch the file with `git lfs pull`",
                  file.path_);
    }
  }
  return file;
}

Status File::read(uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return refused_by_system("read", path_);
    if (count == 0) return changed(path_);
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

Result<std::string> File::read_text(uint64_t offset, size_t size_bytes) const {
  std::string text(size_bytes, '\0');
  KVSAFE_TRY(read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

Status File::check_unchanged() const {
  struct stat status{};
  if (::fstat(fd_.get(), &status) != 0) return refused_by_system("read", path_);
  if (std::cmp_not_equal(status.st_size, size_bytes_) ||
      status.st_mtim.tv_sec != modified_.tv_sec || status.st_mtim.tv_nsec != modified_.tv_nsec) {
    return changed(path_);
  }
  return {};
}

bool path_exists(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0;
}

Status check_folder(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    const int error_number = errno;
    return fail(Code::kIo, "cannot open the model folder \"{}\": {}; name a downloaded checkpoint",
                path, errno_text(error_number));
  }
  if (!S_ISDIR(status.st_mode)) {
    return fail(Code::kIo, "{} is not a folder; name the folder that holds config.json", path);
  }
  return {};
}

}  // namespace kvsafe
