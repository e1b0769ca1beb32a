#include "net/listener.h"

#include <utility>

#include "net/address.h"

namespace kvsafe {
namespace {

constexpr int kAcceptsPerTurn = 16;
constexpr Duration kPauseAfterError = std::chrono::milliseconds(100);

}  // namespace

Result<std::unique_ptr<Listener>> Listener::open(EventLoop& loop, const std::string& address) {
  KVSAFE_ASSIGN(const Address parsed, parse_address(address));
  KVSAFE_ASSIGN(UniqueFd fd, listen_on(parsed));
  KVSAFE_ASSIGN(auto socket, loop.watch(std::move(fd)));
  return std::make_unique<Listener>(loop, std::move(socket));
}

void Listener::start(Handler handler) {
  handler_ = std::move(handler);
  await_connections();
}

void Listener::await_connections() {
  socket_->when_readable([this] {
    if (pause_) return;
    await_connections();  // First, so that an exception does not end accepting.
    accept_some();
  });
}

void Listener::accept_some() {
  for (int i = 0; i < kAcceptsPerTurn; ++i) {
    auto accepted = accept_from(socket_->fd());
    if (!accepted) {
      // The socket stays readable, so trying again at once would spin.
      pause_ = loop_.after(kPauseAfterError, [this] {
        pause_.reset();
        await_connections();
      });
      return handler_(fail(std::move(accepted).error()));
    }
    if (!*accepted) return;
    handler_(std::move(**accepted));
  }
}

}  // namespace kvsafe
