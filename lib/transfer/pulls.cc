#include "transfer/pulls.h"

#include "transfer/offers.h"

namespace kvsafe {
namespace {

// The largest pull that may take the express lane, and the most that is in flight there.
uint64_t express_limit_of(const Inlets::Path& path) {
  constexpr uint64_t kMaxExpressBytes = uint64_t{4} << 20;
  if (path.link == LinkId::kControl) return 0;
  return std::min(path.traits.window_bytes / 4, kMaxExpressBytes);
}

}  // namespace

Pulls::Pulls(const Environment& environment, Peers& peers, Receiver& receiver, const Layout& layout)
    : environment_(environment), peers_(peers), receiver_(receiver), layout_(layout) {
  peers_.serve(Channel::kPulls, *this);
}

void Pulls::open(PeerId source, const Ticket& ticket, Arrival::Part into, Progress progress,
                 Completion<> done) {
  Status allowed = closed_ ? fail(*closed_) : Status();
  if (pulls_.contains(ticket)) {
    allowed = fail(Code::kTicket, "the ticket is already being pulled; make a new one");
  } else if (pulls_.size() >= kMaxTransfers) {
    allowed = fail(Code::kOverloaded, "the limit of {} pulls is reached", kMaxTransfers);
  }
  if (allowed) allowed = into.begin();
  if (!allowed) {
    into.end(allowed);
    refuse(source, ticket, allowed.error());
    return done(std::move(allowed));
  }
  tell(source, message::Pull{ticket, into.arrival()->binding(), into.region()});
  pulls_.emplace(ticket, std::make_shared<Pull>(Pull{ticket, source, std::move(into),
                                                     std::move(progress), std::move(done)}));
}

void Pulls::abort(const Ticket& ticket, const Error& why) {
  const auto found = pulls_.find(ticket);
  if (found == pulls_.end()) return;
  tell(found->second->source, message::End{ticket, fail(why)});
  end(ticket, fail(why));
}

void Pulls::refuse(PeerId source, const Ticket& ticket, const Error& why) {
  // The source would take it for the end of the pull that is running.
  if (!pulls_.contains(ticket)) tell(source, message::End{ticket, fail(why)});
}

void Pulls::close(const Error& why) {
  closed_ = why;
  while (!pulls_.empty()) abort(pulls_.begin()->first, why);
}

Status Pulls::on_frame(PeerId peer, Frame frame) {
  KVSAFE_ASSIGN(const message::Any any, message::decode(frame.body));
  if (const auto* offered = std::get_if<message::Offered>(&any)) {
    on_offered(peer, *offered);
  } else if (const auto* ending = std::get_if<message::End>(&any)) {
    on_end(peer, *ending);
  } else {
    return unexpected_message();
  }
  return {};
}

void Pulls::on_peer_down(PeerId peer, const Error& why) {
  windows_.erase(peer);
  std::vector<Ticket> lost;
  for (const auto& [ticket, pull] : pulls_) {
    if (pull->source == peer) lost.push_back(ticket);
  }
  for (const Ticket& ticket : lost) end(ticket, fail(why));
}

void Pulls::on_offered(PeerId peer, const message::Offered& offered) {
  const auto found = pulls_.find(offered.ticket);
  if (found == pulls_.end() || found->second->source != peer) return;
  Pull& pull = *found->second;
  if (pull.offered_all || !is_whole_blocks(layout_, offered.region, pull.into.region()) ||
      pull.offered.overlaps(offered.region)) {
    return abort(pull.ticket,
                 make_error(Code::kIntegrity, "{} were offered twice, or are not blocks of {}",
                            describe(offered.region), describe(pull.into.region())));
  }
  pull.offered.add(offered.region);
  pull.offered_all = offered.last;
  const Inlets::Path& path = receiver_.path_to(peer);
  pull.is_small = pull.into.size_bytes() <= express_limit_of(path);
  Window& window = windows_[peer];
  if (pull.unread.empty()) {
    (pull.is_small ? window.small_turns : window.turns).emplace_back(found->second);
  }
  pull.unread.emplace_back(layout_, offered.region, path.traits.piece_bytes);
  fill_window(peer);
}

void Pulls::on_end(PeerId peer, const message::End& ending) {
  const auto found = pulls_.find(ending.ticket);
  if (found == pulls_.end() || found->second->source != peer) return;
  if (ending.result) {
    return abort(ending.ticket, {Code::kIntegrity,
                                 "the sender reported success, but the KV has "
                                 "not all arrived and been verified"});
  }
  end(ending.ticket, fail(within("the source ended the transfer", ending.result.error())));
}

void Pulls::fill_window(PeerId source) {
  Window& window = windows_.at(source);
  const Inlets::Path& path = receiver_.path_to(source);
  const uint64_t bulk_limit = std::min(path.traits.window_bytes, kMaxWindowBytes);
  const uint64_t express_limit = express_limit_of(path);
  while (window.express_bytes < express_limit && !window.small_turns.empty()) {
    take_turn(window.small_turns, Lane::kExpress);
  }
  // Small pulls may overflow only where no large one would be ahead of them, if they have a lane.
  const bool overflows = express_limit == 0 || (window.large_count == 0 && window.turns.empty());
  while (overflows && window.bulk_bytes < bulk_limit && !window.small_turns.empty()) {
    take_turn(window.small_turns, Lane::kBulk);
  }
  while (window.bulk_bytes < bulk_limit && !window.turns.empty()) {
    take_turn(window.turns, Lane::kBulk);
  }
}

void Pulls::take_turn(std::deque<PullRef>& turns, Lane lane) {
  const auto pull = turns.front().lock();
  turns.pop_front();
  if (!pull) return;
  read_piece(pull, lane);
  if (!pull->unread.empty()) turns.emplace_back(pull);
}

void Pulls::read_piece(const std::shared_ptr<Pull>& pull, Lane lane) {
  const Region piece = pull->unread.front().take();
  if (pull->unread.front().empty()) pull->unread.pop_front();
  const uint64_t size_bytes = layout_.bytes_in(piece);
  const uint64_t large_count = pull->is_small ? 0 : 1;
  Window& window = windows_.at(pull->source);
  window.bytes_in(lane) += charge_for(size_bytes);
  window.large_count += large_count;
  if (pull->pieces_in_flight++ == 0) watch_source(*pull);
  receiver_.read(pull->source, pull->ticket, lane,
                 std::make_shared<Intake>(pull->into.arrival(), piece),
                 [this, ref = PullRef(pull), source = pull->source, lane, size_bytes,
                  large_count](const Result<const char*>& verdict) {
                   on_verified(ref, size_bytes, verdict);
                   if (const auto found = windows_.find(source); found != windows_.end()) {
                     found->second.bytes_in(lane) -= charge_for(size_bytes);
                     found->second.large_count -= large_count;
                     fill_window(source);
                   }
                 });
}

void Pulls::on_verified(const PullRef& ref, uint64_t size_bytes,
                        const Result<const char*>& verdict) {
  Pull* pull = ref.lock().get();
  if (!pull) return;
  if (!verdict) return abort(pull->ticket, verdict.error());
  bytes_verified_ += size_bytes;
  pull->verified_bytes += size_bytes;
  --pull->pieces_in_flight;
  watch_source(*pull);
  pull->progress({pull->verified_bytes, *verdict}, pull->into.size_bytes());
  finish_if_complete(*pull);
}

// A source that has been asked for nothing is not at fault: it may still be computing.
void Pulls::watch_source(Pull& pull) {
  pull.stall.reset();
  if (pull.pieces_in_flight == 0) return;
  pull.stall =
      environment_.loop.after(environment_.timeouts.transfer, [this, ticket = pull.ticket] {
        abort(ticket, make_error(Code::kDeadline, "the source answered no read for {} ms",
                                 to_ms(environment_.timeouts.transfer)));
      });
}

void Pulls::finish_if_complete(Pull& pull) {
  if (!pull.offered_all || !pull.unread.empty() || pull.pieces_in_flight > 0) return;
  Status result = pull.into.conclude();
  tell(pull.source, message::End{pull.ticket, result});
  end(pull.ticket, std::move(result));
}

void Pulls::tell(PeerId source, const message::Any& message) {
  peers_.send(source, Channel::kOffers, encode(message));
}

void Pulls::end(Ticket ticket, Status result) {
  auto entry = pulls_.extract(ticket);
  if (!entry) return;
  if (!result && result.error().code != Code::kCancelled) ++failure_count_;
  if (entry.mapped()->pieces_in_flight > 0) receiver_.fence(ticket);
  entry.mapped()->into.end(result);
  const Completion<> done = std::move(entry.mapped()->done);
  entry = {};  // Drops our pin before anyone hears of the end. Reads in flight have their own.
  done(std::move(result));
}

}  // namespace kvsafe
