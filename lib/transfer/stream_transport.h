#pragma once

#include <map>

#include "transfer/offers.h"
#include "transfer/transport.h"

namespace kvsafe {

// Both ends of the "tcp" transport: blocks travel as frames of the authenticated connection. The
// destination copies each into its pages itself, so it fences a read by forgetting it.
class StreamTransport final : public Transport, private Peers::Service {
 public:
  StreamTransport(Loop& loop, Peers& peers, Offers& offers, Memory& memory);

  void read(PeerId peer, const Ticket& ticket, Slots into, Completion<Checksums> done) override;
  void fence(const Ticket& ticket) override;

  uint64_t bytes_sent() const { return bytes_sent_; }

 private:
  struct Awaited {
    PeerId peer;
    Ticket ticket;
    Slots into;
    Completion<Checksums> done;
  };

  Status on_frame(PeerId peer, Frame frame) override;
  // Pulls fences the reads of a peer that is gone.
  void on_peer_down(PeerId peer, const Error& /*why*/) override { gathering_bytes_.erase(peer); }
  Status on_read(PeerId peer, const message::Read& request);
  void on_gathered(PeerId peer, const Ticket& ticket, message::Data reply, Result<Bytes> blocks);
  Status on_data(PeerId peer, message::Data data, Bytes payload);

  Loop& loop_;
  Peers& peers_;
  Offers& offers_;
  Memory& memory_;
  std::map<uint64_t, Awaited> awaited_;
  std::map<PeerId, uint64_t> gathering_bytes_;
  uint64_t last_read_id_ = 0;
  uint64_t bytes_sent_ = 0;
};

}  // namespace kvsafe
