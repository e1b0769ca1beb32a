#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <thread>

#include "lib/base/unique_fd.h"
#include "tests/replay/valve.h"

namespace kvsafe::replay {

// The wire in front of a node on loopback, for one connection. It sees only TLS records, and never
// alters one. It counts what the node sends, as a witness that owes nothing to the library's own
// totals, and can delay it.
class Link {
 public:
  explicit Link(std::string_view node_address);
  // Blocks until the connection ends, so release the node first.
  ~Link();

  uint16_t port() const { return port_; }
  uint64_t bytes_from_node() const { return bytes_from_node_; }
  Valve& from_node() { return from_node_; }

 private:
  void carry(uint16_t node_port);

  UniqueFd listener_;
  uint16_t port_ = 0;
  Valve from_node_;
  std::atomic<uint64_t> bytes_from_node_ = 0;
  std::thread thread_;
};

}  // namespace kvsafe::replay
