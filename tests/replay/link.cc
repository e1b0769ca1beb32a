#include "tests/replay/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <string>
#include <vector>

#include "tests/replay/socket.h"

namespace kvsafe::replay {
namespace {

sockaddr_in loopback(uint16_t port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Sockets that a listener accepts inherit the option.
UniqueFd make_socket() {
  UniqueFd socket(checked(::socket(AF_INET, SOCK_STREAM, 0), "socket"));
  const int on = 1;
  checked(::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  return socket;
}

template <typename Observe>
void pump(int from, int to, Observe observe) {
  std::vector<std::byte> buffer(size_t{256} << 10);
  while (const size_t size = receive_some(from, buffer)) {
    observe(size);
    if (!send_all(to, std::span(buffer).first(size))) break;
  }
  ::shutdown(from, SHUT_RDWR);
  ::shutdown(to, SHUT_RDWR);
}

}  // namespace

Link::Link(std::string_view node_address) : listener_(make_socket()) {
  sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  checked(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
  checked(::listen(listener_.get(), 1), "listen");
  checked(::getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size), "name");
  port_ = ntohs(address.sin_port);
  const int node_port = std::stoi(std::string(node_address.substr(node_address.rfind(':') + 1)));
  thread_ = std::thread(&Link::carry, this, static_cast<uint16_t>(node_port));
}

Link::~Link() {
  from_node_.open();
  ::shutdown(listener_.get(), SHUT_RDWR);
  thread_.join();
}

void Link::carry(uint16_t node_port) {
  const UniqueFd peer(::accept(listener_.get(), nullptr, nullptr));
  // From now on a dial is refused, so a lost connection cannot pass unnoticed.
  ::shutdown(listener_.get(), SHUT_RDWR);
  if (!peer) return;
  const UniqueFd node = make_socket();
  const sockaddr_in address = loopback(node_port);
  if (::connect(node.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return;
  }
  const std::jthread inbound([&] { pump(peer.get(), node.get(), [](size_t) {}); });
  pump(node.get(), peer.get(), [this](size_t size) {
    from_node_.pass();
    bytes_from_node_ += size;
  });
}

}  // namespace kvsafe::replay
