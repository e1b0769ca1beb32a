#include "net/tls_network.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/invariant.h"

namespace kvsafe {
namespace {

constexpr Duration kWarningInterval = std::chrono::seconds(10);

}  // namespace

TlsNetwork::TlsNetwork(EventLoop& loop, Duration connect_timeout, Logger log)
    : loop_(loop), connect_timeout_(connect_timeout), log_(log), resolver_(loop, resolve_name) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a key that is moved in is wiped here.
Result<std::unique_ptr<TlsNetwork>> TlsNetwork::create(EventLoop& loop, TlsOptions options,
                                                       Logger log) {
  std::unique_ptr<TlsNetwork> network(new TlsNetwork(loop, options.connect_timeout, log));
  KVSAFE_ASSIGN(network->tls_, TlsContext::create(options.key));
  if (!options.listen_address.empty()) {
    KVSAFE_ASSIGN(network->listener_, Listener::open(loop, options.listen_address));
    network->address_ = network->listener_->address();
  }
  return network;
}

TlsNetwork::~TlsNetwork() {
  // First, or a peer that redials at once would reach a port that is about to reset it.
  listener_.reset();
  for (const auto& [peer, connection] : connections_) {
    try {
      const BorrowedThread borrowed;
      connection->close_now();
    } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory; the socket closes all the same.
    }
  }
}

Result<Route> TlsNetwork::route_to(PeerId peer) const {
  const auto found = connections_.find(peer);
  if (found == connections_.end()) return fail(Code::kPeerUnavailable, "the connection has ended");
  return found->second->route();
}

void TlsNetwork::start(Network::Observer& observer) {
  observer_ = &observer;
  if (!listener_) return;
  listener_->start([this](Result<AcceptedSocket> accepted) {
    const Status admitted = std::move(accepted).and_then(
        [this](AcceptedSocket socket) { return admit_stranger(std::move(socket)); });
    if (!admitted) warn(admitted.error().message);
  });
}

PeerId TlsNetwork::connect(const std::string& address) {
  return dial(address, TlsRole::kDialer, observer_);
}

PeerId TlsNetwork::connect_for_data(const std::string& address) {
  return dial(address, TlsRole::kDataDialer, data_observer_);
}

Result<Detached> TlsNetwork::detach(PeerId peer) {
  const auto connection = connections_.extract(peer);
  invariant(!connection.empty(), "only a connection is detached");
  return connection.mapped()->detach();
}

PeerId TlsNetwork::dial(const std::string& address, TlsRole role, Network::Observer* observer) {
  invariant(observer != nullptr, "a network starts before it dials");
  const PeerId peer{++last_id_};
  if (const Status room = check_room(); !room) {
    refused_dials_.emplace(
        peer, loop_.after(Duration::zero(), [this, peer, observer, why = room.error()] {
          refused_dials_.erase(peer);
          observer->on_closed(peer, why);
        }));
    return peer;
  }

  auto on_dialled = [this, peer, address, role, observer,
                     began = loop_.now()](Result<std::unique_ptr<Watch>> socket) {
    dials_.erase(peer);
    if (!socket) return observer->on_closed(peer, socket.error());
    auto connection = secure(peer, address, std::move(*socket), role, began);
    if (!connection) return observer->on_closed(peer, connection.error());
    connections_.emplace(peer, std::move(*connection));
  };
  dials_.emplace(peer, std::make_unique<Dial>(loop_, resolver_, address, connect_timeout_,
                                              std::move(on_dialled)));
  return peer;
}

void TlsNetwork::send(PeerId peer, Frame frame) {
  if (const auto found = connections_.find(peer); found != connections_.end()) {
    found->second->send(std::move(frame));
  }
}

Bytes TlsNetwork::take_spare_payload(PeerId peer) {
  const auto found = connections_.find(peer);
  return found == connections_.end() ? Bytes() : found->second->take_spare_payload();
}

void TlsNetwork::close(PeerId peer) {
  dials_.erase(peer);
  refused_dials_.erase(peer);
  if (const auto found = connections_.find(peer); found != connections_.end()) {
    found->second->close();
  }
}

void TlsNetwork::on_connected(PeerId peer, const std::string& address) {
  if (auto stranger = strangers_.extract(peer)) {
    if (const Status room = check_room(); !room) {
      stranger.mapped()->close_now();
      return warn(fmt::format("refused the peer at {}: {}", address, room.error().message));
    }
    if (!observer_of(*stranger.mapped())) return stranger.mapped()->close_now();
    connections_.insert(std::move(stranger));
  }
  observer_of(*connections_.at(peer))->on_connected(peer, address);
}

void TlsNetwork::on_frame(PeerId peer, Frame frame) {
  observer_of(*connections_.at(peer))->on_frame(peer, std::move(frame));
}

void TlsNetwork::on_activity(PeerId peer) {
  observer_of(*connections_.at(peer))->on_activity(peer);
}

void TlsNetwork::on_closed(PeerId peer, const Error& why) {
  if (const auto stranger = strangers_.extract(peer)) {
    // Health checks connect and leave without a word.
    if (stranger.mapped()->is_silent()) return;
    ++refused_count_;
    warn(
        fmt::format("refused a connection from {}: {}", stranger.mapped()->address(), why.message));
  } else if (const auto connection = connections_.extract(peer)) {
    if (!connection.mapped()->was_closed()) observer_of(*connection.mapped())->on_closed(peer, why);
  }
}

Result<std::shared_ptr<Connection>> TlsNetwork::secure(PeerId peer, std::string address,
                                                       std::unique_ptr<Watch> socket, TlsRole role,
                                                       Instant began) {
  KVSAFE_ASSIGN(TlsStream tls, TlsStream::create(*tls_, role, socket->fd()));
  Network::Observer& owner = *this;
  auto connection = std::make_shared<Connection>(loop_, owner, peer, std::move(address),
                                                 std::move(socket), std::move(tls));
  connection->start(began, connect_timeout_);
  return connection;
}

Status TlsNetwork::admit_stranger(AcceptedSocket accepted) {
  if (strangers_.size() == kMaxStrangers) evict_stranger();
  const PeerId peer{++last_id_};
  KVSAFE_ASSIGN(auto socket, loop_.watch(std::move(accepted.socket)));
  KVSAFE_ASSIGN(auto connection, secure(peer, accepted.from.text(), std::move(socket),
                                        TlsRole::kListener, loop_.now()));
  strangers_.emplace(peer, std::move(connection));
  return {};
}

// The oldest silent one, or else the oldest. The newer half is spared: a real peer is silent too
// until its first packet arrives, and strangers who each sent a byte would push it out.
void TlsNetwork::evict_stranger() {
  const auto newer_half = std::next(strangers_.begin(), kMaxStrangers / 2);
  const auto silent = std::find_if(strangers_.begin(), newer_half,
                                   [](const auto& entry) { return entry.second->is_silent(); });
  const auto evicted = strangers_.extract(silent == newer_half ? strangers_.begin() : silent);
  warn(fmt::format("dropped a connection from {}: {} have not yet proved the cluster key",
                   evicted.mapped()->address(), kMaxStrangers));
}

Status TlsNetwork::check_room() const {
  if (dials_.size() + connections_.size() < kMaxConnections) return {};
  return fail(Code::kOverloaded, "this node is at its limit of {} connections", kMaxConnections);
}

// Strangers decide how often this is called, so they must not decide how much is logged.
void TlsNetwork::warn(std::string_view message) {
  const Instant now = loop_.now();
  if (now < next_warning_) {
    ++unlogged_count_;
    return;
  }
  next_warning_ = now + kWarningInterval;
  if (const uint64_t count = std::exchange(unlogged_count_, 0); count > 0) {
    log_.warning("{} (and {} earlier warnings about connections, not logged)", message, count);
  } else {
    log_.warning("{}", message);
  }
}

}  // namespace kvsafe
