#pragma once

#include <memory>
#include <string>

#include "base/function.h"
#include "net/event_loop.h"
#include "net/socket.h"

namespace kvsafe {

// A listening socket. Connections wait in the kernel until start().
class Listener {
 public:
  using Handler = Function<void(Result<AcceptedSocket>)>;

  static Result<std::unique_ptr<Listener>> open(EventLoop& loop, const std::string& address);

  Listener(Loop& loop, std::unique_ptr<Watch> socket) : loop_(loop), socket_(std::move(socket)) {}

  // Numeric HOST:PORT.
  std::string address() const { return local_address(socket_->fd()).text(); }

  // After an error, such as a lack of descriptors, accepting pauses briefly and then goes on.
  void start(Handler handler);

 private:
  void await_connections();
  void accept_some();

  Loop& loop_;
  std::unique_ptr<Watch> socket_;
  Handler handler_;
  Timer pause_;
};

}  // namespace kvsafe
