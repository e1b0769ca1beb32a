#include "tests/support/sim_network.h"

namespace kvsafe {

SimNetwork::SimNetwork(SimSwitch& fabric, SimLoop& loop, std::string address)
    : fabric_(fabric), loop_(loop), address_(std::move(address)) {
  fabric_.hosts[address_] = this;
}

SimNetwork::~SimNetwork() {
  fabric_.hosts.erase(address_);
  while (!remotes_.empty()) close(remotes_.begin()->first);
}

PeerId SimNetwork::connect(const std::string& address) {
  const PeerId id{++fabric_.last_connection};
  SimNetwork* remote = fabric_.hosts.contains(address) ? fabric_.hosts.at(address) : nullptr;
  remotes_[id] = remote;
  if (!remote) {
    receive(id, [this, id] {
      remotes_.erase(id);
      observer_->on_closed(id, {Code::kPeerUnavailable, "connection refused"});
    });
    return id;
  }
  remote->remotes_[id] = this;
  remote->receive(id, [remote, id, from = address_] { remote->observer_->on_connected(id, from); });
  receive(id, [this, id, address] { observer_->on_connected(id, address); });
  return id;
}

void SimNetwork::send(PeerId peer, Frame frame) {
  const auto found = remotes_.find(peer);
  if (found == remotes_.end() || !found->second || (tamper && !tamper(frame))) return;
  SimNetwork* remote = found->second;
  remote->receive(peer, [remote, peer, frame = std::move(frame)]() mutable {
    remote->observer_->on_frame(peer, std::move(frame));
  });
}

void SimNetwork::close(PeerId peer) {
  const auto entry = remotes_.extract(peer);
  if (!entry || !entry.mapped()) return;
  SimNetwork* remote = entry.mapped();
  remote->remotes_.at(peer) = nullptr;
  remote->receive(peer, [remote, peer] {
    remote->remotes_.erase(peer);
    remote->observer_->on_closed(peer, {Code::kPeerUnavailable, "the connection was closed"});
  });
}

void SimNetwork::receive(PeerId peer, Function<void()> event) {
  loop_.post_after(kLatency, [this, peer, event = std::move(event)] {
    if (remotes_.contains(peer)) event();
  });
}

}  // namespace kvsafe
