#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "kvsafe.h"
#include "tools/kvsafe/request.h"

// What the command can be asked to do. Bad configuration is thrown as a Failure.

namespace kvsafe::cli {

enum class ExitStatus { kSuccess = 0, kSomeFailed = 1, kBadUsage = 2 };

inline constexpr uint32_t kDefaultMaxRunning = 256;
inline constexpr std::pair<const char*, uint32_t> kKvDtypes[] = {
    {"f32", KVSAFE_DTYPE_F32},
    {"f16", KVSAFE_DTYPE_F16},
    {"bf16", KVSAFE_DTYPE_BF16},
    {"fp8", KVSAFE_DTYPE_F8_E4M3}};  // The last is for plans alone.

// Zero means the library's default.
struct NodeOptions {
  std::string model_path;
  std::optional<std::string> key_file;
  std::optional<std::string> listen_address;
  std::string transport = "auto";
  std::string rdma_devices;
  std::string device = "cpu";
  uint64_t context_tokens = 0;
  uint64_t pool_tokens = 0;
  uint64_t offload_tokens = 0;
  uint64_t tenant_pool_tokens = 0;
  uint32_t tenant_max_requests = 0;
  uint32_t max_requests = 0;
  uint32_t chunk_tokens = 0;
  uint32_t page_tokens = 0;
  uint32_t max_running = 0;
  uint32_t threads = 0;
  uint32_t kv_dtype = 0;
  uint32_t activation_dtype = 0;
  uint32_t peer_timeout_ms = 0;
  uint32_t transfer_threads = 0;
  uint32_t rdma_traffic_class = 0;
  uint32_t rdma_service_level = 0;
  bool allow_short_pool = false;
  bool no_prefix_cache = false;
  bool trusted_fabric = false;
};

struct MonitorOptions {
  std::optional<std::string> metrics_path;
  std::optional<std::string> events_path;
};

struct PrefillCommand {
  NodeOptions node;
  MonitorOptions monitor;
  uint32_t drain_timeout_ms = 30'000;
};

struct GenerateCommand {
  NodeOptions node;
  MonitorOptions monitor;
  std::vector<std::string> prefill_addresses;
  std::optional<std::string> prompt;  // Exactly one of these two.
  std::optional<std::string> requests_path;
  RequestSettings settings;
  bool json = false;
  bool stats = false;
};

struct PreflightCommand {
  NodeOptions node;
  std::vector<std::string> prefill_addresses;
  bool json = false;
};

struct DoctorCommand {
  NodeOptions node;
  std::vector<std::string> prefill_addresses;
  bool json = false;
};

struct PurgeCommand {
  NodeOptions node;
  std::vector<std::string> prefill_addresses;
  std::string tenant;
};

// Zero means that it was not given.
struct PlanCommand {
  NodeOptions node;
  uint32_t concurrency = 0;
  uint64_t memory_bytes = 0;
  bool json = false;
};

struct KeygenCommand {
  std::string path;
};

// A status if there is nothing left to do: help, the version or a usage error has been printed.
using CommandLine = std::variant<ExitStatus, PrefillCommand, GenerateCommand, PreflightCommand,
                                 DoctorCommand, PurgeCommand, PlanCommand, KeygenCommand>;
CommandLine parse_command_line(int argc, const char* const* argv);

ExitStatus run(const PrefillCommand& command);
ExitStatus run(const GenerateCommand& command);
ExitStatus run(const PreflightCommand& command);
ExitStatus run(const DoctorCommand& command);
ExitStatus run(const PurgeCommand& command);
ExitStatus run(const PlanCommand& command);

}  // namespace kvsafe::cli
