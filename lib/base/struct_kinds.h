#pragma once

// The C ABI's structs, each with the size that it had in the release that brought it. A program
// built then still passes that size, so these numbers never change.

#include <cstddef>

#include "kvsafe.h"

namespace kvsafe {

struct StructKind {
  const char* name;
  size_t first_size;
  size_t size;
};

template <typename T>
extern const StructKind kStructKind;

#define KVSAFE_STRUCT(type, first_size)                                           \
  template <>                                                                     \
  inline constexpr StructKind kStructKind<type>{#type, first_size, sizeof(type)}; \
  static_assert(sizeof(type) >= (first_size))

KVSAFE_STRUCT(kvsafe_check, 616);
KVSAFE_STRUCT(kvsafe_endpoint_config, 32);
KVSAFE_STRUCT(kvsafe_endpoint_info, 72);
KVSAFE_STRUCT(kvsafe_error, 528);
KVSAFE_STRUCT(kvsafe_event, 1072);
KVSAFE_STRUCT(kvsafe_group, 40);
KVSAFE_STRUCT(kvsafe_health, 528);
KVSAFE_STRUCT(kvsafe_layout, 88);
KVSAFE_STRUCT(kvsafe_load, 72);
KVSAFE_STRUCT(kvsafe_network_config, 72);
KVSAFE_STRUCT(kvsafe_node_config, 176);
KVSAFE_STRUCT(kvsafe_node_info, 104);
KVSAFE_STRUCT(kvsafe_plan, 80);
KVSAFE_STRUCT(kvsafe_plane, 72);
KVSAFE_STRUCT(kvsafe_pool_config, 72);
KVSAFE_STRUCT(kvsafe_pool_info, 24);
KVSAFE_STRUCT(kvsafe_preflight_options, 16);
KVSAFE_STRUCT(kvsafe_quota, 24);
KVSAFE_STRUCT(kvsafe_region, 40);
KVSAFE_STRUCT(kvsafe_request_options, 136);
KVSAFE_STRUCT(kvsafe_route, 24);
KVSAFE_STRUCT(kvsafe_row, 40);
KVSAFE_STRUCT(kvsafe_runner, 96);
KVSAFE_STRUCT(kvsafe_stats, 144);
KVSAFE_STRUCT(kvsafe_step_tables, 40);
KVSAFE_STRUCT(kvsafe_transfer_options, 24);

#undef KVSAFE_STRUCT

}  // namespace kvsafe
