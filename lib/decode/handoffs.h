#pragma once

#include <map>
#include <memory>
#include <variant>
#include <vector>

#include "decode/fleet.h"
#include "serving/messages.h"
#include "transfer/transfers.h"

namespace kvsafe {

// The remote halves of a decode node's requests: it finds each a prefill node, asks it, and pulls
// the KV. However a hand-off ends, the prefill node hears of it.
class Handoffs final : private Peers::Service {
 public:
  // Never called from inside a method of Handoffs.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void on_agreed(RequestId id) = 0;
    virtual void on_pulled(RequestId id, uint64_t verified_bytes, uint64_t total_bytes) = 0;
    // All the prefilled positions are verified and readable. This ends the hand-off.
    virtual void on_arrived(RequestId id) = 0;
    virtual void on_failed(RequestId id, const Error& why) = 0;
  };

  Handoffs(Loop& loop, Transfers& transfers, Observer& observer);

  Fleet& fleet() { return fleet_; }

  // A prompt with no positions to prefill ends its hand-off once it is agreed.
  void ask(RequestId id, PrefillId wanted, std::shared_ptr<const Prompt> prompt);
  // Has an agreed prompt computed into `into`.
  void start(RequestId id, WritePin into);
  // Does nothing if the hand-off has ended.
  void abandon(RequestId id, const Error& why);

 private:
  struct Dialling {
    PrefillId wanted;
    std::vector<PeerId> attempts;  // It is rejected when all of these have failed.
  };
  struct Asked {};
  struct Agreed {};
  struct Started {
    WritePin into;
  };
  struct Pulling {
    Ticket ticket;
  };

  struct Handoff {
    std::shared_ptr<const Prompt> prompt;
    std::optional<PeerId> peer;
    std::variant<Dialling, Asked, Agreed, Started, Pulling> stage;
  };

  Status on_frame(PeerId peer, Frame frame) override;
  void on_peer_up(PeerId peer) override;
  void on_peer_down(PeerId peer, const Error& why) override;

  Status on_agreed(RequestId id, Handoff& handoff);
  Status on_ready(RequestId id, Handoff& handoff, const Ticket& ticket);
  void ask_if_possible(RequestId id, Handoff& handoff);
  void fail_handoff(RequestId id, const Error& why);
  std::optional<Handoff> take(RequestId id);

  Transfers& transfers_;
  Observer& observer_;
  Fleet fleet_;
  std::map<RequestId, Handoff> handoffs_;
};

}  // namespace kvsafe
