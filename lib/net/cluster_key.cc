#include "net/cluster_key.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <span>
#include <string_view>

#include "base/entropy.h"
#include "base/unique_fd.h"

namespace kvsafe {
namespace {

constexpr std::string_view kAnyVersionPrefix = "kvsafe-key-v";
constexpr std::string_view kPrefix = "kvsafe-key-v1:";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kBlanks = " \t\r\n";
constexpr size_t kDigitCount = 2 * ClusterKey::kSizeBytes;
constexpr size_t kMaxFileBytes = 4096;

template <typename T, size_t kCount>
struct WipedArray : std::array<T, kCount> {
  ~WipedArray() { OPENSSL_cleanse(this->data(), sizeof(T) * kCount); }
};

// Reads until the file ends or `buffer` is full.
Result<std::string_view> read_file(const std::string& path, std::span<char> buffer) {
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    const int error_number = errno;
    return fail(Code::kIo, "cannot open it: {}{}", errno_text(error_number),
                error_number == ENOENT
                    ? "; copy the cluster's key there, or make one with `kvsafe keygen`"
                    : "");
  }
  if (!S_ISREG(status.st_mode)) return fail(Code::kIo, "it is not a regular file");

  size_t size = 0;
  while (size < buffer.size()) {
    const ssize_t count = ::read(file.get(), buffer.data() + size, buffer.size() - size);
    if (count == 0) break;
    if (count > 0) {
      size += static_cast<size_t>(count);
    } else if (errno != EINTR) {
      return fail(Code::kIo, "cannot read it: {}", errno_text(errno));
    }
  }
  return std::string_view(buffer.data(), size);
}

// No message quotes the text: a damaged key is still most of a key.
tl::unexpected<Error> invalid(std::string_view fault) {
  return fail(Code::kInvalidArgument,
              "{}; it should be one line from `kvsafe keygen`: \"{}\" and {} hexadecimal digits",
              fault, kPrefix, kDigitCount);
}

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

Status parse_key(std::string_view text, std::span<std::byte> key) {
  if (!text.starts_with(kAnyVersionPrefix)) return invalid("it is not a cluster key");
  if (!text.starts_with(kPrefix)) {
    return fail(Code::kUnsupported,
                "its format is not version 1, the only one that this release reads; upgrade, or "
                "make a key with this release's `kvsafe keygen`");
  }
  text.remove_prefix(kPrefix.size());
  if (text.size() != kDigitCount) {
    return invalid(fmt::format("it has {} characters after its prefix", text.size()));
  }
  for (size_t i = 0; i < key.size(); ++i) {
    const char* const digits = text.data() + 2 * i;
    uint8_t value = 0;
    if (std::from_chars(digits, digits + 2, value, 16).ptr != digits + 2) {
      return invalid("it has a character that is not a hexadecimal digit");
    }
    key[i] = std::byte{value};
  }
  return {};
}

// On failure errno says why.
bool write_durably(int fd, std::span<const char> text) {
  while (!text.empty()) {
    const ssize_t count = ::write(fd, text.data(), text.size());
    if (count >= 0) {
      text = text.subspan(static_cast<size_t>(count));
    } else if (errno != EINTR) {
      return false;
    }
  }
  return ::fsync(fd) == 0;
}

}  // namespace

Result<ClusterKey> ClusterKey::load(const std::string& path) {
  // The errors below quote the path.
  if (path.find(kPrefix) != std::string::npos) {
    return fail(Code::kInvalidArgument,
                "the key itself was given where its file's path belongs; save it in a file");
  }
  WipedArray<char, kMaxFileBytes + 1> buffer{};
  ClusterKey key;
  const Status loaded =
      read_file(path, buffer).and_then([&key](std::string_view text) { return key.parse(text); });
  if (!loaded) return fail(within(fmt::format("key file {}", path), loaded.error()));
  return key;
}

Status ClusterKey::parse(std::string_view text) {
  if (text.size() > kMaxFileBytes) {
    return invalid(fmt::format("it is larger than {} bytes", kMaxFileBytes));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return invalid("it is UTF-16, not UTF-8");
  }
  while (!text.empty()) {
    std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    // Files that are joined keep their marks.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    if (trimmed(line).empty()) continue;
    if (count_ == kMaxCount) {
      return fail(Code::kInvalidArgument, "it has more than {} keys; remove the oldest", kMaxCount);
    }
    const Status parsed = parse_key(trimmed(line), keys_[count_++]);
    if (!parsed && count_ > 1) return fail(within(fmt::format("key {}", count_), parsed.error()));
    KVSAFE_TRY(parsed);
  }
  return count_ > 0 ? Status() : invalid("it is empty");
}

ClusterKey::~ClusterKey() { OPENSSL_cleanse(this, sizeof *this); }

Status generate_key_file(const std::string& path) {
  WipedArray<std::byte, ClusterKey::kSizeBytes> key{};
  SystemEntropy().fill(key);
  WipedArray<char, kPrefix.size() + kDigitCount + 1> line{};
  char* next = std::ranges::copy(kPrefix, line.data()).out;
  for (const std::byte byte : key) {
    for (const int shift : {4, 0}) {
      *next++ = "0123456789abcdef"[std::to_integer<int>(byte >> shift) % 16];
    }
  }
  *next = '\n';

  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file && errno == EEXIST) {
    return fail(Code::kIo,
                "key file {} already exists, and a key is never overwritten; remove it, or choose "
                "another path",
                path);
  }
  if (!file) return fail(Code::kIo, "cannot create key file {}: {}", path, errno_text(errno));
  if (!write_durably(file.get(), line)) {
    const int error_number = errno;
    ::unlink(path.c_str());
    return fail(Code::kIo, "cannot write key file {}: {}", path, errno_text(error_number));
  }
  return {};
}

}  // namespace kvsafe
