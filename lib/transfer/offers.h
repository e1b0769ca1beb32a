#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "pool/coverage.h"
#include "pool/seal.h"
#include "transfer/peers.h"

namespace kvsafe {

inline constexpr size_t kMaxTransfers = 65536;

// The source's side of transfers. An offer and its pull may arrive in either order, and each
// waits for the other until the ticket expires.
class Offers final : private Peers::Service {
 public:
  Offers(const Environment& environment, Peers& peers, const Layout& layout);

  // `done` hears that the destination has verified its pull, or why not. Here and in Pulls, it is
  // called on the loop, once the transfer is forgotten, and perhaps before the call returns.
  void open(const Ticket& ticket, const Hash128& binding, const Region& region, Completion<> done);

  // Lets what a seal has of the offer move, and pins it until that ends. Does nothing if it has.
  Status add(const Ticket& ticket, std::shared_ptr<const Seal> seal);

  // Ends an offer, or refuses a ticket that has none. The destination learns why.
  void abort(const Ticket& ticket, const Error& why);

  // Ends every offer, and refuses later ones.
  void close(const Error& why);

  // For a read: the seal that holds `part`. Null if the transfer is over, and an error if
  // `peer` was never offered that part. A repeat is of a read whose link failed.
  Result<std::shared_ptr<const Seal>> locate(PeerId peer, const Ticket& ticket, const Region& part,
                                             bool is_repeat);

  uint64_t failure_count() const { return failure_count_; }

 private:
  struct Offer {
    Hash128 binding;
    Region region;
    Completion<> done;
    std::vector<std::shared_ptr<const Seal>> seals;
    Coverage sealed;
    size_t last_read = 0;

    std::shared_ptr<const Seal> find_seal(const Region& part);
  };

  struct Reader {
    PeerId peer;
    Hash128 binding;
    Region region;
    Coverage offered;
    uint64_t unread_bytes = 0;

    bool has_been_offered_all() const { return offered.covers(region); }
  };

  struct Transfer {
    std::optional<Offer> offer;
    std::optional<Reader> reader;
    Timer timer;  // The ticket's expiry until the two have met; then the reader's next move.
  };

  Status on_frame(PeerId peer, Frame frame) override;
  void on_peer_down(PeerId peer, const Error& why) override;
  void on_pull(PeerId peer, const message::Pull& pull);
  Status on_end(PeerId peer, const message::End& end);

  Result<Transfer*> find_or_add(const Ticket& ticket);
  Status check_unspent(const Ticket& ticket);
  void meet(const Ticket& ticket, Transfer& transfer);
  void announce(const Ticket& ticket, Transfer& transfer, const Seal& seal);
  void watch_reader(const Ticket& ticket, Transfer& transfer);
  void tell(PeerId peer, const message::Any& message);
  void end(Ticket ticket, Status result);

  Environment environment_;
  Peers& peers_;
  const Layout& layout_;
  Instant started_;
  std::map<Ticket, Transfer> transfers_;
  // Ended transfers, until their tickets expire, with the answer for a side that arrives late.
  std::map<Ticket, std::optional<Error>> spent_;
  uint64_t failure_count_ = 0;
  std::optional<Error> closed_;
};

}  // namespace kvsafe
