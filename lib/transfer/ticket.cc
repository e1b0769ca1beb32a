#include "transfer/ticket.h"

#include <bit>
#include <cstring>

#include "base/hash.h"

namespace kvsafe {
namespace {

using std::chrono::duration_cast;
using std::chrono::microseconds;

// Followed by the fields, little-endian.
constexpr std::array<char, 8> kMagic = {'k', 'v', 's', 't', 'k', 't', '0', '1'};
constexpr size_t kTicketBytes = sizeof kMagic + sizeof(Ticket);
static_assert(kTicketBytes == 40 && kTicketBytes <= KVSAFE_TICKET_SIZE);

// Later times would overflow a WallTime.
constexpr int64_t kLatestUs = duration_cast<microseconds>(WallTime::duration::max()).count();

}  // namespace

Result<Ticket> Ticket::make(Entropy& entropy, WallTime now, Duration lifetime) {
  if (lifetime > kMaxLifetime) {
    return fail(Code::kInvalidArgument, "a ticket's lifetime of {} ms exceeds the limit of {} ms",
                to_ms(lifetime), to_ms(kMaxLifetime));
  }
  Ticket ticket;
  ticket.issued_us_ = std::chrono::ceil<microseconds>(now.time_since_epoch()).count();
  ticket.expires_us_ = ticket.issued_us_ + duration_cast<microseconds>(lifetime).count();
  entropy.fill(ticket.secret_);
  return ticket;
}

Result<Ticket> Ticket::decode(ByteView bytes) {
  if (bytes.size() == kTicketBytes && std::memcmp(bytes.data(), &kMagic, sizeof kMagic) == 0) {
    Ticket ticket;
    std::memcpy(&ticket, bytes.data() + sizeof kMagic, sizeof ticket);
    if (0 <= ticket.issued_us_ && ticket.issued_us_ <= ticket.expires_us_ &&
        ticket.expires_us_ <= kLatestUs && ticket.expires() - ticket.issued() <= kMaxLifetime) {
      return ticket;
    }
  }
  return fail(Code::kInvalidArgument, "these {} bytes are not a ticket", bytes.size());
}

Ticket Ticket::derive(uint64_t index) const {
  Ticket derived = *this;
  derived.secret_ =
      std::bit_cast<decltype(secret_)>(Hasher().add(secret_).add_number(index).finish());
  return derived;
}

Bytes Ticket::encode() const {
  Bytes bytes(kTicketBytes);
  std::memcpy(bytes.data(), &kMagic, sizeof kMagic);
  std::memcpy(bytes.data() + sizeof kMagic, this, sizeof *this);
  return bytes;
}

}  // namespace kvsafe
