#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"
#include "carrier/verbs_module.h"

namespace kvsafe::verbs {

// Addresses in either process.
struct Stretch {
  uint64_t address = 0;
  uint64_t size_bytes = 0;

  static Stretch of(std::span<std::byte> run) {
    return {reinterpret_cast<uintptr_t>(run.data()), run.size()};
  }
  uint64_t end() const { return address + size_bytes; }
};

// What one key reaches. A list of them is in order of address.
struct Window {
  Stretch stretch;
  uint32_t key = 0;
};

struct RequestLimits {
  uint32_t max_scatter;
  uint32_t max_message_bytes;
};

// Turns one read into as few requests as the device allows: one for each stretch of the source,
// scattered over the destination's. What it is given must outlive it.
class Plan {
 public:
  using RunList = std::span<const std::span<std::byte>>;

  // The two sides hold the same number of bytes.
  Plan(RunList from, std::span<const Window> remote_keys, RunList into,
       std::span<const Window> local_keys)
      : remote_{from, remote_keys}, local_{into, local_keys} {}

  bool is_complete() const { return remote_.runs.empty() && remote_.rest.size_bytes == 0; }

  // Replaces `chain` with the next requests. Fails on bytes that no key reaches.
  Status next(Chain& chain, size_t max_requests, const RequestLimits& limits);

 private:
  struct Cursor {
    RunList runs;
    std::span<const Window> keys;
    Stretch rest;  // Of adjacent runs that have left the list.
    const Window* window = nullptr;

    // How many of the next bytes are adjacent and under one key, which is then `window`'s.
    uint64_t reach();
    void advance(uint64_t size_bytes);
  };

  Cursor remote_;
  Cursor local_;
};

}  // namespace kvsafe::verbs
