#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/types.h"

namespace kvsafe {

struct Hash128 {
  uint64_t low = 0;
  uint64_t high = 0;

  std::string hex() const;
  auto operator<=>(const Hash128&) const = default;
};

// XXH3, on the widest vector unit that the processor has. It detects faults, not forgery.
uint64_t hash64(ByteView bytes);
// The constant bytes that it mixes in, for kernels that compute the same hash.
inline constexpr size_t kXxh3SecretBytes = 192;
const std::byte* xxh3_secret();

// XXH3-128 of a stream.
class Hasher {
 public:
  Hasher();

  Hasher& add(ByteView bytes);
  Hasher& add_number(uint64_t number);
  // Adds the length first, so that neighbouring fields cannot run together.
  Hasher& add_field(ByteView bytes);
  Hasher& add_field(std::string_view text) { return add_field(std::as_bytes(std::span(text))); }

  Hash128 finish() const;

 private:
  struct Free {
    void operator()(void* state) const;
  };
  std::unique_ptr<void, Free> state_;
};

}  // namespace kvsafe
