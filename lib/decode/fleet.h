#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transfer/peers.h"

namespace kvsafe {

// Counts from 1, in the order that the host added the prefill nodes.
enum class PrefillId : uint32_t { kAny = 0, kLocal = KVSAFE_PREFILL_LOCAL };

// The prefill nodes that a decode node knows, and how much work it has given each.
class Fleet {
 public:
  static constexpr size_t kMaxNodes = 1024;

  Fleet(Loop& loop, Peers& peers) : loop_(loop), peers_(peers) {}

  Result<PrefillId> add(const std::string& address);
  size_t size() const { return members_.size(); }

  // The least loaded of the wanted nodes that are up and have not been tried.
  std::optional<PeerId> choose(PrefillId wanted, std::span<const PeerId> tried = {}) const;

  // What a node has said of itself. Null unless it is up.
  const Identity* identity_of(PrefillId node) const;

  // Dials those of the wanted nodes that are not up, and returns the attempts. While others that
  // have not been tried are up, a node that is down is dialled only now and then.
  std::vector<PeerId> dial(PrefillId wanted, std::span<const PeerId> tried = {});

  void add_load(PeerId peer, uint64_t token_count) { load_[peer] += token_count; }
  void remove_load(PeerId peer, uint64_t token_count);

 private:
  struct Member {
    std::string address;
    Instant last_dialled;
  };

  // Indices into `members_`.
  Range candidates(PrefillId wanted) const;

  Loop& loop_;
  Peers& peers_;
  std::vector<Member> members_;
  std::map<PeerId, uint64_t> load_;
};

}  // namespace kvsafe
