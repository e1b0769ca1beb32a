#include "decode/handoffs.h"

#include "base/invariant.h"

namespace kvsafe {

Handoffs::Handoffs(Loop& loop, Transfers& transfers, Observer& observer)
    : transfers_(transfers), observer_(observer), fleet_(loop, transfers.peers) {
  transfers_.peers.serve(Channel::kServing, *this);
}

void Handoffs::ask(RequestId id, PrefillId wanted, std::shared_ptr<const Prompt> prompt) {
  Handoff handoff{std::move(prompt), std::nullopt, Dialling{wanted, fleet_.dial(wanted)}};
  ask_if_possible(id, handoffs_.emplace(id, std::move(handoff)).first->second);
}

void Handoffs::start(RequestId id, WritePin into) {
  Handoff& handoff = handoffs_.at(id);
  invariant(std::holds_alternative<Agreed>(handoff.stage), "only an agreed hand-off starts");
  handoff.stage = Started{std::move(into)};
  handoff::send(transfers_.peers, *handoff.peer, {id, handoff::Start{}});
}

void Handoffs::abandon(RequestId id, const Error& why) {
  const std::optional<Handoff> handoff = take(id);
  if (!handoff || !handoff->peer) return;
  handoff::send(transfers_.peers, *handoff->peer, {id, handoff::Abort{why}});
  if (const auto* pulling = std::get_if<Pulling>(&handoff->stage)) {
    transfers_.pulls.abort(pulling->ticket, why);
  }
}

Status Handoffs::on_frame(PeerId peer, Frame frame) {
  KVSAFE_ASSIGN(const handoff::Message message, handoff::decode(frame.body));
  const RequestId id = message.request;
  const auto found = handoffs_.find(id);
  if (found == handoffs_.end()) return {};  // It has ended, and the first end state stands.
  Handoff& handoff = found->second;
  if (handoff.peer != peer) return unexpected_message();
  return std::visit(
      Match{[&](const handoff::Agreed&) { return on_agreed(id, handoff); },
            [&](const handoff::Ready& ready) { return on_ready(id, handoff, ready.ticket); },
            [&](const handoff::Abort& abort) {
              fail_handoff(id, transfers_.peers.attribute(peer, abort.why));
              return Status();
            },
            [](const auto&) { return unexpected_message(); }},
      message.body);
}

void Handoffs::on_peer_up(PeerId /*peer*/) {
  for (auto& [id, handoff] : handoffs_) ask_if_possible(id, handoff);
}

void Handoffs::on_peer_down(PeerId peer, const Error& why) {
  std::vector<RequestId> lost;
  for (auto& [id, handoff] : handoffs_) {
    auto* dialling = std::get_if<Dialling>(&handoff.stage);
    if (dialling) std::erase(dialling->attempts, peer);
    if (dialling ? dialling->attempts.empty() : handoff.peer == peer) lost.push_back(id);
  }
  for (const RequestId id : lost) fail_handoff(id, why);
}

Status Handoffs::on_agreed(RequestId id, Handoff& handoff) {
  if (!std::holds_alternative<Asked>(handoff.stage)) return unexpected_message();
  handoff.stage = Agreed{};
  if (handoff::prefilled_positions(*handoff.prompt).empty()) take(id);
  observer_.on_agreed(id);
  return {};
}

Status Handoffs::on_ready(RequestId id, Handoff& handoff, const Ticket& ticket) {
  auto* started = std::get_if<Started>(&handoff.stage);
  if (!started) return unexpected_message();
  // Abandoning this hand-off would otherwise end the other request's pull.
  if (transfers_.pulls.has(ticket)) {
    fail_handoff(id, {Code::kTicket, "the prefill node gave two requests the same ticket"});
    return {};
  }
  WritePin into = std::move(started->into);
  handoff.stage = Pulling{ticket};
  transfers_.pulls.open(
      *handoff.peer, ticket, std::move(into),
      [this, id](uint64_t done, uint64_t total) { observer_.on_pulled(id, done, total); },
      [this, id](const Status& result) {
        if (!result) return fail_handoff(id, result.error());
        if (take(id)) observer_.on_arrived(id);
      });
  return {};
}

void Handoffs::ask_if_possible(RequestId id, Handoff& handoff) {
  const auto* dialling = std::get_if<Dialling>(&handoff.stage);
  if (!dialling) return;
  handoff.peer = fleet_.choose(dialling->wanted);
  if (!handoff.peer) return;
  handoff.stage = Asked{};
  fleet_.add_load(*handoff.peer, handoff.prompt->tokens.size());
  handoff::send(transfers_.peers, *handoff.peer, {id, handoff::Ask{*handoff.prompt}});
}

void Handoffs::fail_handoff(RequestId id, const Error& why) {
  if (!handoffs_.contains(id)) return;
  abandon(id, why);
  observer_.on_failed(id, why);
}

std::optional<Handoffs::Handoff> Handoffs::take(RequestId id) {
  auto entry = handoffs_.extract(id);
  if (!entry) return std::nullopt;
  Handoff& handoff = entry.mapped();
  if (handoff.peer) fleet_.remove_load(*handoff.peer, handoff.prompt->tokens.size());
  return std::move(handoff);
}

}  // namespace kvsafe
