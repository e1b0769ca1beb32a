#include "prefill/prefill_scheduler.h"

#include "serving/probe.h"

namespace kvsafe {
namespace {

// Passes a request's states on to the decode node that asked.
class DecodeNodeRecipient final : public Recipient {
 public:
  DecodeNodeRecipient(Peers& peers, PeerId peer, RequestId request)
      : peers_(peers), peer_(peer), request_(request) {}

  void on_accepted() override { handoff::send(peers_, peer_, {request_, handoff::Agreed{}}); }

  // Success is not ours to report: the decode node believes only its own checksums.
  void on_end(const Outcome& outcome) override {
    if (outcome.state == State::kFinished) return;
    handoff::send(peers_, peer_, {request_, handoff::Abort{{outcome.reason, outcome.message}}});
  }

 private:
  Peers& peers_;
  PeerId peer_;
  RequestId request_;
};

}  // namespace

PrefillScheduler::PrefillScheduler(const Environment& environment, const ServingSettings& settings,
                                   Pool& pool, Runner& runner, Transfers& transfers)
    : Scheduler(environment, settings, pool, runner), transfers_(transfers) {
  transfers_.peers.serve(Channel::kServing, *this);
  transfers_.peers.report_load([this](PeerId listener) {
    const auto own = tokens_by_peer_.find(listener);
    Load now = load();
    now.others_tokens = token_count_ - (own == tokens_by_peer_.end() ? 0 : own->second);
    return now;
  });
}

void PrefillScheduler::fail_all(const Error& why) {
  while (!requests_.empty()) end(requests_.begin()->first, fail(why));
}

Load PrefillScheduler::load() const {
  Load now = Scheduler::load();
  now.prompt_tokens = token_count_;
  return now;
}

Status PrefillScheduler::on_frame(PeerId peer, Frame frame) {
  KVSAFE_ASSIGN(handoff::Message message, handoff::decode(frame.body));
  const Origin origin{peer, message.request};
  if (auto* ask = std::get_if<handoff::Ask>(&message.body)) return on_ask(origin, std::move(*ask));
  if (const auto* order = std::get_if<handoff::Purge>(&message.body)) {
    purge(order->tenant);
    confirm_purge(origin);
    return {};
  }
  const auto found = by_origin_.find(origin);
  if (found == by_origin_.end()) return {};  // Our Abort and this message crossed.
  return on_message(found->second, message);
}

void PrefillScheduler::on_peer_down(PeerId peer, const Error& why) {
  auditor_.note_lost_peer(why);
  for (;;) {
    const auto next = by_origin_.lower_bound({peer, RequestId{0}});
    if (next == by_origin_.end() || next->first.first != peer) return;
    end(next->second, fail(why));
  }
}

Status PrefillScheduler::on_ask(const Origin& origin, handoff::Ask ask) {
  if (by_origin_.contains(origin)) return unexpected_message();
  const RequestId id{++last_id_};
  Report report = open_report(
      id, ask.prompt, ask.trace,
      std::make_unique<DecodeNodeRecipient>(transfers_.peers, origin.first, origin.second));
  const auto take_on = [&](Accepted&& accepted) {
    report.accept();
    const Range positions = handoff::prefilled_positions(*accepted.prompt());
    if (positions.empty()) return report_finished(std::move(report));
    token_count_ += report.account().prompt_tokens;
    tokens_by_peer_[origin.first] += report.account().prompt_tokens;
    line_.enrol(id, std::move(accepted), {positions.end, ask.priority, ask.pattern});
    requests_.emplace(id, Request{origin, std::move(report)});
    by_origin_.emplace(origin, id);
  };
  std::visit(
      Match{[&](const Rejected& rejected) { report_failed(std::move(report), rejected.why); },
            take_on},
      admit(id, std::move(ask.prompt), ask.pattern));
  return {};
}

Status PrefillScheduler::on_message(RequestId id, const handoff::Message& message) {
  Request& request = requests_.at(id);
  const bool awaits_start = std::holds_alternative<Agreed>(request.stage);
  if (const auto* abort = std::get_if<handoff::Abort>(&message.body)) {
    end(id, fail(abort->why));
  } else if (awaits_start && std::holds_alternative<handoff::Unneeded>(message.body)) {
    end(id, {});
  } else if (awaits_start && std::holds_alternative<handoff::Start>(message.body)) {
    request.stage = InLine{};
    enter(request.report, Phase::kQueue);
    line_.join(id);
  } else {
    return unexpected_message();
  }
  return {};
}

void PrefillScheduler::confirm_purge(const Origin& origin) {
  if (cache_.is_purging()) return environment_.loop.post([this, origin] { confirm_purge(origin); });
  handoff::send(transfers_.peers, origin.first, {origin.second, handoff::Purged{}});
}

// The ticket is made only now, and here, so that neither a long wait in line nor the difference
// between two nodes' clocks can expire it.
void PrefillScheduler::on_granted(RequestId id, Lease& lease, uint64_t cached_count) {
  Request& request = requests_.at(id);
  const Duration lifetime =
      std::min<Duration>(environment_.timeouts.transfer, Ticket::kMaxLifetime);
  const Ticket ticket =
      Ticket::make(environment_.entropy, environment_.loop.wall_time(), lifetime).value();
  request.stage = Offering{&lease, ticket, cached_count};
  request.report.account().cached_tokens = cached_count;
  const Range positions = handoff::prefilled_positions(lease.prompt());
  const auto tokens = std::span(lease.prompt().tokens).first(positions.end).subspan(cached_count);
  enter(request.report, tokens.empty() ? Phase::kHandoff : Phase::kPrefill);

  if (is_probe(lease.prompt())) {
    environment_.loop.post([this, id] { advance_probe(id); });
  } else {
    if (!tokens.empty()) {
      batcher_.compute(id, lease, cached_count, tokens, Batcher::Want::kKvToSend);
    }
    send_ready(request);
  }
  // Cached pages go with the digests that they were stored with, so damage since then shows.
  auto cached = Seal::of_shared_pages(lease);
  transfers_.offers.open(ticket, lease.binding(), pool_.layout().all_planes(positions),
                         [this, id](const Status& result) { end(id, result); });
  if (cached) on_sealed(id, std::move(cached));
}

// The line has filled its pages, which stands in for computing them. It is ready only when all of
// them are sealed, so that the decode node times the pull alone.
void PrefillScheduler::advance_probe(RequestId id) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  const auto& [lease, ticket, sealed_end] = std::get<Offering>(found->second.stage);
  const Layout& layout = pool_.layout();
  const Range slice =
      handoff::prefilled_positions(lease->prompt())
          .intersect({sealed_end, sealed_end + layout.slice_pages() * layout.page_tokens()});
  if (slice.empty()) return send_ready(found->second);
  lease->begin_write(layout.all_planes(slice)).value().commit();
  on_computed(id, slice.end, {});
}

void PrefillScheduler::send_ready(Request& request) {
  const auto& [peer, their_id] = request.origin;
  const handoff::Ready ready{std::get<Offering>(request.stage).ticket,
                             request.report.account().cached_tokens};
  handoff::send(transfers_.peers, peer, {their_id, ready});
}

void PrefillScheduler::on_computed(RequestId id, uint64_t computed_end, Scores /*scores*/) {
  Request& request = requests_.at(id);
  auto& offering = std::get<Offering>(request.stage);
  const Layout& layout = pool_.layout();
  const bool is_last = computed_end == handoff::prefilled_positions(offering.lease->prompt()).end;
  if (is_last) enter(request.report, Phase::kHandoff);
  const Range fresh{offering.sealed_end,
                    is_last ? computed_end : round_down(computed_end, layout.page_tokens())};
  if (fresh.empty()) return;
  offering.sealed_end = fresh.end;

  using Sealed = std::shared_ptr<const Seal>;
  const Status started =
      Seal::create(*offering.lease, layout.all_planes(fresh), nullptr,
                   environment_.loop.completion<Sealed>(
                       [this, id](Result<Sealed> seal) { on_sealed(id, std::move(seal)); }));
  if (!started) end(id, started);
}

void PrefillScheduler::on_sealed(RequestId id, Result<std::shared_ptr<const Seal>> seal) {
  const auto found = requests_.find(id);
  if (found == requests_.end()) return;
  const auto& offering = std::get<Offering>(found->second.stage);
  const Status added = seal ? transfers_.offers.add(offering.ticket, *seal) : fail(seal.error());
  if (!added) return end(id, added);
  if (is_probe(offering.lease->prompt())) return advance_probe(id);
  keeper_.store_sealed(id, std::move(*seal));
}

void PrefillScheduler::end(RequestId id, const Status& result) {
  auto entry = requests_.extract(id);
  if (!entry) return;
  Request& request = entry.mapped();
  const Account& account = request.report.account();
  by_origin_.erase(request.origin);
  token_count_ -= account.prompt_tokens;
  const PeerId peer = request.origin.first;
  tokens_by_peer_.at(peer) -= account.prompt_tokens;
  if (tokens_by_peer_.at(peer) == 0) tokens_by_peer_.erase(peer);
  let_go(id, result);
  if (result) return report_finished(std::move(request.report));

  if (result.error().code != Code::kCancelled) {
    environment_.log.warning("{} failed: {}", account.name(), result.error().message);
  }
  report_failed(std::move(request.report), result.error());
  if (const auto* offering = std::get_if<Offering>(&request.stage)) {
    transfers_.offers.abort(offering->ticket, result.error());
  }
}

}  // namespace kvsafe
