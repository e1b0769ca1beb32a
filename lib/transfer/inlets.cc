#include "transfer/inlets.h"

#include <algorithm>

namespace kvsafe {
namespace {

using namespace std::chrono_literals;

// Its window is all that a cancel or a heartbeat can be queued behind.
constexpr Carrier::Traits kControlTraits{.name = kTcpName,
                                         .reach = Carrier::Reach::kAnywhere,
                                         .reaches_pool = false,
                                         .piece_bytes = uint64_t{256} << 10,
                                         .window_bytes = uint64_t{4} << 20};

constexpr uint64_t kMaxFailuresInARow = 3;

// A transport that stays broken is tried ever more seldom.
constexpr Duration kShortestPause = 30s;
constexpr Duration kLongestPause = 30min;

// A backstop: carriers have their own limits, which give better reasons.
Duration opening_timeout(const Timeouts& timeouts) {
  return std::max<Duration>(2 * timeouts.peer, 10s);
}

}  // namespace

Carrier* Inlets::Source::choice_after(const Carrier* carrier) const {
  const auto next = std::ranges::find(choices, carrier) + 1;
  return next == choices.end() ? nullptr : *next;
}

Inlets::Inlets(const Environment& environment, Peers& peers, Observer& observer)
    : environment_(environment), peers_(peers), observer_(observer) {
  peers_.serve(Channel::kInlets, *this);
}

const Inlets::Path& Inlets::path_to(PeerId peer) {
  const auto [entry, is_new] = sources_.try_emplace(peer);
  Source& source = entry->second;
  if (is_new) {
    for (Carrier* carrier : environment_.carriers) {
      if (peers_.may_use(peer, carrier->traits().name)) source.choices.push_back(carrier);
    }
    open(peer, source.current, source.choices.empty() ? nullptr : source.choices.front());
  }
  return source.current.path;
}

void Inlets::note_progress(PeerId peer) {
  if (const auto found = sources_.find(peer); found != sources_.end()) {
    found->second.failure_count = 0;
  }
}

void Inlets::on_failed(PeerId peer, LinkId id, const Error& why) {
  Link* link = find(peer, id);
  if (!link) return;
  Source& source = sources_.at(peer);
  Carrier* const failed = link->path.carrier;
  const bool is_trial = link != &source.current;
  const bool is_rebuilt = link->path.is_ready && ++source.failure_count < kMaxFailuresInARow;
  const bool is_hopeless = why.code == Code::kUnsupported || why.code == Code::kMismatch;
  Carrier* const next = is_rebuilt ? failed : source.choice_after(failed);
  const Error named = within(fmt::format("the transport {} failed", failed->traits().name), why);
  if (!is_trial && !next && !peers_.may_use(peer, kTcpName)) {
    return peers_.hang_up(peer,
                          {is_hopeless ? Code::kMismatch : Code::kPeerUnavailable, named.message});
  }
  // Containers on one host are often kept from sharing memory, and that is no fault.
  if (is_hopeless && failed->traits().reach == Carrier::Reach::kThisHost) {
    environment_.log.info("{}", peers_.attribute(peer, named).message);
  } else {
    environment_.log.warning("{}", peers_.attribute(peer, named).message);
  }

  if (source.trial) close(peer, *source.trial, why);
  source.trial.reset();
  source.next_trial.reset();
  const Carrier* const in_use = is_trial ? source.current.path.carrier : next;
  if (is_hopeless && failed != in_use) std::erase(source.choices, failed);
  if (!is_trial) {
    if (!is_rebuilt) source.failure_count = 0;
    close(peer, source.current, why);
    open(peer, source.current, next);
  } else if (failed != in_use && next != in_use) {
    open(peer, source.trial.emplace(Link()), next);
  } else {
    plan_trial(peer, source);
  }
}

// The end that dials is the one that pulls, so its link is ready before the first offer.
void Inlets::on_peer_up(PeerId peer) {
  if (peers_.was_dialled(peer)) path_to(peer);
}

Status Inlets::on_frame(PeerId peer, Frame frame) {
  KVSAFE_ASSIGN(const message::Any any, message::decode(frame.body));
  return std::visit(Match{[&](const message::Linked& linked) { return on_linked(peer, linked); },
                          [&](const message::Unlink& unlink) {
                            on_failed(peer, unlink.link, within("at the source", unlink.why));
                            return Status();
                          },
                          [](const auto&) { return unexpected_message(); }},
                    any);
}

Status Inlets::on_linked(PeerId peer, const message::Linked& linked) {
  Link* link = find(peer, linked.link);
  if (!link) return {};
  if (!link->inlet || std::exchange(link->was_answered, true) ||
      (linked.order != Order::kCanonical && !link->path.traits.reaches_pool)) {
    return unexpected_message();
  }
  link->path.order = linked.order;
  const auto on_connected = [this, peer, id = linked.link](const Status& connected) {
    if (!connected) return on_failed(peer, id, connected.error());
    if (Link* opened = find(peer, id)) on_ready(peer, *opened);
  };
  link->inlet->connect(linked.answer, environment_.loop.completion(on_connected));
  return {};
}

Inlets::Link* Inlets::find(PeerId peer, LinkId id) {
  const auto found = sources_.find(peer);
  if (found == sources_.end() || id == LinkId::kControl) return nullptr;
  Source& source = found->second;
  if (source.current.path.link == id) return &source.current;
  return source.trial && source.trial->path.link == id ? &*source.trial : nullptr;
}

void Inlets::open(PeerId peer, Link& link, Carrier* carrier) {
  if (!carrier) {
    link.path = {kControlTraits};
    return on_ready(peer, link);
  }
  const LinkId id{++last_link_};
  link.path = {.traits = carrier->traits(), .link = id, .carrier = carrier};

  const auto fuse = std::make_shared<Fuse>(environment_.loop.completion(
      [this, peer, id](const Status& failed) { on_failed(peer, id, failed.error()); }));
  auto inlet = carrier->open_inlet(peer, fuse);
  if (!inlet) return fuse->blow(std::move(inlet).error());
  link.inlet = std::move(*inlet);
  link.path.inlet = link.inlet.get();
  peers_.send(peer, Channel::kSender,
              message::encode(message::Link{id, link.path.traits.name, link.inlet->request(),
                                            link.path.traits.reaches_pool}));
  const Duration timeout = opening_timeout(environment_.timeouts);
  link.deadline = environment_.loop.after(timeout, [this, peer, id, timeout] {
    on_failed(peer, id,
              make_error(Code::kPeerUnavailable, "no link was made in {} ms", to_ms(timeout)));
  });
}

void Inlets::close(PeerId peer, Link& link, const Error& why) {
  const LinkId id = std::exchange(link, {}).path.link;
  if (id == LinkId::kControl) return;
  peers_.send(peer, Channel::kSender, message::encode(message::Unlink{id, why}));
  observer_.on_link_lost(id);
}

void Inlets::on_ready(PeerId peer, Link& link) {
  Source& source = sources_.at(peer);
  Link& current = source.current;
  if (&link != &current) {
    close(peer, current, {Code::kCancelled, "a better link has replaced it"});
    current = std::move(link);
    source.trial.reset();
    source.failure_count = 0;
  }
  current.path.is_ready = true;
  current.deadline.reset();
  if (!environment_.carriers.empty()) {
    environment_.log.info("peer {}: KV comes over {}{}", peers_.address_of(peer),
                          current.path.traits.name,
                          current.inlet ? "" : ", on the control connection");
  }
  plan_trial(peer, source);
  observer_.on_path_ready(peer);
}

void Inlets::plan_trial(PeerId peer, Source& source) {
  if (source.choices.empty() || (source.current.path.carrier == source.choices.front() &&
                                 !source.current.inlet->is_degraded())) {
    source.pause = {};
    return;
  }
  source.pause = std::clamp(2 * source.pause, kShortestPause, kLongestPause);
  source.next_trial = environment_.loop.after(source.pause, [this, peer, &source] {
    open(peer, source.trial.emplace(Link()), source.choices.front());
  });
}

}  // namespace kvsafe
