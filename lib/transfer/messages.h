#pragma once

#include <variant>
#include <vector>

#include "base/hash.h"
#include "base/loop.h"
#include "pool/region.h"
#include "transfer/identity.h"
#include "transfer/ticket.h"

// A peer names tickets and regions, and never an address or a page.
namespace kvsafe::message {

// Both ways, first.
struct Hello {
  Identity identity;
  Duration timeout;  // How long the sender lets a peer be silent.
};

struct Heartbeat {};

// Why the sender is closing the connection.
struct Goodbye {
  Error why;
};

// Destination to source: I have pages for this region of this request.
struct Pull {
  Ticket ticket;
  Hash128 binding;
  Region region;
};

// Source to destination: this part is sealed, and may be read.
struct Offered {
  Ticket ticket;
  Region region;
  bool last;
};

// Either way: the transfer is over. Only a destination can report success.
struct End {
  Ticket ticket;
  Status result;
};

// The stream transport's request, and its reply, whose frame's payload is the blocks.
struct Read {
  Ticket ticket;
  uint64_t id;
  Region region;
};

struct Data {
  uint64_t id;
  std::vector<uint64_t> checksums;
};

using Any = std::variant<Hello, Heartbeat, Goodbye, Pull, Offered, End, Read, Data>;

Bytes encode(const Any& message);
Result<Any> decode(ByteView body);

}  // namespace kvsafe::message
