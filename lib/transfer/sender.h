#pragma once

#include <map>
#include <memory>

#include "transfer/carrier.h"
#include "transfer/offers.h"

namespace kvsafe {

// The source's side of links and reads. What a link has served stays pinned, even after its offer
// has ended, until the reader releases it or the link has been destroyed, which fences the reader.
class Sender final : private Peers::Service {
 public:
  Sender(const Environment& environment, Peers& peers, Offers& offers, Pool& pool);

  uint64_t bytes_sent() const { return bytes_sent_; }

 private:
  struct Loan {
    Pin pin;
    uint64_t charge_bytes;
    Instant since;
  };

  struct Link {
    LinkId id;
    Carrier* carrier;
    bool is_staged;
    Order order;
    std::map<ReadId, Loan> loans;
    uint64_t lent_bytes = 0;
    Timer watchdog;
    std::unique_ptr<Outlet> outlet;  // Last, so that it is destroyed before the loans.
  };

  struct Destination {
    std::map<LinkId, Link> links;
    uint64_t gathering_bytes = 0;
  };

  Status on_frame(PeerId peer, Frame frame) override;
  void on_peer_down(PeerId peer, const Error& /*why*/) override { destinations_.erase(peer); }
  Status on_link(PeerId peer, const message::Link& request);
  Status on_read(PeerId peer, const message::Read& request);
  void on_release(PeerId peer, ReadId id);

  void gather(PeerId peer, const message::Read& request, Slots slots, Checksums checksums);
  void serve(PeerId peer, Link& link, const message::Read& request, Parcel parcel,
             Checksums checksums);
  void withdraw(PeerId peer, const message::Read& request);
  void watch_loans(PeerId peer, Link& link);
  Link* find(PeerId peer, LinkId link);
  void unlink(PeerId peer, LinkId link, const Error& why);

  Environment environment_;
  Peers& peers_;
  Offers& offers_;
  Pool& pool_;
  std::map<PeerId, Destination> destinations_;
  uint64_t bytes_sent_ = 0;
};

}  // namespace kvsafe
