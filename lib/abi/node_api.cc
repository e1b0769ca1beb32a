// Nodes, and the completion of their runners' steps.

#include "abi/arguments.h"
#include "node/host_noticeboard.h"
#include "node/plan.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

constexpr uint64_t kMaxRunning = 4096;

Result<Dtype> read_float_dtype(uint32_t value, Dtype fallback, const char* name) {
  if (value > KVSAFE_DTYPE_BF16) {
    return fail(Code::kUnsupported, "{} is {}, but must be KVSAFE_DTYPE_F32, _F16 or _BF16", name,
                value);
  }
  return value == 0 ? fallback : static_cast<Dtype>(value);
}

Result<BuiltInRunner> read_built_in(const kvsafe_node_config& config) {
  BuiltInRunner runner;
  RunnerOptions& options = runner.options;
  KVSAFE_ASSIGN(runner.model_path,
                read_required_string(config.model_path, kMaxPathBytes, "model_path"));
  KVSAFE_ASSIGN(options.threads,
                read_limit(config.threads, usable_processors(RunnerOptions::kMaxThreads),
                           RunnerOptions::kMaxThreads, "threads"));
  KVSAFE_ASSIGN(options.page_tokens,
                read_limit(config.page_tokens, kDefaultPageTokens, kMaxPageTokens, "page_tokens"));
  KVSAFE_ASSIGN(options.kv_dtype, read_float_dtype(config.kv_dtype, Dtype::kF16, "kv_dtype"));
  KVSAFE_ASSIGN(options.activation_dtype,
                read_float_dtype(config.activation_dtype, Dtype::kF32, "activation_dtype"));
  if (config.progress_queue.id != 0) {
    KVSAFE_ASSIGN(auto queue, find(config.progress_queue));
    options.progress = [meter = ProgressMeter(), queue = std::move(queue),
                        user_data = config.event_user_data](uint64_t done, uint64_t total) mutable {
      auto event = meter.update(done, total);
      if (!event) return;
      event->user_data = user_data;
      std::ignore = queue->push(*event);
    };
  }
  return runner;
}

Result<kvsafe_runner> read_host_runner(const kvsafe_node_config& config) {
  if (config.threads != 0 || config.kv_dtype != 0 || config.page_tokens != 0 ||
      config.activation_dtype != 0 || config.progress_queue.id != 0) {
    return fail(Code::kInvalidArgument,
                "threads, kv_dtype, page_tokens, activation_dtype and progress_queue are for the "
                "built-in runner only");
  }
  return read_struct(config.runner);
}

// All but the network.
Result<NodeSettings> read_local_settings(const kvsafe_node_config& config) {
  NodeSettings settings{.role = static_cast<Role>(config.role),
                        .context_tokens = if_set(config.context_tokens),
                        .pool_tokens = if_set(config.pool_tokens),
                        .log = Logger(config.log, config.log_context)};
  if (settings.role != Role::kDecode && settings.role != Role::kPrefill) {
    return fail(Code::kUnsupported, "role {} is not a KVSAFE_ROLE_* value", config.role);
  }
  KVSAFE_ASSIGN(settings.allow_short_pool, read_flag(config.allow_short_pool, "allow_short_pool"));

  if ((config.model_path != nullptr) == (config.runner != nullptr)) {
    return fail(Code::kInvalidArgument, "set exactly one of model_path and runner");
  }
  if (config.runner) {
    KVSAFE_ASSIGN(settings.runner, read_host_runner(config));
  } else {
    KVSAFE_ASSIGN(settings.runner, read_built_in(config));
  }
  KVSAFE_ASSIGN(settings.gpu, read_device(config.device));
  KVSAFE_ASSIGN(settings.tokenizer, find_optional(config.tokenizer));

  ServingSettings& serving = settings.serving;
  KVSAFE_ASSIGN(serving.chunk_tokens,
                read_limit(config.chunk_tokens, serving.chunk_tokens, 65536, "chunk_tokens"));
  KVSAFE_ASSIGN(serving.max_running,
                read_limit(config.max_running, serving.max_running, kMaxRunning, "max_running"));
  KVSAFE_ASSIGN(serving.max_requests, read_limit(config.max_requests, serving.max_requests,
                                                 kMaxTransfers, "max_requests"));
  KVSAFE_ASSIGN(serving.step_timeout,
                read_duration(config.step_timeout_ms, serving.step_timeout, "step_timeout_ms"));
  serving.tenant_quota = read_quota(config.tenant_pool_tokens, config.tenant_max_requests);
  KVSAFE_ASSIGN(const bool shares_none, read_flag(config.no_prefix_cache, "no_prefix_cache"));
  serving.shares_prefixes = !shares_none;
  settings.offload_tokens = config.offload_tokens;
  KVSAFE_ASSIGN(auto queue, find_optional(config.event_queue));
  if (queue) {
    settings.notices = std::make_unique<HostNoticeboard>(std::move(queue), config.event_user_data);
  }
  return settings;
}

Result<NodeSettings> read_node_config(const kvsafe_node_config* from) {
  KVSAFE_ASSIGN(const kvsafe_node_config config, read_struct(from));
  KVSAFE_ASSIGN(NodeSettings settings, read_local_settings(config));
  if (config.network) {
    KVSAFE_ASSIGN(settings.network, read_network(config.network));
  }
  const bool listens = settings.network && !settings.network->listen_address.empty();
  if (listens != (settings.role == Role::kPrefill)) {
    return fail(
        Code::kInvalidArgument,
        "a prefill node needs a network with a listen_address, and a decode node only dials");
  }
  return settings;
}

// Only the fields that bear on memory.
Result<NodeSettings> read_plan_config(const kvsafe_node_config* from) {
  KVSAFE_ASSIGN(const kvsafe_node_config config, read_struct(from));
  if (config.runner || !config.model_path) {
    return fail(Code::kInvalidArgument, "a plan is for the built-in runner; set only model_path");
  }
  // No node takes this type, but an engine's pool can be planned in it.
  const bool is_fp8 = config.kv_dtype == KVSAFE_DTYPE_F8_E4M3;
  Result<NodeSettings> settings =
      read_local_settings({.role = config.role,
                           .model_path = config.model_path,
                           .device = config.device,
                           .context_tokens = config.context_tokens,
                           .chunk_tokens = config.chunk_tokens,
                           .max_running = config.max_running,
                           .max_requests = config.max_requests,
                           .threads = config.threads,
                           .kv_dtype = is_fp8 ? 0 : config.kv_dtype,
                           .page_tokens = config.page_tokens,
                           .activation_dtype = config.activation_dtype});
  if (settings && is_fp8) {
    std::get<BuiltInRunner>(settings->runner).options.kv_dtype = Dtype::kF8E4M3;
  }
  return settings;
}

}  // namespace

kvsafe_code kvsafe_node_plan(const kvsafe_node_config* config, uint64_t concurrency,
                             uint64_t memory_bytes, kvsafe_plan* plan, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_TRY(read_limit(concurrency, 0, kMaxRunning, "concurrency"));
    KVSAFE_ASSIGN(const NodeSettings settings, read_plan_config(config));
    KVSAFE_ASSIGN(const kvsafe_plan made,
                  plan_node(settings, if_set(concurrency), if_set(memory_bytes)));
    return write_struct(made, plan);
  });
}

kvsafe_code kvsafe_node_create(const kvsafe_node_config* config, kvsafe_node* node,
                               kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_TRY(require(node, "node"));
    KVSAFE_TRY(watch_process_for_pools());
    KVSAFE_ASSIGN(const auto created, read_node_config(config).and_then(Node::create));
    KVSAFE_TRY(publish(node, created));
    created->take_runner();
    return {};
  });
}

kvsafe_code kvsafe_node_add_prefill(kvsafe_node node, const char* address, uint32_t* prefill,
                                    kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const auto given, read_required_string(address, kMaxAddressBytes, "address"));
    KVSAFE_ASSIGN(const PrefillId id, found->add_prefill(given));
    if (prefill) *prefill = static_cast<uint32_t>(id);
    return {};
  });
}

kvsafe_code kvsafe_node_remove_prefill(kvsafe_node node, uint32_t prefill, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    return found->remove_prefill(PrefillId{prefill});
  });
}

kvsafe_code kvsafe_node_get_info(kvsafe_node node, kvsafe_node_info* info, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    return write_struct(found->info(), info);
  });
}

kvsafe_code kvsafe_node_get_stats(kvsafe_node node, kvsafe_stats* stats, kvsafe_error* error) {
  return get_stats(node, stats, error);
}

kvsafe_code kvsafe_node_drain(kvsafe_node node, uint64_t timeout_ms, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const auto timeout, read_duration(timeout_ms, {}, "timeout_ms"));
    return found->drain(timeout);
  });
}

kvsafe_code kvsafe_node_release(kvsafe_node node, kvsafe_error* error) {
  return stop_and_release(node, error);
}

kvsafe_code kvsafe_step_complete(kvsafe_step_id step, const char* failure, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    if (!failure) return complete_step(step, {});
    return complete_step(step, fail(error_anyway(Code::kRunner, [&] {
                           return "the runner failed: " + read_message(failure);
                         })));
  });
}
