#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>

#include "net/tls_network.h"

namespace kvsafe {

// Ties data connections to the links that asked for them. One is made to the source's usual port,
// and proves the cluster key like any other. Then, still under TLS, it presents a token that the
// source gave out on the control connection, and that works once.
class Rendezvous final : private Network::Observer {
 public:
  using Token = std::array<std::byte, 16>;
  // It is held weakly: dropping it withdraws the wish. It is never called inside these methods.
  using Handler = std::shared_ptr<Completion<Detached>>;

  Rendezvous(TlsNetwork& network, Loop& loop, Duration timeout);

  // At the source.
  Token expect(const Handler& handler);
  // At the destination.
  void attach(const std::string& address, const Token& token, const Handler& handler);

 private:
  struct Meeting {
    Token token{};
    std::weak_ptr<Completion<Detached>> handler;  // Of a dial.
    bool is_dial = false;
    Timer deadline;
  };

  void on_connected(PeerId id, const std::string& address) override;
  void on_frame(PeerId id, Frame frame) override;
  void on_activity(PeerId /*id*/) override {}
  void on_closed(PeerId id, const Error& why) override;

  TlsNetwork& network_;
  Loop& loop_;
  const Duration timeout_;
  std::map<Token, std::weak_ptr<Completion<Detached>>> expected_;
  std::map<PeerId, Meeting> meetings_;
};

}  // namespace kvsafe
