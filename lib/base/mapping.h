#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/result.h"

namespace kvsafe {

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
