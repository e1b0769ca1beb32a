#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"

namespace kvsafe {

// The most memory that this process could ever have: the machine's, or its container's.
uint64_t memory_limit_bytes(const std::string& cgroup_folder = "/sys/fs/cgroup");

// A large, zeroed, page-aligned buffer. It is backed as it is touched, by huge pages where the
// system has them, and is left out of core dumps.
class Mapping {
 public:
  Mapping() = default;

  // `purpose` names the buffer in the error.
  static Result<Mapping> allocate(uint64_t size_bytes, std::string_view purpose);

  std::byte* data() const { return memory_.get(); }

 private:
  struct Unmap {
    uint64_t size_bytes;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Unmap> memory_{nullptr, Unmap{0}};
};

}  // namespace kvsafe
