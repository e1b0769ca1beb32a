#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "decode/affinity.h"
#include "transfer/peers.h"

namespace kvsafe {

// Counts from 1, in the order that the host added the prefill nodes. Never reused.
enum class PrefillId : uint32_t { kAny = 0, kLocal = KVSAFE_PREFILL_LOCAL };

// The prefill nodes that a decode node knows, and how much work it has given each.
class Fleet {
 public:
  static constexpr size_t kMaxNodes = 1024;

  // What bears on the choice of a node for one prompt.
  struct Job {
    PrefillId wanted;
    uint64_t token_count;
    std::vector<Affinity::Prefix> prefixes;
    uint64_t lot;  // Settles ties. Every decode node draws the same for one conversation.
    std::vector<PeerId> tried;
  };

  Fleet(const Environment& environment, Peers& peers, uint64_t page_tokens)
      : loop_(environment.loop),
        peers_(peers),
        page_tokens_(page_tokens),
        affinity_(environment.entropy) {}

  Result<PrefillId> add(const std::string& address);
  // Its connection closes once it has no job.
  void remove(PrefillId node);
  bool has(PrefillId node) const { return members_.contains(node); }
  std::vector<PrefillId> ids() const;
  size_t size() const { return members_.size(); }

  // None unless it is up.
  std::optional<PeerId> peer_of(PrefillId node) const;
  std::vector<PeerId> connected() const;
  const Peers& peers() const { return peers_; }

  Job describe(RequestId id, PrefillId wanted, const Prompt& prompt) const;
  // The best of the wanted nodes that are up and have not been tried. One that is too short for the
  // prompt is chosen only as the first, for its refusal.
  std::optional<PeerId> choose(const Job& job) const;
  void assign(const Job& job, PeerId peer);
  void unassign(const Job& job, PeerId peer);

  // Dials those of the wanted nodes that are not up, and returns the attempts. Unless it is urgent,
  // a node that is down is dialled only now and then.
  std::vector<PeerId> dial(PrefillId wanted, bool is_urgent);
  void on_peer_down(PeerId peer) { removed_.erase(peer); }

 private:
  struct Member {
    std::string address;
    uint64_t address_hash;
    Instant last_dialled;
  };
  using Members = std::map<PrefillId, Member>;

  std::optional<PeerId> peer_of(const Member& member) const;
  void hang_up_if_removed(PeerId peer);

  Loop& loop_;
  Peers& peers_;
  const uint64_t page_tokens_;
  Members members_;
  uint32_t last_id_ = 0;
  std::map<PeerId, uint64_t> load_;  // In tokens.
  std::set<PeerId> removed_;
  Affinity affinity_;
};

}  // namespace kvsafe
