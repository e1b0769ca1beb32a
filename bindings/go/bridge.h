/* What cgo cannot say directly. */

#ifndef KVSAFE_GO_BRIDGE_H
#define KVSAFE_GO_BRIDGE_H

#include <kvsafe.h>

/* The oldest library that has all that this package uses. */
#define KVSAFE_GO_OLDEST 1000000

#if KVSAFE_VERSION_NUMBER < KVSAFE_GO_OLDEST
#error "kvsafe.h is too old; install libkvsafe 1.0 or later"
#endif

/* Each of these points a struct at the functions that callback.go exports, for a cgo.Handle. */
void kvsafe_go_set_node_log(kvsafe_node_config* node_config, uintptr_t handle);
void kvsafe_go_set_endpoint_log(kvsafe_endpoint_config* endpoint_config, uintptr_t handle);
void kvsafe_go_set_runner(kvsafe_runner* runner, uintptr_t handle);

/* A stream may be a small number, as cudaStreamLegacy is, and Go aborts if it finds such a pointer
 * on a stack. So streams stay integers until here. */

static inline kvsafe_code kvsafe_go_lease_claim_probe(kvsafe_pool pool, uint64_t token_count,
                                                      uint32_t flags, uintptr_t stream,
                                                      kvsafe_lease* lease, kvsafe_error* error) {
  return kvsafe_lease_claim_probe(pool, token_count, flags, (void*)stream, lease, error);
}

static inline kvsafe_code kvsafe_go_lease_add_pages(kvsafe_lease lease, uint32_t group,
                                                    const uint32_t* pages, size_t count,
                                                    uint32_t flags, uintptr_t stream,
                                                    kvsafe_error* error) {
  return kvsafe_lease_add_pages(lease, group, pages, count, flags, (void*)stream, error);
}

static inline kvsafe_code kvsafe_go_pin_read(kvsafe_lease lease, uintptr_t stream, kvsafe_pin* pin,
                                             kvsafe_error* error) {
  return kvsafe_pin_read(lease, (void*)stream, pin, error);
}

static inline kvsafe_code kvsafe_go_pin_write(kvsafe_lease lease, const kvsafe_region* region,
                                              uintptr_t stream, kvsafe_pin* pin,
                                              kvsafe_error* error) {
  return kvsafe_pin_write(lease, region, (void*)stream, pin, error);
}

static inline kvsafe_code kvsafe_go_pin_receive(kvsafe_lease lease, const kvsafe_region* region,
                                                uintptr_t stream, kvsafe_pin* pin,
                                                kvsafe_error* error) {
  return kvsafe_pin_receive(lease, region, (void*)stream, pin, error);
}

static inline kvsafe_code kvsafe_go_pin_step(kvsafe_pool pool, const kvsafe_row* rows,
                                             size_t row_count, const kvsafe_step_tables* tables,
                                             size_t group_count, uintptr_t stream,
                                             kvsafe_code* verdicts, kvsafe_pin* pin,
                                             kvsafe_error* error) {
  return kvsafe_pin_step(pool, rows, row_count, sizeof *rows, tables, group_count, sizeof *tables,
                         (void*)stream, verdicts, pin, error);
}

static inline kvsafe_code kvsafe_go_seal_create(kvsafe_lease lease, const kvsafe_region* region,
                                                uintptr_t stream, kvsafe_queue queue,
                                                uint64_t user_data, kvsafe_seal* seal,
                                                kvsafe_error* error) {
  return kvsafe_seal_create(lease, region, (void*)stream, queue, user_data, seal, error);
}

static inline kvsafe_code kvsafe_go_batch_begin(kvsafe_batch batch, const kvsafe_row* rows,
                                                size_t row_count, uintptr_t stream,
                                                kvsafe_error* error) {
  return kvsafe_batch_begin(batch, rows, row_count, sizeof *rows, (void*)stream, error);
}

static inline kvsafe_code kvsafe_go_batch_check(kvsafe_batch batch, uint32_t group,
                                                uint32_t* tables, size_t row_entries,
                                                uintptr_t stream, kvsafe_error* error) {
  return kvsafe_batch_check(batch, group, tables, row_entries, (void*)stream, error);
}

#endif /* KVSAFE_GO_BRIDGE_H */
