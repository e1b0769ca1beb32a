#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <cstdint>

#include "base/entropy.h"
#include "base/loop.h"
#include "base/types.h"

namespace kvsafe {

// Names one transfer. It carries its own times, so a source needs to remember a used ticket only
// until it expires, and can tell one that an earlier process may have used.
class Ticket {
 public:
  static constexpr std::chrono::milliseconds kDefaultLifetime{30'000};
  static constexpr std::chrono::milliseconds kMaxLifetime{600'000};

  static Result<Ticket> make(Entropy& entropy, WallTime now, Duration lifetime);
  static Result<Ticket> decode(ByteView bytes);
  Bytes encode() const;
  // Another with the same times, which anyone who has this one can make.
  Ticket derive(uint64_t index) const;

  WallTime issued() const { return WallTime(std::chrono::microseconds(issued_us_)); }
  WallTime expires() const { return WallTime(std::chrono::microseconds(expires_us_)); }

  // Those that expire first sort first.
  auto operator<=>(const Ticket&) const = default;

 private:
  int64_t expires_us_ = 0;
  int64_t issued_us_ = 0;
  std::array<std::byte, 16> secret_{};
};

}  // namespace kvsafe
