#include "tools/kvsafe/node.h"

#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <future>
#include <span>

#include "tools/kvsafe/json.h"
#include "tools/kvsafe/stop_signal.h"

namespace kvsafe::cli {
namespace {

constexpr std::chrono::milliseconds kLoadPollInterval(50);

// Failed requests give their pages back when the step in progress ends.
constexpr uint32_t kLastStepTimeoutMs = 10'000;

void log_everything(void* console, uint32_t level, const char* message) {
  const char* const label = level == KVSAFE_LOG_ERROR     ? "error: "
                            : level == KVSAFE_LOG_WARNING ? "warning: "
                                                          : "";
  static_cast<Console*>(console)->log(fmt::format("{}{}", label, message));
}

void log_trouble(void* console, uint32_t level, const char* message) {
  if (level <= KVSAFE_LOG_WARNING) log_everything(console, level, message);
}

Node create_node(uint32_t role, const NodeOptions& options, kvsafe_tokenizer tokenizer,
                 kvsafe_queue progress, kvsafe_queue events, Console& console) {
  const kvsafe_network_config network = to_network_config(options);
  kvsafe_node_config config = to_config(role, options);
  config.tokenizer = tokenizer;
  if (options.key_file) config.network = &network;
  config.progress_queue = progress;
  config.event_queue = events;
  config.log = role == KVSAFE_ROLE_PREFILL ? log_everything : log_trouble;
  config.log_context = &console;
  return Node::create(kvsafe_node_create, &config);
}

void show_load_progress(const Queue& queue, Console& console) {
  std::array<kvsafe_event, 64> events;
  const kvsafe_event* last = nullptr;
  for (;;) {
    const std::span polled = poll_events(queue.get(), events, 0);
    if (!polled.empty()) last = &polled.back();
    if (polled.size() < events.size()) break;
  }
  if (!last || last->kind != KVSAFE_EVENT_PROGRESS) return;
  console.show_progress(fmt::format("loading the model: {} of {} MiB", last->progress >> 20,
                                    last->progress_total >> 20));
}

}  // namespace

kvsafe_node_config to_config(uint32_t role, const NodeOptions& options) {
  auto config = defaults<kvsafe_node_config>();
  config.role = role;
  config.allow_short_pool = options.allow_short_pool;
  config.model_path = options.model_path.c_str();
  config.context_tokens = options.context_tokens;
  config.pool_tokens = options.pool_tokens;
  config.offload_tokens = options.offload_tokens;
  config.tenant_pool_tokens = options.tenant_pool_tokens;
  config.tenant_max_requests = options.tenant_max_requests;
  config.max_requests = options.max_requests;
  config.no_prefix_cache = options.no_prefix_cache;
  config.chunk_tokens = options.chunk_tokens;
  config.max_running = options.max_running;
  config.threads = options.threads;
  config.kv_dtype = options.kv_dtype;
  config.activation_dtype = options.activation_dtype;
  config.page_tokens = options.page_tokens;
  config.device = options.device.c_str();
  return config;
}

kvsafe_network_config to_network_config(const NodeOptions& options) {
  auto network = defaults<kvsafe_network_config>();
  if (options.key_file) network.key_file = options.key_file->c_str();
  if (options.listen_address) network.listen_address = options.listen_address->c_str();
  network.transport = options.transport.c_str();
  network.peer_timeout_ms = options.peer_timeout_ms;
  network.trusted_fabric = options.trusted_fabric ? 1 : 0;
  network.transfer_threads = options.transfer_threads;
  network.rdma_devices = options.rdma_devices.c_str();
  network.rdma_traffic_class = options.rdma_traffic_class;
  network.rdma_service_level = options.rdma_service_level;
  return network;
}

Node load_node(uint32_t role, const NodeOptions& options, kvsafe_tokenizer tokenizer,
               Console& console, const std::function<ExitStatus()>& on_stop, kvsafe_queue events) {
  const auto progress = Queue::create(kvsafe_queue_create);
  std::future<Node> node = std::async(std::launch::async, [&] {
    return create_node(role, options, tokenizer, progress.get(), events, console);
  });
  while (node.wait_for(kLoadPollInterval) != std::future_status::ready) {
    if (stop_is_requested()) {
      console.say("stopped while loading the model");
      std::_Exit(static_cast<int>(on_stop()));
    }
    show_load_progress(progress, console);
  }
  console.clear_progress();
  return node.get();
}

kvsafe_node_info info_of(const Node& node) {
  auto info = defaults<kvsafe_node_info>();
  call(kvsafe_node_get_info, node.get(), &info);
  return info;
}

kvsafe_stats drain_node(const Node& node, uint32_t timeout_ms, Console& console) {
  for (const uint32_t wait_ms : {timeout_ms, kLastStepTimeoutMs}) {
    try {
      call(kvsafe_node_drain, node.get(), wait_ms);
      break;
    } catch (const Failure& failure) {
      if (failure.code() != KVSAFE_E_DEADLINE) throw;
      console.log(failure.what());
    }
  }
  auto stats = defaults<kvsafe_stats>();
  call(kvsafe_node_get_stats, node.get(), &stats);
  return stats;
}

std::string to_json(const kvsafe_stats& stats) {
  return to_text({
      {"pages_total", stats.pages_total},
      {"pages_in_use", stats.pages_in_use},
      {"pages_quarantined", stats.pages_quarantined},
      {"pages_allocated_total", stats.pages_allocated_total},
      {"kv_bytes_sent_total", stats.kv_bytes_sent_total},
      {"kv_bytes_verified_total", stats.kv_bytes_verified_total},
      {"requests_active", stats.requests_active},
      {"requests_finished_total", stats.requests_finished_total},
      {"requests_rejected_total", stats.requests_rejected_total},
      {"requests_failed_total", stats.requests_failed_total},
      {"requests_cancelled_total", stats.requests_cancelled_total},
      {"peers_connected", stats.peers_connected},
      {"peers_unlike", stats.peers_unlike},
      {"pages_cached", stats.pages_cached},
      {"pages_offloaded", stats.pages_offloaded},
      {"cached_tokens_total", stats.cached_tokens_total},
      {"preemptions_total", stats.preemptions_total},
  });
}

}  // namespace kvsafe::cli
