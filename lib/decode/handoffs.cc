#include "decode/handoffs.h"

#include <algorithm>

#include "base/invariant.h"

namespace kvsafe {
namespace {

// So that a request's messages do not grow with the fleet.
constexpr uint32_t kMaxAsks = 3;
// A prompt that kills its node must not go on to kill them all.
constexpr uint32_t kMaxRetries = 2;

}  // namespace

Handoffs::Handoffs(const Environment& environment, Transfers& transfers, uint64_t page_tokens,
                   Observer& observer)
    : transfers_(transfers),
      observer_(observer),
      fleet_(environment, transfers.peers, page_tokens) {
  transfers_.peers.serve(Channel::kServing, *this);
}

void Handoffs::ask(RequestId id, PrefillId wanted, Question question) {
  Fleet::Job job = fleet_.describe(id, wanted, *question.prompt);
  Handoff& handoff =
      handoffs_.emplace(id, Handoff{std::move(question), std::move(job)}).first->second;
  route(id, handoff);
  handoff.dials = fleet_.dial(wanted, !handoff.peer);
}

void Handoffs::start(RequestId id, std::shared_ptr<Arrival> into) {
  Handoff& handoff = handoffs_.at(id);
  invariant(std::holds_alternative<Agreed>(handoff.stage), "only an agreed hand-off starts");
  handoff.stage = Started{std::move(into)};
  handoff::send(transfers_.peers, *handoff.peer, {id, handoff::Start{}});
}

void Handoffs::spare(RequestId id) {
  if (const std::optional<Handoff> handoff = take(id)) {
    handoff::send(transfers_.peers, handoff->peer.value(), {id, handoff::Unneeded{}});
  }
}

void Handoffs::abandon(RequestId id, const Error& why) {
  if (const std::optional<Handoff> handoff = take(id)) tell_of_end(id, *handoff, why);
}

std::shared_ptr<const Purging> Handoffs::purge(const std::string& tenant) {
  const std::vector<PeerId> peers = fleet_.connected();
  auto purging = std::make_shared<Purging>(
      Purging{{peers.begin(), peers.end()}, static_cast<uint32_t>(fleet_.size() - peers.size())});
  std::erase_if(purges_, [](const auto& old) { return old.second.expired(); });
  const RequestId number{++last_purge_};
  purges_.emplace(number, purging);
  for (const PeerId peer : peers) {
    handoff::send(transfers_.peers, peer, {number, handoff::Purge{tenant}});
  }
  fleet_.dial(PrefillId::kAny, false);  // So that the host's next try can reach the others.
  return purging;
}

Status Handoffs::on_frame(PeerId peer, Frame frame) {
  KVSAFE_ASSIGN(const handoff::Message message, handoff::decode(frame.body));
  if (std::holds_alternative<handoff::Purged>(message.body)) {
    const auto found = purges_.find(message.request);
    const auto purging = found == purges_.end() ? nullptr : found->second.lock();
    if (purging) purging->awaited.erase(peer);
    return {};
  }
  KVSAFE_TRY(on_message(peer, message));
  windows_[peer].answered(message.request);
  send_asks(peer);
  return {};
}

Status Handoffs::on_message(PeerId peer, const handoff::Message& message) {
  const RequestId id = message.request;
  const auto found = handoffs_.find(id);
  if (found == handoffs_.end()) return {};  // It has ended, and the first end state stands.
  Handoff& handoff = found->second;
  // Likewise, as far as a node that it has left is concerned.
  if (handoff.peer != peer && std::ranges::count(handoff.job.tried, peer) > 0) return {};
  if (handoff.peer != peer || !handoff.was_sent()) return unexpected_message();
  return std::visit(Match{[&](const handoff::Agreed&) { return on_agreed(id, handoff); },
                          [&](const handoff::Ready& ready) { return on_ready(id, handoff, ready); },
                          [&](const handoff::Abort& abort) {
                            on_refused(id, handoff, transfers_.peers.attribute(peer, abort.why));
                            return Status();
                          },
                          [](const auto&) { return unexpected_message(); }},
                    message.body);
}

void Handoffs::on_peer_up(PeerId peer) {
  std::vector<RequestId> unrouted;
  for (auto& [id, handoff] : handoffs_) {
    std::erase(handoff.dials, peer);
    if (!handoff.peer) unrouted.push_back(id);
  }
  for (const RequestId id : unrouted) reroute(id, handoffs_.at(id));
}

void Handoffs::on_peer_down(PeerId peer, const Error& why) {
  observer_.on_peer_lost(why);
  fleet_.on_peer_down(peer);
  windows_.erase(peer);
  for (const auto& [number, weak] : purges_) {
    const auto purging = weak.lock();
    if (purging && purging->awaited.erase(peer) > 0) ++purging->unreached_count;
  }
  std::vector<RequestId> affected;
  for (auto& [id, handoff] : handoffs_) {
    const bool was_dialling = std::erase(handoff.dials, peer) > 0;
    if (handoff.peer ? handoff.peer == peer : was_dialling) {
      affected.push_back(id);
    } else if (handoff.job.wanted == PrefillId::kAny && is_retryable(why.code) &&
               std::ranges::count(handoff.job.tried, peer) == 0) {
      handoff.note_refusal(why);  // It might have been the one to agree.
    }
  }
  for (const RequestId id : affected) on_refused(id, handoffs_.at(id), why);
}

Status Handoffs::on_agreed(RequestId id, Handoff& handoff) {
  if (!std::holds_alternative<Asked>(handoff.stage)) return unexpected_message();
  handoff.stage = Agreed{};
  if (handoff::prefilled_positions(*handoff.question.prompt).empty()) take(id);
  observer_.on_agreed(id);
  return {};
}

Status Handoffs::on_ready(RequestId id, Handoff& handoff, const handoff::Ready& ready) {
  const Ticket& ticket = ready.ticket;
  auto* started = std::get_if<Started>(&handoff.stage);
  if (!started) return unexpected_message();
  // Abandoning this hand-off would otherwise end the other request's pull.
  if (transfers_.pulls.has(ticket)) {
    fail_handoff(id, {Code::kTicket, "the prefill node gave two requests the same ticket"});
    return {};
  }
  Arrival::Part into(std::move(started->into));
  handoff.stage = Pulling{ticket};
  observer_.on_pulling(id, std::min(ready.cached_tokens, handoff.job.token_count - 1));
  transfers_.pulls.open(
      *handoff.peer, ticket, std::move(into),
      [this, id](const Delivery& so_far, uint64_t total) {
        observer_.on_pulled(id, so_far, total);
      },
      [this, id](const Status& result) {
        if (!result) return fail_handoff(id, result.error());
        if (take(id)) observer_.on_arrived(id);
      });
  return {};
}

void Handoffs::route(RequestId id, Handoff& handoff) {
  handoff.peer = handoff.ask_count < kMaxAsks ? fleet_.choose(handoff.job) : std::nullopt;
  if (!handoff.peer) return;
  handoff.stage = Unsent{};
  ++handoff.ask_count;
  handoff.job.tried.push_back(*handoff.peer);
  fleet_.assign(handoff.job, *handoff.peer);
  windows_[*handoff.peer].add(id, handoff.job.token_count);
  send_asks(*handoff.peer);
}

void Handoffs::send_asks(PeerId peer) {
  while (const auto id = windows_.at(peer).take()) {
    Handoff& handoff = handoffs_.at(*id);
    handoff.stage = Asked{};
    const auto& [prompt, pattern, priority, trace] = handoff.question;
    handoff::send(transfers_.peers, peer, {*id, handoff::Ask{*prompt, pattern, priority, trace}});
  }
}

// Until a node has agreed, nothing is reserved, so another may be asked. Otherwise a node that is
// draining, full or short would attract every request, by always looking idle.
void Handoffs::on_refused(RequestId id, Handoff& handoff, const Error& why) {
  if (handoff.peer && !handoff.awaits_answer()) return fail_handoff(id, why);
  handoff.note_refusal(why);
  unassign(id, handoff);
  handoff.stage = Routing{};
  reroute(id, handoff);
}

void Handoffs::reroute(RequestId id, Handoff& handoff) {
  route(id, handoff);
  if (handoff.peer) return;
  const Error why =
      handoff.refusal.value_or(Error{Code::kPeerUnavailable, "its prefill node has been removed"});
  // Before giving up for good, ask the nodes that were not dialled because others were up.
  if (handoff.dials.empty() && !is_retryable(why.code) && !handoff.job.tried.empty() &&
      !std::exchange(handoff.has_redialled, true)) {
    handoff.dials = fleet_.dial(handoff.job.wanted, true);
  }
  if (!handoff.dials.empty() && handoff.ask_count < kMaxAsks) return;
  take(id);
  observer_.on_failed(id, why);
}

void Handoffs::unassign(RequestId id, const Handoff& handoff) {
  if (!handoff.peer) return;
  fleet_.unassign(handoff.job, *handoff.peer);
  if (const auto window = windows_.find(*handoff.peer); window != windows_.end()) {
    window->second.withdraw(id);
  }
}

void Handoffs::tell_of_end(RequestId id, const Handoff& handoff, const Error& why) {
  if (!handoff.was_sent()) return;
  // A host's words for its grammar's failure may quote the reply, and the peer would log them.
  const Error told = why.code == Code::kGrammar ? Error{why.code, "its grammar failed"} : why;
  handoff::send(transfers_.peers, *handoff.peer, {id, handoff::Abort{told}});
  if (const auto* pulling = std::get_if<Pulling>(&handoff.stage)) {
    transfers_.pulls.abort(pulling->ticket, told);
  }
}

void Handoffs::fail_handoff(RequestId id, const Error& why) {
  std::optional<Handoff> failed = take(id);
  if (!failed) return;
  tell_of_end(id, *failed, why);
  Handoff next{std::move(failed->question), std::move(failed->job), failed->retry_count + 1, why};
  failed.reset();  // With its pin, before anyone hears.
  const bool is_lost = why.code == Code::kPeerUnavailable || why.code == Code::kShuttingDown;
  if (!is_lost || next.job.wanted != PrefillId::kAny || next.retry_count > kMaxRetries ||
      !fleet_.choose(next.job)) {
    return observer_.on_failed(id, why);
  }
  observer_.on_retrying(id);
  route(id, handoffs_.emplace(id, std::move(next)).first->second);
}

std::optional<Handoffs::Handoff> Handoffs::take(RequestId id) {
  auto entry = handoffs_.extract(id);
  if (!entry) return std::nullopt;
  unassign(id, entry.mapped());
  return std::move(entry.mapped());
}

}  // namespace kvsafe
