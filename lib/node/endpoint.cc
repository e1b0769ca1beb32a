#include "node/endpoint.h"

#include "net/address.h"

namespace kvsafe {
namespace {

using Side = Endpoint::Transfer::Side;

void abort_side(Machine& machine, Side side, const Ticket& ticket, const Error& why) {
  if (side == Side::kSource) {
    machine.transfers().offers.abort(ticket, why);
  } else {
    machine.transfers().pulls.abort(ticket, why);
  }
}

}  // namespace

Result<std::shared_ptr<Endpoint>> Endpoint::create(std::shared_ptr<Pool> pool,
                                                   const NetworkSettings& network, Logger log) {
  std::shared_ptr<Endpoint> endpoint(new Endpoint);
  endpoint->pool_ = pool;
  KVSAFE_ASSIGN(endpoint->shell_, Shell::create(network, log));
  KVSAFE_TRY(endpoint->shell_->attach(pool));
  KVSAFE_TRY(endpoint->shell_->start(
      std::make_unique<Machine>(endpoint->shell_->environment(), std::move(pool))));
  return endpoint;
}

Status Endpoint::offer(const Ticket& ticket, const Lease& lease, const Region& region,
                       Duration timeout, std::shared_ptr<Operation> operation) {
  if (address().empty()) {
    return fail(Code::kInvalidState, "an endpoint needs a listen_address to make offers");
  }
  KVSAFE_TRY(check_region(lease, region));
  // Its pages need not be held yet, since an engine may allocate them a chunk at a time.
  if (region.positions.end > lease.prompt().tokens.size()) {
    return fail(Code::kInvalidArgument, "{} are not within the lease's prompt of {} tokens",
                describe(region), lease.prompt().tokens.size());
  }
  shell_->post([this, timeout, ticket, binding = lease.binding(), region,
                operation = std::move(operation)](Machine& machine) mutable {
    machine.transfers().offers.open(
        ticket, binding, region,
        [operation = std::move(operation),
         deadline = abort_after(timeout, machine, Side::kSource, ticket)](const Status& result) {
          operation->end(result);
        });
  });
  return {};
}

Status Endpoint::add_seal(const Transfer& transfer, std::shared_ptr<const Seal> seal) {
  if (transfer.side != Side::kSource) {
    return fail(Code::kInvalidArgument, "this transfer is a pull; seals are added to offers");
  }
  return shell_->call([&](Machine& machine) {
    if (transfer.operation.expired()) return Status();
    return machine.transfers().offers.add(transfer.ticket, std::move(seal));
  });
}

Status Endpoint::pull(std::string address, const Ticket& ticket, Lease& lease, const Region& region,
                      std::shared_ptr<Arrival> into, Duration timeout,
                      std::shared_ptr<Operation> operation) {
  KVSAFE_TRY(parse_address(address));
  KVSAFE_TRY(check_region(lease, region));
  KVSAFE_TRY(lease.check_holds(region));
  if (into && (into->lease_pin() != lease.pin() ||
               !is_whole_blocks(lease.pool().layout(), region, into->region()))) {
    return fail(Code::kInvalidArgument,
                "the pin is of another lease, or {} are not blocks of its {}", describe(region),
                describe(into->region()));
  }
  // A write that has begun leaves its mark on the lease, so nothing may fail after that.
  const auto part = std::make_shared<std::optional<Arrival::Part>>();
  const Task post = shell_->prepare([this, timeout, address = std::move(address), ticket, part,
                                     operation = std::move(operation)](Machine& machine) {
    const auto delivery = std::make_shared<Delivery>();
    Transfers& transfers = machine.transfers();
    transfers.pulls.open(
        transfers.peers.dial(address), ticket, std::move(**part),
        [operation, delivery](const Delivery& so_far, uint64_t total) {
          *delivery = so_far;
          operation->progress(so_far.verified_bytes, total);
        },
        [operation, delivery, deadline = abort_after(timeout, machine, Side::kDestination, ticket)](
            const Status& result) { operation->end(result, *delivery); });
  });
  if (into) {
    lease.pool().memory().follow_writes(lease.pin(), nullptr);
    // Here, so that the pin's verdict awaits it at once. A failure recurs when the pull opens.
    std::ignore = part->emplace(std::move(into), region).begin();
  } else {
    KVSAFE_ASSIGN(auto whole, Arrival::begin(lease, region));
    part->emplace(std::move(whole));
  }
  post();
  return {};
}

Status Endpoint::refuse(std::optional<std::string> address, const Ticket& ticket, Error why) {
  if (address) KVSAFE_TRY(parse_address(*address));
  shell_->post([address = std::move(address), ticket, why = std::move(why)](Machine& machine) {
    Transfers& transfers = machine.transfers();
    if (address) {
      transfers.pulls.refuse(transfers.peers.dial(*address), ticket, why);
    } else {
      transfers.offers.abort(ticket, why);
    }
  });
  return {};
}

Task Endpoint::prepare_cancel(const Transfer& transfer) {
  return shell_->prepare([transfer](Machine& machine) {
    if (transfer.operation.expired()) return;
    abort_side(machine, transfer.side, transfer.ticket,
               {Code::kCancelled, "the transfer was cancelled"});
  });
}

void Endpoint::stop() noexcept {
  const auto pool = pool_.lock();  // The shell's may be the last reference.
  shell_->stop();
  if (pool) pool->memory().drain();
}

Timer Endpoint::abort_after(Duration timeout, Machine& machine, Side side, const Ticket& ticket) {
  return shell_->environment().loop.after(timeout, [=, &machine] {
    abort_side(
        machine, side, ticket,
        make_error(Code::kDeadline, "the transfer did not end within its {} ms", to_ms(timeout)));
  });
}

Status Endpoint::check_region(const Lease& lease, const Region& region) const {
  if (&lease.pool() != pool_.lock().get()) {
    return fail(Code::kInvalidHandle, "the lease is not of this endpoint's pool");
  }
  return check_starts_block(lease.pool().layout(), region);
}

}  // namespace kvsafe
