#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "decode/ask_window.h"
#include "decode/fleet.h"
#include "serving/messages.h"
#include "serving/scheduler.h"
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
    // `cached_count` of its positions were in the prefill node's cache.
    virtual void on_pulling(RequestId id, uint64_t cached_count) = 0;
    virtual void on_pulled(RequestId id, const Delivery& so_far, uint64_t total_bytes) = 0;
    // All the prefilled positions are verified and readable. This ends the hand-off.
    virtual void on_arrived(RequestId id) = 0;
    // Its node is lost, and another is being asked. Late writes may still reach the old slots.
    virtual void on_retrying(RequestId id) = 0;
    virtual void on_failed(RequestId id, const Error& why) = 0;
    virtual void on_peer_lost(const Error& why) = 0;
  };

  struct Question {
    std::shared_ptr<const Prompt> prompt;
    Pattern pattern;
    int32_t priority;
    TraceId trace;
  };

  Handoffs(const Environment& environment, Transfers& transfers, uint64_t page_tokens,
           Observer& observer);

  Fleet& fleet() { return fleet_; }

  // A prompt with no positions to prefill ends its hand-off once it is agreed.
  void ask(RequestId id, PrefillId wanted, Question question);
  // Has an agreed prompt computed into `into`.
  void start(RequestId id, std::shared_ptr<Arrival> into);
  // These do nothing if the hand-off has ended. The first is in place of start().
  void spare(RequestId id);
  void abandon(RequestId id, const Error& why);

  std::shared_ptr<const Purging> purge(const std::string& tenant);

 private:
  struct Routing {};  // No node that it may ask is up yet.
  struct Unsent {};   // In its node's AskWindow.
  struct Asked {};
  struct Agreed {};
  struct Started {
    std::shared_ptr<Arrival> into;
  };
  struct Pulling {
    Ticket ticket;
  };

  struct Handoff {
    Question question;
    Fleet::Job job;
    uint32_t retry_count = 0;
    // It ends with `refusal` once enough of the nodes that were up or being dialled have said no.
    std::optional<Error> refusal;
    std::vector<PeerId> dials;
    uint32_t ask_count = 0;
    bool has_redialled = false;

    std::optional<PeerId> peer;
    std::variant<Routing, Unsent, Asked, Agreed, Started, Pulling> stage;

    // "Never retry" stands only if no node has given a reason that may pass. A loss stands.
    void note_refusal(const Error& why) {
      if (!refusal || (is_retryable(why.code) && retry_count == 0)) refusal = why;
    }
    bool was_sent() const { return peer && !std::holds_alternative<Unsent>(stage); }
    bool awaits_answer() const {
      return std::holds_alternative<Unsent>(stage) || std::holds_alternative<Asked>(stage);
    }
  };

  Status on_frame(PeerId peer, Frame frame) override;
  void on_peer_up(PeerId peer) override;
  void on_peer_down(PeerId peer, const Error& why) override;

  Status on_agreed(RequestId id, Handoff& handoff);
  Status on_ready(RequestId id, Handoff& handoff, const handoff::Ready& ready);
  Status on_message(PeerId peer, const handoff::Message& message);
  void route(RequestId id, Handoff& handoff);
  void send_asks(PeerId peer);
  void on_refused(RequestId id, Handoff& handoff, const Error& why);
  void reroute(RequestId id, Handoff& handoff);
  void unassign(RequestId id, const Handoff& handoff);
  void tell_of_end(RequestId id, const Handoff& handoff, const Error& why);
  void fail_handoff(RequestId id, const Error& why);
  std::optional<Handoff> take(RequestId id);

  Transfers& transfers_;
  Observer& observer_;
  Fleet fleet_;
  std::map<RequestId, Handoff> handoffs_;
  std::map<PeerId, AskWindow> windows_;
  std::map<RequestId, std::weak_ptr<Purging>> purges_;
  uint64_t last_purge_ = 0;
};

}  // namespace kvsafe
