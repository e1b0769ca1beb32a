// Pools and leases.

#include "abi/arguments.h"
#include "pool/probe.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

Result<std::optional<Pool::Picking>> read_picking(const kvsafe_pool_config& config,
                                                  const Layout& layout) {
  KVSAFE_ASSIGN(const bool picks, read_flag(config.host_picks_pages, "host_picks_pages"));
  KVSAFE_TRY(read_limit(config.reserved_pages, 0, kMaxPages, "reserved_pages"));
  if (!picks && config.reserved_pages != 0) {
    return fail(Code::kInvalidArgument, "reserved_pages needs host_picks_pages");
  }
  if (layout.token_capacity(config.reserved_pages) == 0) {
    return fail(Code::kPoolTooSmall, "the pool holds no token beside its {} reserved pages",
                config.reserved_pages);
  }
  return picks ? std::optional(Pool::Picking{config.reserved_pages}) : std::nullopt;
}

struct PoolLife {
  ~PoolLife() {
    if (operation) operation->end(Status());
  }

  std::shared_ptr<Operation> operation;
};

}  // namespace

kvsafe_code kvsafe_pool_create(const kvsafe_pool_config* config, kvsafe_pool* pool,
                               kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto given, read_struct(config));
    KVSAFE_ASSIGN(Layout layout, Layout::parse(given.layout, given.context_tokens));
    KVSAFE_ASSIGN(auto model_id, read_string(given.model_id, kMaxModelIdBytes, "model_id"));
    KVSAFE_ASSIGN(const bool allow_short, read_flag(given.allow_short_pool, "allow_short_pool"));
    KVSAFE_ASSIGN(const auto picking, read_picking(given, layout));
    KVSAFE_ASSIGN(Limits limits,
                  Limits::make("KV", given.context_tokens,
                               layout.token_capacity(given.reserved_pages), allow_short));
    KVSAFE_TRY(watch_process_for_pools());
    KVSAFE_ASSIGN(auto memory, read_device(given.device).and_then(gpu::make_memory));
    KVSAFE_ASSIGN(auto created,
                  Pool::create(std::move(layout), std::move(limits), std::move(model_id),
                               std::move(memory), Mapping::Sharing::kReaders, picking));
    const auto life = std::make_shared<PoolLife>();
    return publish(pool, created, [&]() -> Status {
      if (given.end_queue.id == 0) return {};
      KVSAFE_ASSIGN(life->operation, begin_operation(given.end_queue, given.end_user_data));
      life->operation->mark_started();
      created->keep_to_the_end(life);
      return {};
    });
  });
}

kvsafe_code kvsafe_pool_get_info(kvsafe_pool pool, kvsafe_pool_info* info, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(pool));
    const Limits& limits = found->limits();
    return write_struct(
        {.context_tokens = limits.max_positions(), .pool_tokens = limits.pool_tokens()}, info);
  });
}

kvsafe_code kvsafe_pool_get_plane(kvsafe_pool pool, uint32_t index, kvsafe_plane* plane,
                                  kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(pool));
    KVSAFE_TRY(check_index(index, found->layout().planes().size(), "plane"));
    return write_struct(found->layout().export_plane(index), plane);
  });
}

kvsafe_code kvsafe_pool_get_stats(kvsafe_pool pool, kvsafe_stats* stats, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(pool));
    return write_struct(stats_of(*found), stats);
  });
}

kvsafe_code kvsafe_pool_release(kvsafe_pool pool, kvsafe_error* error) {
  return release(pool, error);
}

kvsafe_code kvsafe_lease_claim(kvsafe_pool pool, kvsafe_scope scope, const uint32_t* tokens,
                               size_t token_count, kvsafe_lease* lease, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_TRY(require(lease, "lease"));
    KVSAFE_ASSIGN(const auto found, find(pool));
    KVSAFE_ASSIGN(Prompt prompt, read_prompt(scope, tokens, token_count));
    return publish_value(lease, [&] { return found->admit(std::move(prompt)); });
  });
}

kvsafe_code kvsafe_lease_claim_probe(kvsafe_pool pool, uint64_t token_count, uint32_t flags,
                                     void* stream, kvsafe_lease* lease, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(pool));
    KVSAFE_TRY(check_flags(flags, KVSAFE_PROBE_FILL));
    KVSAFE_ASSIGN(const Stream writer, found->memory().accept_stream(stream));
    return publish_value(lease, [&]() -> Result<Lease> {
      KVSAFE_ASSIGN(Lease probe,
                    Probe::claim(*found, or_default(token_count, found->limits().context_tokens()),
                                 flags != 0));
      if (flags != 0) KVSAFE_TRY(Probe::fill(probe, writer));
      return probe;
    });
  });
}

kvsafe_code kvsafe_lease_grow(kvsafe_lease lease, uint64_t position_count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    return found->grow(position_count);
  });
}

kvsafe_code kvsafe_lease_truncate(kvsafe_lease lease, uint64_t position_count,
                                  kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    return found->truncate(position_count);
  });
}

kvsafe_code kvsafe_lease_get_pages(kvsafe_lease lease, uint32_t group, uint32_t* pages,
                                   size_t capacity, size_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_with_group(lease, group));
    std::vector<uint32_t> table;
    const auto lock = found->pool().lock_ledger();
    found->append_pages(group, {0, found->page_count(group)}, table);
    return write_array(table, pages, capacity, count);
  });
}

kvsafe_code kvsafe_lease_check(kvsafe_lease lease, uint32_t group, const uint32_t* pages,
                               size_t page_count, uint64_t position_count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_with_group(lease, group));
    KVSAFE_ASSIGN(const auto table, read_array(pages, page_count, kMaxPages, "pages"));
    return found->check(group, table, position_count);
  });
}

kvsafe_code kvsafe_lease_get_pin_count(kvsafe_lease lease, uint64_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    return require(count, "count").map([&] { *count = found->pin_count(); });
  });
}

kvsafe_code kvsafe_lease_release(kvsafe_lease lease, kvsafe_error* error) {
  return release(lease, error);
}
