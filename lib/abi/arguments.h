#pragma once

// Arguments that both layers take.

#include <memory>

#include "abi/handles.h"
#include "pool/step_pin.h"

namespace kvsafe::abi {

inline constexpr size_t kMaxAddressBytes = 512;

// Zero is the ABI's way to ask for the default.
template <typename T>
std::optional<T> if_set(T value) {
  return value == 0 ? std::nullopt : std::optional(value);
}

// The processors that this process may use, but at most `most`.
uint64_t usable_processors(uint64_t most);

Result<uint64_t> read_limit(uint64_t value, uint64_t fallback, uint64_t most, const char* name);
Result<std::chrono::milliseconds> read_duration(uint64_t value_ms, Duration fallback,
                                                const char* name);
// The GPU that it names, if any.
Result<std::optional<int>> read_device(const char* name);
Quota read_quota(uint64_t pool_tokens, uint64_t max_requests);
Result<Prompt> read_prompt(kvsafe_scope scope, const uint32_t* tokens, size_t token_count);
Result<Region> read_region(const kvsafe_region* region, const Lease& lease);
Result<std::vector<StepRow>> read_rows(const kvsafe_row* rows, size_t count, size_t stride,
                                       size_t max_count);
Status check_index(uint64_t index, size_t count, const char* name);
Result<std::shared_ptr<Node>> find_decode(kvsafe_node node);
Result<std::shared_ptr<Lease>> find_with_group(kvsafe_lease lease, uint32_t group);
Result<CarrierSettings> read_carriers(const kvsafe_network_config& config);
Result<NetworkSettings> read_network(const kvsafe_network_config* config);
// `stop_reason` is that of the node or endpoint that will run the operation, if one will.
Result<std::shared_ptr<Operation>> begin_operation(
    kvsafe_queue queue, uint64_t user_data, std::shared_ptr<const StopReason> stop_reason = nullptr,
    State state = State::kAccepted);

}  // namespace kvsafe::abi
