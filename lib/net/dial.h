#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "base/function.h"
#include "net/event_loop.h"
#include "net/resolver.h"
#include "net/socket.h"

namespace kvsafe {

// Turns HOST:PORT into a connected socket, trying each address of a name in turn. Destroying the
// dial abandons it, and `done` may do that.
class Dial {
 public:
  using Done = Completion<std::unique_ptr<Watch>>;

  // `done` is called within `timeout`, and never inside the constructor.
  Dial(EventLoop& loop, Resolver& resolver, const std::string& address, Duration timeout,
       Done done);

 private:
  void on_resolved(Result<SocketAddresses> addresses);
  void try_next_address();
  void await_connection();
  void on_attempt_failed(Error why);
  void finish(Result<std::unique_ptr<Watch>> result);

  EventLoop& loop_;
  const Duration timeout_;
  const Instant deadline_;
  Done done_;

  Resolver::Query query_;
  SocketAddresses addresses_;
  size_t tried_count_ = 0;
  std::unique_ptr<Watch> socket_;
  Timer timer_;
};

}  // namespace kvsafe
