#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "pool/arrival.h"
#include "pool/coverage.h"
#include "request/report.h"
#include "transfer/peers.h"
#include "transfer/pieces.h"
#include "transfer/receiver.h"

namespace kvsafe {

// The destination's side of transfers: it reads each part as the source offers it, and verifies
// it while the next is on its way.
class Pulls final : private Peers::Service {
 public:
  using Progress = Function<void(const Delivery& so_far, uint64_t total_bytes)>;

  Pulls(const Environment& environment, Peers& peers, Receiver& receiver, const Layout& layout);

  // `done` hears that the part has been verified and concluded, or why not.
  void open(PeerId source, const Ticket& ticket, Arrival::Part into, Progress progress,
            Completion<> done);

  // Ends a pull, if there is one; the source learns why. Its pages stay pinned until the reads in
  // flight have stopped.
  void abort(const Ticket& ticket, const Error& why);

  // Tells a source that no pull will come.
  void refuse(PeerId source, const Ticket& ticket, const Error& why);

  // Ends every pull, and refuses later ones.
  void close(const Error& why);

  bool has(const Ticket& ticket) const { return pulls_.contains(ticket); }
  uint64_t bytes_verified() const { return bytes_verified_; }
  uint64_t failure_count() const { return failure_count_; }

 private:
  struct Pull {
    Ticket ticket;
    PeerId source;
    Arrival::Part into;
    Progress progress;
    Completion<> done;
    Coverage offered;
    bool offered_all = false;  // Or so the source says.
    std::deque<Pieces> unread;
    uint64_t pieces_in_flight = 0;
    uint64_t verified_bytes = 0;
    bool is_small = false;
    Timer stall;
  };
  // Completions hold one of these. It expires when the pull ends, so a late one changes nothing.
  using PullRef = std::weak_ptr<Pull>;

  // The pulls from one peer share a window, and take turns in it. Small ones have their own.
  struct Window {
    uint64_t bulk_bytes = 0;
    uint64_t express_bytes = 0;
    uint64_t large_count = 0;  // Reads of large pulls in flight.
    std::deque<PullRef> turns;
    std::deque<PullRef> small_turns;

    uint64_t& bytes_in(Lane lane) { return lane == Lane::kBulk ? bulk_bytes : express_bytes; }
  };

  Status on_frame(PeerId peer, Frame frame) override;
  void on_peer_down(PeerId peer, const Error& why) override;
  void on_offered(PeerId peer, const message::Offered& offered);
  void on_end(PeerId peer, const message::End& end);

  void fill_window(PeerId source);
  void take_turn(std::deque<PullRef>& turns, Lane lane);
  void read_piece(const std::shared_ptr<Pull>& pull, Lane lane);
  void on_verified(const PullRef& ref, uint64_t size_bytes, const Result<const char*>& verdict);
  void watch_source(Pull& pull);
  void finish_if_complete(Pull& pull);
  void tell(PeerId source, const message::Any& message);
  void end(Ticket ticket, Status result);

  Environment environment_;
  Peers& peers_;
  Receiver& receiver_;
  const Layout& layout_;
  std::map<Ticket, std::shared_ptr<Pull>> pulls_;
  std::map<PeerId, Window> windows_;
  uint64_t bytes_verified_ = 0;
  uint64_t failure_count_ = 0;
  std::optional<Error> closed_;
};

}  // namespace kvsafe
