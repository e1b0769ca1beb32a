// Seals.

#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

kvsafe_code kvsafe_seal_create(kvsafe_lease lease, const kvsafe_region* region, void* stream,
                               kvsafe_queue queue, uint64_t user_data, kvsafe_seal* seal,
                               kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    KVSAFE_ASSIGN(const Region slots, read_region(region, *found));
    KVSAFE_ASSIGN(const Stream reader, found->pool().memory().accept_stream(stream));
    KVSAFE_ASSIGN(const auto operation, begin_operation(queue, user_data));
    const auto entry = std::make_shared<SealEntry>();
    return publish(seal, entry, [&]() -> Status {
      KVSAFE_TRY(Seal::create(*found, slots, reader,
                              [entry, operation](Result<std::shared_ptr<const Seal>> made) {
                                operation->end(made.map([&](auto& ready) { entry->set(ready); }));
                              }));
      operation->mark_started();
      return {};
    });
  });
}

kvsafe_code kvsafe_seal_get_manifest(kvsafe_seal seal, void* manifest, size_t capacity,
                                     size_t* size, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(seal).and_then(&SealEntry::get));
    return write_array(found->manifest(found->region()).encode(found->pool().format().hash),
                       static_cast<std::byte*>(manifest), capacity, size);
  });
}

kvsafe_code kvsafe_seal_release(kvsafe_seal seal, kvsafe_error* error) {
  return release(seal, error);
}
