// Checks of whole batches, on a GPU.

#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

kvsafe_code kvsafe_batch_create(kvsafe_pool pool, size_t max_rows, kvsafe_batch* batch,
                                kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(pool));
    return publish_made(batch, [&] { return gpu::Batch::create(found, max_rows); });
  });
}

kvsafe_code kvsafe_batch_begin(kvsafe_batch batch, const kvsafe_row* rows, size_t row_count,
                               size_t row_stride, void* stream, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(batch));
    KVSAFE_ASSIGN(const auto read, read_rows(rows, row_count, row_stride, found->max_rows()));
    return found->begin(read, stream);
  });
}

kvsafe_code kvsafe_batch_check(kvsafe_batch batch, uint32_t group, uint32_t* tables,
                               size_t row_entries, void* stream, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(batch));
    return found->check(group, tables, row_entries, stream);
  });
}

kvsafe_code kvsafe_batch_end(kvsafe_batch batch, kvsafe_queue queue, uint64_t user_data,
                             kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(batch));
    KVSAFE_ASSIGN(const auto operation, begin_operation(queue, user_data));
    KVSAFE_TRY(found->end([operation](const Status& verdict) { operation->end(verdict); }));
    operation->mark_started();
    return {};
  });
}

kvsafe_code kvsafe_batch_take_verdicts(kvsafe_batch batch, kvsafe_code* verdicts, size_t capacity,
                                       size_t* count, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(batch));
    return found->take_verdicts([&](const std::vector<kvsafe_code>& oldest) {
      return write_array(oldest, verdicts, capacity, count);
    });
  });
}

kvsafe_code kvsafe_batch_release(kvsafe_batch batch, kvsafe_error* error) {
  return release_on_stream(batch, error);
}
