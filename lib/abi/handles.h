#pragma once

// What each of the ABI's handles stands for.

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "abi/entry.h"
#include "abi/process.h"
#include "base/handle_table.h"
#include "gpu/batch.h"
#include "node/endpoint.h"
#include "node/host_preflight.h"
#include "node/host_recipient.h"
#include "node/node.h"

namespace kvsafe::abi {

// Cancels an operation. Its memory is taken when the operation starts, so that a host that has run
// out can still get rid of work.
class Canceller {
 public:
  Canceller(Task post) : post_(std::move(post)) {}
  void operator()() {
    if (!used_.exchange(true)) post_();
  }

 private:
  const Task post_;
  std::atomic<bool> used_ = false;
};

struct RequestEntry {
  std::shared_ptr<KeptLogits> logits;
  Canceller cancel;
  std::weak_ptr<Node> node;
  RequestId id;
  MaskIsDue mask_is_due;  // Null unless it uses masks.
};

struct PinEntry {
  PinEntry(Pool& owner, Stream given) : pool(owner.shared_from_this()), stream(given) {}

  Memory& memory() const { return pool->memory(); }
  // Whether it can end now.
  Status check_is_live() const { return memory().check_is_live(stream); }
  Status check_receives() const {
    if (kind == Kind::kReceive) return {};
    return fail(Code::kInvalidArgument, "this pin is not from kvsafe_pin_receive()");
  }
  // Ends it now, while the stream still exists.
  void let_go() noexcept {
    const std::lock_guard lock(mutex);
    is_spent = true;
    writes.clear();
    arrival.reset();
    extension.reset();
  }

  const std::shared_ptr<Pool> pool;
  const Stream stream;
  enum class Kind : uint8_t { kRead, kWrite, kReceive } kind = Kind::kRead;

  std::recursive_mutex mutex;  // For the rest, once the host has the handle.
  bool is_spent = false;
  std::vector<WritePin> writes;
  std::shared_ptr<Arrival> arrival;
  Pin extension;  // From Memory::extend(). It has all of its pins.
};

// Filled in when its digests are ready.
class SealEntry {
 public:
  void set(std::shared_ptr<const Seal> seal);
  Result<std::shared_ptr<const Seal>> get() const;

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Seal> seal_;
};

struct TransferEntry {
  std::weak_ptr<Endpoint> endpoint;
  Endpoint::Transfer transfer;
  Canceller cancel;
};

template <typename T>
struct Kind {
  using Object = T;
  const char* name;
};

constexpr Kind<EventQueue> kind_of(kvsafe_queue /*handle*/) { return {"queue"}; }
constexpr Kind<const Scope> kind_of(kvsafe_scope /*handle*/) { return {"scope"}; }
constexpr Kind<const Tokenizer> kind_of(kvsafe_tokenizer /*handle*/) { return {"tokenizer"}; }
constexpr Kind<Node> kind_of(kvsafe_node /*handle*/) { return {"node"}; }
constexpr Kind<const LogitBias> kind_of(kvsafe_bias /*handle*/) { return {"bias"}; }
constexpr Kind<const Stops> kind_of(kvsafe_stops /*handle*/) { return {"stops"}; }
constexpr Kind<RequestEntry> kind_of(kvsafe_request /*handle*/) { return {"request"}; }
constexpr Kind<HostPreflight> kind_of(kvsafe_preflight /*handle*/) { return {"preflight"}; }
constexpr Kind<Pool> kind_of(kvsafe_pool /*handle*/) { return {"pool"}; }
constexpr Kind<Lease> kind_of(kvsafe_lease /*handle*/) { return {"lease"}; }
constexpr Kind<PinEntry> kind_of(kvsafe_pin /*handle*/) { return {"pin"}; }
constexpr Kind<SealEntry> kind_of(kvsafe_seal /*handle*/) { return {"seal"}; }
constexpr Kind<gpu::Batch> kind_of(kvsafe_batch /*handle*/) { return {"batch"}; }
constexpr Kind<Endpoint> kind_of(kvsafe_endpoint /*handle*/) { return {"endpoint"}; }
constexpr Kind<TransferEntry> kind_of(kvsafe_transfer /*handle*/) { return {"transfer"}; }

template <typename Handle>
using ObjectOf = typename decltype(kind_of(Handle{}))::Object;
template <typename Handle>
using Shared = std::shared_ptr<ObjectOf<Handle>>;

template <typename Handle>
HandleTable<ObjectOf<Handle>>& table_of(Handle /*handle*/) {
  return HandleTable<ObjectOf<Handle>>::instance();
}

Error bad_handle(const char* kind, uint64_t id);

template <typename Handle>
Result<Shared<Handle>> find(Handle handle) {
  if (auto object = table_of(handle).find(handle.id)) return object;
  return fail(bad_handle(kind_of(handle).name, handle.id));
}

// For an argument that may be left out: the zero handle gives null.
template <typename Handle>
Result<Shared<Handle>> find_optional(Handle handle) {
  if (handle.id == 0) return nullptr;
  return find(handle);
}

// The handle is stale from here on, even if the object lives a little longer.
template <typename Handle>
Result<Shared<Handle>> take(Handle handle) {
  if (auto object = table_of(handle).take(handle.id)) return object;
  return fail(bad_handle(kind_of(handle).name, handle.id));
}

// Gives `use` the pin's entry, locked, unless another thread has ended the pin.
template <typename Use>
std::invoke_result_t<Use, PinEntry&> with_pin(kvsafe_pin pin, Use use) {
  KVSAFE_ASSIGN(const auto entry, find(pin));
  const std::lock_guard lock(entry->mutex);
  if (entry->is_spent) return fail(bad_handle(kind_of(pin).name, pin.id));
  return use(*entry);
}

inline Result<std::shared_ptr<Arrival>> find_arrival(kvsafe_pin pin) {
  return with_pin(pin, [](const PinEntry& entry) {
    return entry.check_receives().map([&] { return entry.arrival; });
  });
}

// Gives the host a handle to the object that `make` gives. Nothing can fail after `make`.
template <typename Handle, typename Make>
Status publish_made(Handle* out, Make make) {
  KVSAFE_TRY(require(out, "the pointer for the new handle"));
  KVSAFE_TRY(watch_process());
  auto& table = table_of(Handle{});
  auto entry = table.make_entry();
  KVSAFE_ASSIGN(entry.mapped(), make());
  out->id = table.insert(std::move(entry));
  return {};
}

// The same, for a `make` that gives the object itself, and whose work must not be undone.
template <typename Handle, typename Make>
Status publish_value(Handle* out, Make make) {
  const auto home = std::make_shared<std::optional<ObjectOf<Handle>>>();
  return publish_made(out, [&]() -> Result<Shared<Handle>> {
    KVSAFE_ASSIGN(auto value, make());
    return Shared<Handle>(home, &home->emplace(std::move(value)));
  });
}

// Gives the host a handle to `object`, unless `start`, the call's last fallible step, fails.
template <typename Handle, typename Start>
Status publish(Handle* out, Shared<Handle> object, Start start) {
  return publish_made(out, [&]() -> Result<Shared<Handle>> {
    KVSAFE_TRY(start());
    return std::move(object);
  });
}

template <typename Handle>
Status publish(Handle* out, Shared<Handle> object) {
  return publish(out, std::move(object), [] { return Status(); });
}

// The body of a release function whose object needs no more than to be dropped.
template <typename Handle>
kvsafe_code release(Handle handle, kvsafe_error* error) {
  return enter(error, [&] { return take(handle).map([](const auto&) {}); });
}

// The same, for an object whose pins end on a stream.
template <typename Handle>
kvsafe_code release_on_stream(Handle handle, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto object, find(handle));
    KVSAFE_TRY(object->check_is_live());
    return take(handle).map([](const auto& taken) { taken->let_go(); });
  });
}

// The bodies of an operation's cancel and release functions.
template <typename Handle>
kvsafe_code cancel(Handle handle, kvsafe_error* error) {
  return enter(error, [&] { return find(handle).map([](const auto& entry) { entry->cancel(); }); });
}

template <typename Handle>
kvsafe_code cancel_and_release(Handle handle, kvsafe_error* error) {
  return enter(error, [&] { return take(handle).map([](const auto& entry) { entry->cancel(); }); });
}

// The body of a node's or an endpoint's stats function.
template <typename Handle>
kvsafe_code get_stats(Handle handle, kvsafe_stats* stats, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto object, find(handle));
    KVSAFE_ASSIGN(const kvsafe_stats now, object->stats());
    return write_struct(now, stats);
  });
}

// The body of a node's or an endpoint's release function.
template <typename Handle>
kvsafe_code stop_and_release(Handle handle, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto object, find(handle));
    if (object->in_own_thread()) {
      return fail(Code::kInvalidState, "a {} cannot be released from one of its own callbacks",
                  kind_of(handle).name);
    }
    KVSAFE_TRY(take(handle));
    object->stop();
    return {};
  });
}

}  // namespace kvsafe::abi
