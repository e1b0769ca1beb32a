#include "transfer/offers.h"

#include "pool/pool.h"

namespace kvsafe {
namespace {

constexpr size_t kMaxSpentTickets = size_t{1} << 20;

Error already_used() { return {Code::kTicket, "the ticket was already used; make a new one"}; }

}  // namespace

Offers::Offers(const Environment& environment, Peers& peers, const Layout& layout)
    : environment_(environment), peers_(peers), layout_(layout), started_(environment.loop.now()) {
  peers_.serve(Channel::kOffers, *this);
}

void Offers::open(const Ticket& ticket, const Hash128& binding, const Region& region,
                  Completion<> done) {
  const Result<Transfer*> transfer = find_or_add(ticket);
  if (!transfer) return done(fail(transfer.error()));
  if ((*transfer)->offer) return done(fail(already_used()));
  (*transfer)->offer = Offer{binding, region, std::move(done)};
  if ((*transfer)->reader) meet(ticket, **transfer);
}

Status Offers::add(const Ticket& ticket, std::shared_ptr<const Seal> seal) {
  const auto found = transfers_.find(ticket);
  if (found == transfers_.end() || !found->second.offer) return {};
  Transfer& transfer = found->second;
  Offer& offer = *transfer.offer;
  if (seal->binding() != offer.binding || &seal->pool().layout() != &layout_) {
    return fail(Code::kOwnership, "the seal is not of the request that was offered");
  }
  const Region part = seal->region().intersect(offer.region);
  if (!is_whole_blocks(layout_, part, offer.region) || !seal->has_part(part) ||
      offer.sealed.overlaps(part)) {
    return fail(Code::kInvalidArgument, "{} are not new, whole blocks of the offer's {}",
                describe(seal->region()), describe(offer.region));
  }
  offer.sealed.add(part);
  offer.seals.push_back(std::move(seal));
  if (transfer.reader) announce(ticket, transfer, *offer.seals.back());
  return {};
}

void Offers::abort(const Ticket& ticket, const Error& why) {
  const Result<Transfer*> transfer = find_or_add(ticket);
  if (!transfer) return;
  if (const auto& reader = (*transfer)->reader) tell(reader->peer, message::End{ticket, fail(why)});
  end(ticket, fail(why));
}

void Offers::close(const Error& why) {
  closed_ = why;
  while (!transfers_.empty()) abort(Ticket(transfers_.begin()->first), why);
}

Result<std::shared_ptr<const Seal>> Offers::locate(PeerId peer, const Ticket& ticket,
                                                   const Region& part, bool is_repeat) {
  const auto found = transfers_.find(ticket);
  if (found == transfers_.end()) return nullptr;
  Transfer& transfer = found->second;
  const bool is_reader = transfer.offer && transfer.reader && transfer.reader->peer == peer &&
                         transfer.reader->region.contains(part);
  auto seal = is_reader ? transfer.offer->find_seal(part) : nullptr;
  const uint64_t size_bytes = seal && !is_repeat ? layout_.bytes_in(part) : 0;
  if (!seal || size_bytes > transfer.reader->unread_bytes) {
    return fail(Code::kProtocol, "{} were read without being offered", describe(part));
  }
  transfer.reader->unread_bytes -= size_bytes;
  transfer.timer.reset();
  watch_reader(ticket, transfer);
  return seal;
}

// Reads come in the order of the seals, so the search starts where the last one ended.
std::shared_ptr<const Seal> Offers::Offer::find_seal(const Region& part) {
  for (size_t tried = 0; tried < seals.size(); ++tried) {
    if (seals[last_read]->has_part(part)) return seals[last_read];
    last_read = (last_read + 1) % seals.size();
  }
  return nullptr;
}

Status Offers::on_frame(PeerId peer, Frame frame) {
  KVSAFE_ASSIGN(const message::Any any, message::decode(frame.body));
  return std::visit(Match{[&](const message::Pull& pull) {
                            on_pull(peer, pull);
                            return Status();
                          },
                          [&](const message::End& ending) { return on_end(peer, ending); },
                          [](const auto&) { return unexpected_message(); }},
                    any);
}

void Offers::on_peer_down(PeerId peer, const Error& why) {
  std::vector<Ticket> lost;
  for (const auto& [ticket, transfer] : transfers_) {
    if (transfer.reader && transfer.reader->peer == peer) lost.push_back(ticket);
  }
  for (const Ticket& ticket : lost) end(ticket, fail(why));
}

void Offers::on_pull(PeerId peer, const message::Pull& pull) {
  const Result<Transfer*> transfer = find_or_add(pull.ticket);
  if (!transfer) return tell(peer, message::End{pull.ticket, fail(transfer.error())});
  if ((*transfer)->reader) return tell(peer, message::End{pull.ticket, fail(already_used())});
  (*transfer)->reader = Reader{peer, pull.binding, pull.region};
  if ((*transfer)->offer) meet(pull.ticket, **transfer);
}

Status Offers::on_end(PeerId peer, const message::End& ending) {
  const Result<Transfer*> transfer = find_or_add(ending.ticket);
  if (!transfer) return {};
  const auto& reader = (*transfer)->reader;
  if (reader && reader->peer != peer) return {};
  if (!ending.result) {
    end(ending.ticket, fail(within("the destination ended the transfer", ending.result.error())));
  } else if ((*transfer)->offer && reader && reader->has_been_offered_all() &&
             reader->unread_bytes == 0) {
    end(ending.ticket, {});
  } else {
    return fail(Code::kProtocol, "a pull was reported verified before all of it was read");
  }
  return {};
}

Result<Offers::Transfer*> Offers::find_or_add(const Ticket& ticket) {
  if (const auto found = transfers_.find(ticket); found != transfers_.end()) return &found->second;
  if (closed_) return fail(*closed_);
  KVSAFE_TRY(check_unspent(ticket));
  if (transfers_.size() >= kMaxTransfers || spent_.size() >= kMaxSpentTickets) {
    return fail(Code::kOverloaded,
                "the source has {} transfers and {} used tickets that have not expired; its limits "
                "are {} and {}",
                transfers_.size(), spent_.size(), kMaxTransfers, kMaxSpentTickets);
  }
  Transfer& transfer = transfers_[ticket];
  transfer.timer =
      environment_.loop.after(ticket.expires() - environment_.loop.wall_time(), [this, ticket] {
        abort(ticket, make_error(Code::kTicket, "the ticket expired: no {} came within {} ms",
                                 transfers_.at(ticket).offer ? "pull" : "offer",
                                 to_ms(ticket.expires() - ticket.issued())));
      });
  return &transfer;
}

Status Offers::check_unspent(const Ticket& ticket) {
  const WallTime now = environment_.loop.wall_time();
  while (!spent_.empty() && spent_.begin()->first.expires() <= now) spent_.erase(spent_.begin());
  if (ticket.expires() <= now) {
    return fail(Code::kTicket, "the ticket expired {} ms ago", to_ms(now - ticket.expires()));
  }
  if (ticket.issued() - now > Ticket::kMaxLifetime) {
    return fail(Code::kTicket, "the ticket is dated {} ms ahead of the source; check the clocks",
                to_ms(ticket.issued() - now));
  }
  // The record of used tickets died with the process before this one. The wall clock is read first
  // so that the time between the two readings counts in the ticket's favour.
  if (now - ticket.issued() > environment_.loop.now() - started_) {
    return fail(Code::kTicket,
                "the ticket is older than the source, which may have restarted; make a new one");
  }
  if (const auto found = spent_.find(ticket); found != spent_.end()) {
    return fail(found->second.value_or(already_used()));
  }
  return {};
}

void Offers::meet(const Ticket& ticket, Transfer& transfer) {
  const Offer& offer = *transfer.offer;
  const Reader& reader = *transfer.reader;
  if (reader.binding != offer.binding) {
    return abort(ticket, {Code::kTicket,
                          "the ticket is for another request: the scopes or the "
                          "prompts of its two sides differ"});
  }
  if (!is_whole_blocks(layout_, reader.region, offer.region)) {
    return abort(ticket,
                 make_error(Code::kInvalidArgument, "{} are not whole blocks of the offer's {}",
                            describe(reader.region), describe(offer.region)));
  }
  transfer.timer.reset();
  for (const auto& seal : offer.seals) announce(ticket, transfer, *seal);
}

void Offers::announce(const Ticket& ticket, Transfer& transfer, const Seal& seal) {
  Reader& reader = *transfer.reader;
  const Region part = seal.region().intersect(reader.region);
  if (part.empty()) return;
  reader.offered.add(part);
  reader.unread_bytes += layout_.bytes_in(part);
  tell(reader.peer, message::Offered{ticket, part, reader.has_been_offered_all()});
  watch_reader(ticket, transfer);
}

// A live reader that stops reading must not hold the pages for ever. One that is waiting for the
// next seal is not at fault.
void Offers::watch_reader(const Ticket& ticket, Transfer& transfer) {
  const Reader& reader = *transfer.reader;
  if (transfer.timer || (reader.unread_bytes == 0 && !reader.has_been_offered_all())) return;
  transfer.timer = environment_.loop.after(environment_.timeouts.transfer, [this, ticket] {
    abort(ticket, make_error(Code::kDeadline, "the destination made no progress for {} ms",
                             to_ms(environment_.timeouts.transfer)));
  });
}

void Offers::tell(PeerId peer, const message::Any& message) {
  peers_.send(peer, Channel::kPulls, encode(message));
}

void Offers::end(Ticket ticket, Status result) {
  auto entry = transfers_.extract(ticket);
  if (!entry) return;
  Transfer& transfer = entry.mapped();
  const bool met = transfer.offer && transfer.reader;
  spent_.emplace(ticket, met ? std::nullopt : std::optional(result.error()));
  if (!transfer.offer) return;
  if (!result && result.error().code != Code::kCancelled) ++failure_count_;
  const Completion<> done = std::move(transfer.offer->done);
  entry = {};  // Unpins the pages before anyone hears of the end.
  done(std::move(result));
}

}  // namespace kvsafe
