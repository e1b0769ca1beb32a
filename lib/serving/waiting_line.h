#pragma once

#include <list>
#include <map>
#include <set>

#include "base/loop.h"
#include "pool/pool.h"
#include "serving/settings.h"

namespace kvsafe {

// Accepted requests that wait for pages. The first in line gets all that it will ever need, at
// once, and nobody overtakes it: so every request that starts can finish, and none starves.
class WaitingLine {
 public:
  using Grant = Function<void(Lease)>;

  WaitingLine(Loop& loop, Pool& pool, uint64_t max_running);

  // `grant` runs as a later task, unless the request leaves first.
  void join(RequestId id, Accepted accepted, uint64_t position_count, Pattern pattern, Grant grant);

  // Call this when a request ends, whether it is waiting, running or neither.
  void leave(RequestId id);

 private:
  struct Waiter {
    RequestId id;
    Accepted accepted;
    uint64_t position_count;
    Pattern pattern;
    Grant grant;
  };

  struct Filling {
    Lease lease;
    Pattern pattern;
    Grant grant;
  };

  void advance_soon();
  void advance();
  void fill(RequestId id, uint64_t first_page);

  Loop& loop_;
  Pool& pool_;
  uint64_t max_running_;
  std::list<Waiter> line_;
  std::map<RequestId, std::list<Waiter>::iterator> waiting_;
  std::map<RequestId, Filling> filling_;
  std::set<RequestId> running_;
  bool advance_posted_ = false;
};

}  // namespace kvsafe
