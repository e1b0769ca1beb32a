#pragma once

#include <memory>
#include <optional>
#include <string>

#include "node/operation.h"
#include "node/shell.h"

namespace kvsafe {

// A pool on the network, for a host that uses the KV layer alone. Thread-safe.
class Endpoint {
 public:
  // One side of a transfer. `operation` expires when it ends, which keeps a stale handle away from
  // another transfer under the same ticket.
  struct Transfer {
    enum class Side { kSource, kDestination };

    Side side;
    Ticket ticket;
    std::weak_ptr<Operation> operation;
  };

  static Result<std::shared_ptr<Endpoint>> create(std::shared_ptr<Pool> pool,
                                                  const NetworkSettings& network, Logger log);

  const std::string& address() const { return shell_->address(); }
  Result<kvsafe_stats> stats() { return shell_->stats(); }
  Status reload_keys() { return shell_->reload_keys(); }
  std::shared_ptr<const StopReason> stop_reason() const { return shell_->stop_reason(); }

  Status offer(const Ticket& ticket, const Lease& lease, const Region& region, Duration timeout,
               std::shared_ptr<Operation> operation);
  Status add_seal(const Transfer& transfer, std::shared_ptr<const Seal> seal);
  // With `into`, the slots are that arrival's, and somebody else commits them.
  Status pull(std::string address, const Ticket& ticket, Lease& lease, const Region& region,
              std::shared_ptr<Arrival> into, Duration timeout,
              std::shared_ptr<Operation> operation);
  // As the source if there is no `address`.
  Status refuse(std::optional<std::string> address, const Ticket& ticket, Error why);
  // Calling the result, once, cancels the transfer. That cannot fail.
  Task prepare_cancel(const Transfer& transfer);

  bool in_own_thread() const { return shell_->in_loop_thread(); }
  void stop() noexcept;

 private:
  Endpoint() = default;
  Timer abort_after(Duration timeout, Machine& machine, Transfer::Side side, const Ticket& ticket);
  Status check_region(const Lease& lease, const Region& region) const;

  std::weak_ptr<Pool> pool_;
  std::unique_ptr<Shell> shell_;
};

}  // namespace kvsafe
