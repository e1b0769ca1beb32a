#include "carrier/rendezvous.h"

#include <algorithm>

#include "base/entropy.h"

namespace kvsafe {

Rendezvous::Rendezvous(TlsNetwork& network, Loop& loop, Duration timeout)
    : network_(network), loop_(loop), timeout_(timeout) {
  network_.serve_data(*this);
}

Rendezvous::Token Rendezvous::expect(const Handler& handler) {
  std::erase_if(expected_, [](const auto& entry) { return entry.second.expired(); });
  const auto token = SystemEntropy().draw<Token>();
  expected_.emplace(token, handler);
  return token;
}

void Rendezvous::attach(const std::string& address, const Token& token, const Handler& handler) {
  meetings_.emplace(network_.connect_for_data(address), Meeting{token, handler, true});
}

void Rendezvous::on_connected(PeerId id, const std::string& /*address*/) {
  Meeting& meeting = meetings_[id];
  meeting.deadline = loop_.after(timeout_, [this, id] {
    network_.close(id);
    on_closed(id, make_error(Code::kPeerUnavailable, "no answer came in {} ms", to_ms(timeout_)));
  });
  if (meeting.is_dial) network_.send(id, {.body = {meeting.token.begin(), meeting.token.end()}});
}

// The source's answer is an empty frame, or else it closes the connection.
void Rendezvous::on_frame(PeerId id, Frame frame) {
  const Meeting meeting = std::move(meetings_.extract(id).mapped());
  Handler handler = meeting.handler.lock();
  if (Token token{}; !meeting.is_dial && frame.body.size() == token.size()) {
    std::ranges::copy(frame.body, token.begin());
    if (const auto entry = expected_.extract(token)) handler = entry.mapped().lock();
    if (handler) network_.send(id, {});
  }
  if (!handler) return network_.close(id);
  (*handler)(network_.detach(id));
}

void Rendezvous::on_closed(PeerId id, const Error& why) {
  const auto entry = meetings_.extract(id);
  if (const Handler handler = entry ? entry.mapped().handler.lock() : nullptr) {
    (*handler)(fail(within("a data connection could not be made", why)));
  }
}

}  // namespace kvsafe
