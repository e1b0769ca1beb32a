// Watching and steering a node that runs.

#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

Result<std::string> read_tenant(const char* tenant, size_t size) {
  KVSAFE_ASSIGN(const std::string_view given, read_text(tenant, size, "tenant"));
  KVSAFE_TRY(Scope::check_field("tenant", given));
  return std::string(given);
}

template <typename Handle>
kvsafe_code reload_keys(Handle handle, kvsafe_error* error) {
  return enter(error, [&] {
    return find(handle).and_then([](const auto& found) { return found->reload_keys(); });
  });
}

}  // namespace

kvsafe_code kvsafe_node_get_load(kvsafe_node node, uint32_t prefill, kvsafe_load* load,
                                 kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const kvsafe_load now, found->load(PrefillId{prefill}));
    return write_struct(now, load);
  });
}

kvsafe_code kvsafe_node_get_health(kvsafe_node node, kvsafe_health* health, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const Health now, found->health());
    kvsafe_health exported{.live = now.is_live, .ready = now.readiness.has_value()};
    if (!now.readiness) copy_text(now.readiness.error().message, exported.message);
    return write_struct(exported, health);
  });
}

kvsafe_code kvsafe_node_get_metrics(kvsafe_node node, char* text, size_t capacity, size_t* size,
                                    kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const std::string metrics, found->metrics());
    return write_array(metrics, text, capacity, size);
  });
}

kvsafe_code kvsafe_node_set_quota(kvsafe_node node, const char* tenant, size_t tenant_size,
                                  const kvsafe_quota* quota, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const std::string name, read_tenant(tenant, tenant_size));
    if (!quota) return found->set_quota(name, std::nullopt);
    KVSAFE_ASSIGN(const kvsafe_quota given, read_struct(quota));
    return found->set_quota(name, read_quota(given.pool_tokens, given.max_requests));
  });
}

kvsafe_code kvsafe_node_purge(kvsafe_node node, const char* tenant, size_t tenant_size,
                              uint32_t* unreached, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(node));
    KVSAFE_ASSIGN(const std::string name, read_tenant(tenant, tenant_size));
    KVSAFE_ASSIGN(const uint32_t count, found->purge(name));
    if (unreached) *unreached = count;
    return {};
  });
}

kvsafe_code kvsafe_node_reload_keys(kvsafe_node node, kvsafe_error* error) {
  return reload_keys(node, error);
}

kvsafe_code kvsafe_endpoint_reload_keys(kvsafe_endpoint endpoint, kvsafe_error* error) {
  return reload_keys(endpoint, error);
}
