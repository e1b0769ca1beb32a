// Endpoints, tickets and transfers.

#include "abi/arguments.h"
#include "pool/shards.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

using Side = Endpoint::Transfer::Side;

constexpr std::chrono::minutes kDefaultTransferTimeout{10};

Result<Ticket> read_ticket(const void* ticket, size_t size) {
  return read_array(static_cast<const std::byte*>(ticket), size, KVSAFE_TICKET_SIZE, "ticket")
      .and_then(Ticket::decode);
}

kvsafe_route export_route(const ShardRoute& route) {
  const auto& [source, destination, shards] = route;
  return {.source_rank = static_cast<uint32_t>(source),
          .destination_rank = static_cast<uint32_t>(destination),
          .first_shard = static_cast<uint32_t>(shards.begin),
          .shard_count = static_cast<uint32_t>(shards.size())};
}

// What an offer and a pull are both started with.
struct TransferArguments {
  kvsafe_endpoint endpoint;
  const void* ticket;
  size_t ticket_size;
  kvsafe_lease lease;
  const kvsafe_region* region;
  const kvsafe_transfer_options* options;
  kvsafe_queue queue;
  uint64_t user_data;
  kvsafe_transfer* transfer;
};

// A pull from `source`, or else an offer.
Status start_transfer(const TransferArguments& given, const std::optional<std::string>& source) {
  KVSAFE_ASSIGN(const auto endpoint, find(given.endpoint));
  KVSAFE_ASSIGN(const Ticket ticket, read_ticket(given.ticket, given.ticket_size));
  KVSAFE_ASSIGN(const auto lease, find(given.lease));
  KVSAFE_ASSIGN(const Region region, read_region(given.region, *lease));
  KVSAFE_ASSIGN(const auto options, read_optional_struct(given.options));
  KVSAFE_ASSIGN(const auto timeout,
                read_duration(options.timeout_ms, kDefaultTransferTimeout, "timeout_ms"));
  std::shared_ptr<Arrival> into;
  if (options.into.id != 0) {
    if (!source) return fail(Code::kInvalidArgument, "only a pull goes into a pin");
    KVSAFE_ASSIGN(into, find_arrival(options.into));
  }
  KVSAFE_ASSIGN(const auto operation,
                begin_operation(given.queue, given.user_data, endpoint->stop_reason()));
  const Endpoint::Transfer transfer{source ? Side::kDestination : Side::kSource, ticket, operation};
  const auto entry =
      std::make_shared<TransferEntry>(endpoint, transfer, endpoint->prepare_cancel(transfer));
  return publish(given.transfer, entry, [&]() -> Status {
    KVSAFE_TRY(source ? endpoint->pull(*source, ticket, *lease, region, std::move(into), timeout,
                                       operation)
                      : endpoint->offer(ticket, *lease, region, timeout, operation));
    operation->mark_started();
    return {};
  });
}

}  // namespace

kvsafe_code kvsafe_endpoint_create(kvsafe_pool pool, const kvsafe_endpoint_config* config,
                                   kvsafe_endpoint* endpoint, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(auto found, find(pool));
    KVSAFE_ASSIGN(const auto given, read_struct(config));
    KVSAFE_ASSIGN(const NetworkSettings network, read_network(given.network));
    KVSAFE_ASSIGN(auto created, Endpoint::create(std::move(found), network,
                                                 Logger(given.log, given.log_context)));
    return publish(endpoint, std::move(created));
  });
}

kvsafe_code kvsafe_endpoint_get_info(kvsafe_endpoint endpoint, kvsafe_endpoint_info* info,
                                     kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(endpoint));
    kvsafe_endpoint_info exported{};
    copy_text(found->address(), exported.address);
    return write_struct(exported, info);
  });
}

kvsafe_code kvsafe_endpoint_get_stats(kvsafe_endpoint endpoint, kvsafe_stats* stats,
                                      kvsafe_error* error) {
  return get_stats(endpoint, stats, error);
}

kvsafe_code kvsafe_endpoint_release(kvsafe_endpoint endpoint, kvsafe_error* error) {
  return stop_and_release(endpoint, error);
}

kvsafe_code kvsafe_ticket_create(uint64_t lifetime_ms, void* ticket, size_t capacity, size_t* size,
                                 kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    SystemEntropy entropy;
    KVSAFE_ASSIGN(const auto lifetime,
                  read_duration(lifetime_ms, Ticket::kDefaultLifetime, "lifetime_ms"));
    KVSAFE_ASSIGN(const Ticket made,
                  Ticket::make(entropy, std::chrono::system_clock::now(), lifetime));
    return write_array(made.encode(), static_cast<std::byte*>(ticket), capacity, size);
  });
}

kvsafe_code kvsafe_ticket_derive(const void* ticket, size_t ticket_size, uint64_t index,
                                 void* derived, size_t capacity, size_t* size,
                                 kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const Ticket parent, read_ticket(ticket, ticket_size));
    return write_array(parent.derive(index).encode(), static_cast<std::byte*>(derived), capacity,
                       size);
  });
}

kvsafe_code kvsafe_route_list(uint32_t shard_count, uint32_t source_ranks,
                              uint32_t destination_ranks, kvsafe_route* routes, size_t capacity,
                              size_t stride, size_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_routes(shard_count, source_ranks, destination_ranks));
    return write_structs(found, export_route, routes, capacity, stride, count);
  });
}

kvsafe_code kvsafe_transfer_offer(kvsafe_endpoint endpoint, const void* ticket, size_t ticket_size,
                                  kvsafe_lease lease, const kvsafe_region* region,
                                  const kvsafe_transfer_options* options, kvsafe_queue queue,
                                  uint64_t user_data, kvsafe_transfer* transfer,
                                  kvsafe_error* error) {
  return enter(error, [&] {
    return start_transfer(
        {endpoint, ticket, ticket_size, lease, region, options, queue, user_data, transfer},
        std::nullopt);
  });
}

kvsafe_code kvsafe_transfer_add_seal(kvsafe_transfer transfer, kvsafe_seal seal,
                                     kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(transfer));
    KVSAFE_ASSIGN(auto sealed, find(seal).and_then(&SealEntry::get));
    const auto endpoint = found->endpoint.lock();
    return endpoint ? endpoint->add_seal(found->transfer, std::move(sealed)) : Status();
  });
}

kvsafe_code kvsafe_transfer_pull(kvsafe_endpoint endpoint, const char* address, const void* ticket,
                                 size_t ticket_size, kvsafe_lease lease,
                                 const kvsafe_region* region,
                                 const kvsafe_transfer_options* options, kvsafe_queue queue,
                                 uint64_t user_data, kvsafe_transfer* transfer,
                                 kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(auto source, read_required_string(address, kMaxAddressBytes, "address"));
    return start_transfer(
        {endpoint, ticket, ticket_size, lease, region, options, queue, user_data, transfer},
        std::move(source));
  });
}

kvsafe_code kvsafe_transfer_refuse(kvsafe_endpoint endpoint, const char* address,
                                   const void* ticket, size_t ticket_size, kvsafe_code reason,
                                   const char* message, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(endpoint));
    KVSAFE_ASSIGN(const Ticket refused, read_ticket(ticket, ticket_size));
    const Code code = failure_code(reason, Code::kOk);
    if (code == Code::kOk) {
      return fail(reason < KVSAFE_E_INVALID_ARGUMENT ? Code::kInvalidArgument : Code::kUnsupported,
                  "reason {} is not a KVSAFE_E_* code of this release", reason);
    }
    std::optional<std::string> source;
    if (address) {
      KVSAFE_ASSIGN(source, read_string(address, kMaxAddressBytes, "address"));
    }
    return found->refuse(std::move(source), refused, {code, read_message(message)});
  });
}

kvsafe_code kvsafe_transfer_cancel(kvsafe_transfer transfer, kvsafe_error* error) {
  return cancel(transfer, error);
}

kvsafe_code kvsafe_transfer_release(kvsafe_transfer transfer, kvsafe_error* error) {
  return cancel_and_release(transfer, error);
}
