#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/function.h"
#include "base/loop.h"
#include "net/address.h"
#include "net/socket.h"

namespace kvsafe {

// Looks names up off the loop. Each lookup has a thread for as long as it takes, and is shared by
// all who ask meanwhile, so a name that hangs holds one thread however often it is redialled.
class Resolver {
 public:
  static constexpr size_t kMaxThreads = 16;

  // Blocks, and is called on several threads at once.
  using LookUp = std::function<Result<SocketAddresses>(const Address&)>;
  // Destroying it withdraws the question.
  using Query = std::shared_ptr<Completion<SocketAddresses>>;

  Resolver(Loop& loop, LookUp look_up) : loop_(loop), look_up_(std::move(look_up)) {}
  // Waits for the lookups in progress: the system cannot cancel one.
  ~Resolver();

  // `done` runs on the loop, never inside this call. A numeric host needs no thread.
  [[nodiscard]] Query resolve(const Address& address, Completion<SocketAddresses> done);

 private:
  using WeakQuery = Query::weak_type;

  struct Lookup {
    Address address;
    std::vector<WeakQuery> queries;
    std::thread thread;  // Not joinable while the lookup waits its turn.
  };
  using Lookups = std::map<std::string, Lookup>;

  void start_waiting_lookups();
  Status start(Lookups::iterator lookup);
  void answer(const std::vector<WeakQuery>& queries, const Result<SocketAddresses>& result);

  Loop& loop_;
  const LookUp look_up_;
  // Shared so that a result can tell whether the resolver still exists.
  const std::shared_ptr<Lookups> lookups_ = std::make_shared<Lookups>();
  size_t thread_count_ = 0;
};

}  // namespace kvsafe
