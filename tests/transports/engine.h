#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/support/host.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::conformance {

inline constexpr uint32_t kPlaneCount = 4;
inline constexpr uint32_t kHeadCount = 4;
inline constexpr uint64_t kHeadBytes = 128;
inline constexpr uint64_t kTokenBytes = kHeadBytes * kHeadCount * kPlaneCount;
inline constexpr uint32_t kBlockTokens = 16;

// Text that can be passed to another process.
using Text = std::array<char, 256>;
Text text(std::string_view view);

struct Settings {
  Text key_file{};
  Text transport{};
  bool trusts_fabric = false;
  uint64_t peer_timeout_ms = 0;

  bool adopts_memory = false;  // With gaps between its pages.
  uint64_t pool_tokens = 0;
  uint32_t seed = 1;  // Orders the free pages.
  uint32_t page_tokens = kBlockTokens;
  bool is_nhd = false;  // A slot's heads lie together, rather than a head's slots.
  uint32_t group_count = 1;
  uint32_t opaque_count = 0;  // The first planes are opaque, and fill from the end of a page.
};

// Its KV follows from its id, so either process can check it.
struct Request {
  Request(uint32_t request_id, uint64_t prompt_tokens);

  uint64_t size_bytes() const { return token_count * kTokenBytes; }

  uint32_t id;
  uint64_t token_count;
  std::array<char, KVSAFE_TICKET_SIZE> ticket{};
  size_t ticket_size = 0;
};

// What a request's slots hold, in words of 8 bytes.
struct Census {
  uint64_t total = 0;
  uint64_t exact = 0;
  uint64_t foreign = 0;  // With a byte that is not its own, zero or the pool's poison.
};

// A host of the KV layer: a pool and its endpoint. The pool starts poisoned, with its free pages
// out of order. Every failed call throws.
class Engine {
 public:
  explicit Engine(const Settings& settings);

  std::string address() const;
  kvsafe_stats stats() const;
  kvsafe_stats pool_stats() const;
  void release_endpoint() { endpoint_ = {}; }

  void claim(const Request& request);
  void write(const Request& request, uint64_t begin, uint64_t end);

  // Each claims the request first.
  void offer(const Request& request);
  void pull(const Request& request, const std::string& source);

  // Writes and seals those positions, and lets them move.
  void add(const Request& request, uint64_t begin, uint64_t end);
  void cancel(const Request& request);
  host::Heard await(const Request& request);
  // Releases its handles. Its pages can still be looked at.
  void release(const Request& request);
  void release_all();

  bool is_readable(const Request& request, uint64_t position_count) const;
  std::vector<uint32_t> sorted_pages(const Request& request) const;
  // `position` may lie in the last page's tail.
  std::span<std::byte> head_of(const Request& request, uint32_t plane, uint64_t position,
                               uint32_t head) const;
  Census census(const Request& request) const;
  // The bytes outside every request's pages that are no longer poison.
  uint64_t stray_bytes() const;

 private:
  using Pool = cli::Owned<kvsafe_pool, kvsafe_pool_release>;
  using Endpoint = cli::Owned<kvsafe_endpoint, kvsafe_endpoint_release>;
  using Lease = cli::Owned<kvsafe_lease, kvsafe_lease_release>;
  using Transfer = cli::Owned<kvsafe_transfer, kvsafe_transfer_release>;

  struct Holding {
    Lease lease;
    Transfer transfer;
    std::vector<std::vector<uint32_t>> tables;  // By group.
  };

  uint64_t page_count() const { return settings_.pool_tokens / settings_.page_tokens; }
  uint64_t page_bytes() const { return kHeadBytes * kHeadCount * settings_.page_tokens; }
  void make_pool();
  void shuffle_free_pages();
  template <typename Visit>
  void for_each_word(const Request& request, uint64_t begin, uint64_t end, Visit visit) const;

  Settings settings_;
  std::shared_ptr<std::byte> adopted_;
  std::vector<kvsafe_plane> planes_;
  Pool pool_;
  cli::Queue queue_ = cli::Queue::create(kvsafe_queue_create);
  Endpoint endpoint_;
  std::map<uint32_t, Holding> holdings_;
  std::map<uint64_t, host::Heard> heard_;
};

}  // namespace kvsafe::conformance
