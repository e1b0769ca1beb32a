#include "net/dial.h"

#include <utility>

#include "net/address.h"

namespace kvsafe {

Dial::Dial(EventLoop& loop, Resolver& resolver, const std::string& address, Duration timeout,
           Done done)
    : loop_(loop), timeout_(timeout), deadline_(loop.now() + timeout), done_(std::move(done)) {
  const Result<Address> parsed = parse_address(address);
  if (!parsed) {
    timer_ = loop_.after(Duration::zero(), [this, why = parsed.error()] { finish(fail(why)); });
    return;
  }
  query_ = resolver.resolve(
      *parsed, [this](Result<SocketAddresses> addresses) { on_resolved(std::move(addresses)); });
  timer_ = loop_.after(timeout_, [this, host = parsed->host] {
    finish(
        fail(Code::kPeerUnavailable, "resolving {} timed out after {} ms", host, to_ms(timeout_)));
  });
}

void Dial::on_resolved(Result<SocketAddresses> addresses) {
  if (!addresses) return finish(fail(std::move(addresses).error()));
  addresses_ = std::move(*addresses);
  try_next_address();
}

void Dial::try_next_address() {
  // An address that never answers must leave time for those after it.
  const auto left_count = static_cast<int64_t>(addresses_.size() - tried_count_);
  timer_ = loop_.after((deadline_ - loop_.now()) / left_count, [this] {
    on_attempt_failed(
        make_error(Code::kPeerUnavailable, "connecting timed out after {} ms", to_ms(timeout_)));
  });

  auto socket = start_connecting(addresses_[tried_count_++]).and_then([this](UniqueFd fd) {
    return loop_.watch(std::move(fd));
  });
  if (!socket) return on_attempt_failed({Code::kPeerUnavailable, socket.error().message});
  socket_ = std::move(*socket);
  await_connection();
}

void Dial::await_connection() {
  socket_->when_writable([this] {
    const Result<bool> connected = is_connected(socket_->fd());
    if (!connected) return on_attempt_failed(connected.error());
    if (!*connected) return await_connection();
    finish(std::move(socket_));
  });
}

void Dial::on_attempt_failed(Error why) {
  socket_.reset();
  if (tried_count_ < addresses_.size()) return try_next_address();
  if (tried_count_ > 1) why.message += fmt::format(" (the last of {} addresses)", tried_count_);
  finish(fail(std::move(why)));
}

void Dial::finish(Result<std::unique_ptr<Watch>> result) {
  query_.reset();
  timer_.reset();
  std::exchange(done_, {})(std::move(result));
}

}  // namespace kvsafe
