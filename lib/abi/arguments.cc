#include "abi/arguments.h"

#include <sched.h>

#include <algorithm>
#include <thread>

#include "carrier/workers.h"

namespace kvsafe::abi {
namespace {

constexpr uint64_t kMaxDefaultTransferThreads = 4;

Result<CarrierSettings::Choice> read_transport(const char* given) {
  using enum CarrierSettings::Choice;
  KVSAFE_ASSIGN(const auto name, read_string(given, kMaxAddressBytes, "transport"));
  if (name.empty() || name == "auto") return kAuto;
  if (name == "tcp") return kTcp;
  if (name == "shm") return kShm;
  if (name == "verbs") return kVerbs;
  if (name == "nccl") return kNccl;
  return fail(Code::kUnsupported,
              "this library has no transport \"{}\"; use auto, tcp, shm, verbs or nccl", name);
}

}  // namespace

uint64_t usable_processors(uint64_t most) {
  cpu_set_t set;
  const bool known = sched_getaffinity(0, sizeof set, &set) == 0;
  return std::clamp<uint64_t>(known ? CPU_COUNT(&set) : std::thread::hardware_concurrency(), 1,
                              most);
}

Result<uint64_t> read_limit(uint64_t value, uint64_t fallback, uint64_t most, const char* name) {
  if (value > most) {
    return fail(Code::kInvalidArgument, "{} is {}, but must be at most {}", name, value, most);
  }
  return if_set(value).value_or(fallback);
}

Result<std::chrono::milliseconds> read_duration(uint64_t value_ms, Duration fallback,
                                                const char* name) {
  KVSAFE_ASSIGN(const uint64_t read, read_limit(value_ms, to_ms(fallback), UINT32_MAX, name));
  return std::chrono::milliseconds(read);
}

Result<std::optional<int>> read_device(const char* name) {
  return read_string(name, kMaxAddressBytes, "device").and_then(gpu::parse_device);
}

Quota read_quota(uint64_t pool_tokens, uint64_t max_requests) {
  return {if_set(pool_tokens).value_or(UINT64_MAX), if_set(max_requests).value_or(UINT64_MAX)};
}

Result<Prompt> read_prompt(kvsafe_scope scope, const uint32_t* tokens, size_t token_count) {
  KVSAFE_ASSIGN(const auto given, read_array(tokens, token_count, kMaxContextTokens, "tokens"));
  Prompt prompt{{}, {given.begin(), given.end()}};
  if (scope.id != 0) {
    KVSAFE_ASSIGN(const auto found, find(scope));
    prompt.scope = *found;
  }
  return prompt;
}

// A range that wraps round comes out empty, which every user of a region refuses.
Result<Region> read_region(const kvsafe_region* region, const Lease& lease) {
  KVSAFE_ASSIGN(const kvsafe_region given, read_optional_struct(region));
  const auto range = [](uint64_t first, uint64_t count, uint64_t default_end) {
    return Range{first, count == 0 ? default_end : first + count};
  };
  const Layout& layout = lease.pool().layout();
  Region read{range(given.first_plane, given.plane_count, layout.held_planes().end),
              range(given.first_position, given.position_count, lease.prompt().tokens.size())};
  if (given.plane_count == 0) read.planes = read.planes.intersect(layout.held_planes());
  const Range held =
      read.planes.begin < layout.planes().size() ? layout.group_of(read).shards : read.shards;
  read.shards = range(given.first_shard, given.shard_count, held.end);
  if (given.shard_count == 0) read.shards = read.shards.intersect(held);
  return read;
}

Result<std::vector<StepRow>> read_rows(const kvsafe_row* rows, size_t count, size_t stride,
                                       size_t max_count) {
  KVSAFE_TRY(read_array(rows, count, max_count, "rows"));
  KVSAFE_ASSIGN(const auto given, read_structs(rows, count, stride, "row"));
  std::vector<StepRow> read;
  read.reserve(count);
  for (const kvsafe_row& row : given) {
    KVSAFE_ASSIGN(auto lease, find_optional(row.lease));
    if (std::max({row.position_count, row.token_count, row.page_count}) > kMaxContextTokens) {
      return fail(Code::kInvalidArgument,
                  "row {} has {} positions, {} tokens and {} pages, but the limit of each is {}",
                  read.size(), row.position_count, row.token_count, row.page_count,
                  kMaxContextTokens);
    }
    read.push_back({std::move(lease),
                    {row.position_count, row.position_count + row.token_count},
                    row.page_count});
  }
  return read;
}

Status check_index(uint64_t index, size_t count, const char* name) {
  if (index < count) return {};
  return fail(Code::kInvalidArgument, "{0} {1} is out of range; the layout has {2} {0}s", name,
              index, count);
}

Result<std::shared_ptr<Node>> find_decode(kvsafe_node node) {
  KVSAFE_ASSIGN(auto found, find(node));
  KVSAFE_TRY(found->check_is_decode());
  return found;
}

Result<std::shared_ptr<Lease>> find_with_group(kvsafe_lease lease, uint32_t group) {
  KVSAFE_ASSIGN(auto found, find(lease));
  KVSAFE_TRY(check_index(group, found->pool().layout().groups().size(), "group"));
  return found;
}

Result<CarrierSettings> read_carriers(const kvsafe_network_config& config) {
  CarrierSettings settings;
  KVSAFE_ASSIGN(settings.transport, read_transport(config.transport));
  KVSAFE_ASSIGN(settings.trusted_fabric, read_flag(config.trusted_fabric, "trusted_fabric"));
  KVSAFE_ASSIGN(settings.thread_count,
                read_limit(config.transfer_threads, usable_processors(kMaxDefaultTransferThreads),
                           Workers::kMaxCount, "transfer_threads"));
  KVSAFE_ASSIGN(settings.rdma_devices,
                read_string(config.rdma_devices, kMaxPathBytes, "rdma_devices"));
  KVSAFE_ASSIGN(settings.rdma_traffic_class,
                read_limit(config.rdma_traffic_class, 0, 255, "rdma_traffic_class"));
  KVSAFE_ASSIGN(settings.rdma_service_level,
                read_limit(config.rdma_service_level, 0, 15, "rdma_service_level"));
  return settings;
}

Result<NetworkSettings> read_network(const kvsafe_network_config* config) {
  KVSAFE_ASSIGN(const kvsafe_network_config given, read_struct(config));
  NetworkSettings settings;
  KVSAFE_ASSIGN(settings.key_file, read_required_string(given.key_file, kMaxPathBytes, "key_file"));
  KVSAFE_ASSIGN(settings.listen_address,
                read_string(given.listen_address, kMaxAddressBytes, "listen_address"));
  KVSAFE_ASSIGN(settings.carriers, read_carriers(given));
  Timeouts& timeouts = settings.timeouts;
  KVSAFE_ASSIGN(timeouts.peer,
                read_duration(given.peer_timeout_ms, timeouts.peer, "peer_timeout_ms"));
  KVSAFE_ASSIGN(timeouts.transfer,
                read_duration(given.transfer_timeout_ms, timeouts.transfer, "transfer_timeout_ms"));
  if (timeouts.peer < Timeouts::kShortestPeer) {
    return fail(Code::kInvalidArgument, "peer_timeout_ms is {}, but must be at least {}",
                given.peer_timeout_ms, to_ms(Timeouts::kShortestPeer));
  }
  return settings;
}

Result<std::shared_ptr<Operation>> begin_operation(kvsafe_queue queue, uint64_t user_data,
                                                   std::shared_ptr<const StopReason> stop_reason,
                                                   State state) {
  KVSAFE_ASSIGN(auto found, find(queue));
  return Operation::create(std::move(found), user_data, state, std::move(stop_reason));
}

}  // namespace kvsafe::abi
