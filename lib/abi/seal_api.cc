// Pins and seals.

#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

constexpr size_t kMaxManifestBytes = size_t{1} << 32;

// Of two threads that race to use up a pin, one gets it.
Result<WritePin> take_write_pin(kvsafe_pin pin) {
  KVSAFE_ASSIGN(const auto found, find(pin));
  auto* write = std::get_if<WritePin>(found.get());
  if (!write) return fail(Code::kInvalidArgument, "this pin is for reading; release it");
  KVSAFE_TRY(take(pin));
  return std::move(*write);
}

}  // namespace

kvsafe_code kvsafe_pin_read(kvsafe_lease lease, kvsafe_pin* pin, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    return publish(pin, std::make_shared<PinEntry>(found->pin()));
  });
}

kvsafe_code kvsafe_pin_write(kvsafe_lease lease, const kvsafe_region* region, void* stream,
                             kvsafe_pin* pin, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_TRY(require(pin, "pin"));
    KVSAFE_ASSIGN(const auto found, find(lease));
    KVSAFE_ASSIGN(const Region slots, read_region(region, *found));
    KVSAFE_ASSIGN(WritePin write, found->begin_write(slots, stream));
    return publish(pin, std::make_shared<PinEntry>(std::move(write)));
  });
}

kvsafe_code kvsafe_pin_commit(kvsafe_pin pin, kvsafe_error* error) {
  return enter(error, [&] {
    return take_write_pin(pin).map([](WritePin write) { std::move(write).commit(); });
  });
}

kvsafe_code kvsafe_pin_verify(kvsafe_pin pin, const void* manifest, size_t manifest_size,
                              void* stream, kvsafe_queue queue, uint64_t user_data,
                              kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const ByteView bytes, read_array(static_cast<const std::byte*>(manifest),
                                                   manifest_size, kMaxManifestBytes, "manifest"));
    KVSAFE_ASSIGN(const auto operation, begin_operation(queue, user_data));
    KVSAFE_ASSIGN(WritePin write, take_write_pin(pin));
    operation->mark_started();
    // The manifest crossed a network, so a damaged one is the transfer's failure, not the call's.
    auto arrival = std::make_shared<Arrival>(std::move(write));
    Result<Manifest> decoded = Manifest::decode(bytes, arrival->pool().format().hash);
    Arrival& slots = *arrival;
    Completion<> done = [operation, arrival = std::move(arrival)](Status verdict) mutable {
      if (verdict) verdict = arrival->commit();
      const uint64_t size_bytes = arrival->size_bytes();
      arrival.reset();
      operation->end(verdict, size_bytes);
    };
    if (decoded) {
      slots.verify(std::move(*decoded), stream, std::move(done));
    } else {
      done(fail(std::move(decoded).error()));
    }
    return {};
  });
}

kvsafe_code kvsafe_pin_release(kvsafe_pin pin, kvsafe_error* error) { return release(pin, error); }

kvsafe_code kvsafe_seal_create(kvsafe_lease lease, const kvsafe_region* region, void* stream,
                               kvsafe_queue queue, uint64_t user_data, kvsafe_seal* seal,
                               kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    KVSAFE_ASSIGN(const Region slots, read_region(region, *found));
    KVSAFE_ASSIGN(const auto operation, begin_operation(queue, user_data));
    const auto entry = std::make_shared<SealEntry>();
    return publish(seal, entry, [&]() -> Status {
      KVSAFE_TRY(Seal::create(*found, slots, stream,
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
