#pragma once

#include "net/network.h"
#include "pool/manifest.h"
#include "pool/memory.h"
#include "transfer/ticket.h"

namespace kvsafe {

// Moves bytes for the destination, and holds no policy: it is not trusted to move the right ones.
class Transport {
 public:
  virtual ~Transport() = default;

  // Fills `into` from the peer's offer, and gives the sender's checksums for it. It holds `into`
  // for as long as anything may write there, however long that is, and calls `done` on the loop
  // afterwards, never inside this call.
  virtual void read(PeerId peer, const Ticket& ticket, Slots into, Completion<Checksums> done) = 0;

  // Starts to stop a ticket's reads. Each still completes, once it provably has stopped.
  virtual void fence(const Ticket& ticket) = 0;
};

}  // namespace kvsafe
