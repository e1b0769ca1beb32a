#include "base/kernel_file.h"

#include <fcntl.h>

#include <array>
#include <cstring>

#include "base/unique_fd.h"

namespace kvsafe {

std::string read_kernel_file(const std::string& path) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 128> text{};
  if (!file || ::read(file.get(), text.data(), text.size() - 1) <= 0) return "";
  return {text.data(), std::strcspn(text.data(), "\n")};
}

}  // namespace kvsafe
