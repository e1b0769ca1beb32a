#include "carrier/verbs_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cerrno>

#include "carrier/verbs_wire.h"

namespace kvsafe::verbs {
namespace {

constexpr uint64_t kLeastUsefulLockBytes = uint64_t{256} << 20;
constexpr uint64_t kRegionStepBytes = 4096;
constexpr const char* kRaiseTheLimit =
    "raise it with `ulimit -l unlimited`, LimitMEMLOCK=infinity in a systemd unit, or "
    "`--ulimit memlock=-1` for a container";

rlim_t memlock_limit() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  return limit.rlim_cur;
}

// Asks the kernel, since a privilege may lift the limit. No page is touched.
bool can_lock(uint64_t size_bytes) {
  void* const memory =
      mmap(nullptr, size_bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return false;
  const bool is_locked = mlock2(memory, size_bytes, MLOCK_ONFAULT) == 0;
  munmap(memory, size_bytes);
  return is_locked;
}

bool deregister_all(std::vector<std::unique_ptr<Registration>>& registrations) noexcept {
  bool is_done = true;
  for (const auto& registration : registrations) is_done &= registration->deregister();
  registrations.clear();
  return is_done;
}

}  // namespace

Finding inspect_memlock() {
  const rlim_t limit = memlock_limit();
  if (limit == RLIM_INFINITY) return {"memlock", Code::kOk, "locked memory is unlimited"};
  const std::string stated = fmt::format("the limit on locked memory is {} bytes", limit);
  if (limit >= kLeastUsefulLockBytes) {
    return {"memlock", Code::kOk, stated + "; RDMA locks the whole pool, once for each device"};
  }
  if (can_lock(kLeastUsefulLockBytes)) {
    return {"memlock", Code::kOk, stated + ", but this process is privileged to exceed it"};
  }
  return {"memlock", Code::kUnsupported,
          fmt::format("{}, and RDMA locks the whole pool, once for each device; {}", stated,
                      kRaiseTheLimit)};
}

Error locking_error(std::string_view what, const Port& port, int error_number) {
  const std::string failure = fmt::format("the RDMA device {} cannot {}: {}", port.device_name,
                                          what, errno_text(error_number));
  const rlim_t limit = memlock_limit();
  if ((error_number == ENOMEM || error_number == EPERM) && limit != RLIM_INFINITY) {
    return make_error(Code::kOutOfMemory, "{}. The limit on locked memory is {} bytes; {}", failure,
                      limit, kRaiseTheLimit);
  }
  return {error_number == ENOMEM ? Code::kOutOfMemory : Code::kIo, failure};
}

uint32_t Registry::Bounce::local_key(size_t device) const {
  return buffer_.front().registrations[device]->local_key();
}

std::vector<uint32_t> Registry::Bounce::remote_keys() const {
  std::vector<uint32_t> keys;
  keys.reserve(registry_.device_count());
  for (const auto& it : buffer_.front().registrations) keys.push_back(it->remote_key());
  return keys;
}

bool Registry::Bounce::deregister() noexcept {
  if (!deregister_all(buffer_.front().registrations)) return false;
  buffer_.clear();
  return true;
}

Registry::Registry(const std::vector<Port>& ports, bool peers_may_read)
    : peers_may_read_(peers_may_read) {
  for (const Port& port : ports) {
    if (index_of(port) == devices_.size()) devices_.push_back({port});
  }
}

size_t Registry::index_of(const Port& port) const {
  const auto device_of = [](const Adapter& adapter) { return adapter.port.device; };
  return std::ranges::find(devices_, port.device, device_of) - devices_.begin();
}

Status Registry::register_pool(const Pool& pool) {
  const auto extents = pool.layout().extents();
  const uint64_t size_bytes = total_size(extents);

  std::vector<Adapter> registered;
  for (const Adapter& bare : devices_) {
    Adapter& adapter = registered.emplace_back(Adapter{bare.port});
    for (const auto extent : extents) {
      if (const auto done = register_extent(adapter, extent, pool.memory()); !done) {
        return fail(locking_error(
            fmt::format("register the pool, which locks {} bytes ({} for each device)",
                        size_bytes * devices_.size(), size_bytes),
            adapter.port, done.error()));
      }
    }
  }
  devices_ = std::move(registered);
  return {};
}

bool Registry::deregister_pool() noexcept {
  bool is_done = true;
  for (Adapter& adapter : devices_) is_done &= deregister_all(adapter.registrations);
  return is_done;
}

Outcome<> Registry::register_extent(Adapter& adapter, std::span<std::byte> extent,
                                    Memory& memory) const {
  Device& device = *adapter.port.device;
  const uint64_t step_bytes =
      std::max(round_down(device.limits().max_region_bytes, kRegionStepBytes), kRegionStepBytes);
  while (!extent.empty()) {
    const auto range = extent.first(std::min<uint64_t>(extent.size(), step_bytes));
    extent = extent.subspan(range.size());
    const UniqueFd dma_buf = memory.is_host() ? UniqueFd() : memory.export_dma_buf(range);
    auto made = device.register_memory(range, dma_buf.get(), peers_may_read_);
    // A peer-memory driver takes a device's addresses as if they were the host's.
    if (!made && dma_buf) made = device.register_memory(range, -1, peers_may_read_);
    if (!made) return tl::unexpected(made.error());
    adapter.local_keys.push_back({Stretch::of(range), (*made)->local_key()});
    adapter.remote_keys.push_back({Stretch::of(range), (*made)->remote_key()});
    adapter.registrations.push_back(std::move(*made));
  }
  return {};
}

Result<Registry::Bounce> Registry::borrow(uint64_t size_bytes) {
  if (size_bytes > kMaxReadBytes) {
    return fail(Code::kUnsupported, "a staged read of {} bytes exceeds the limit of {}", size_bytes,
                kMaxReadBytes);
  }
  const uint64_t capacity_bytes = std::bit_ceil(std::max(size_bytes, kRegionStepBytes));
  Bounce bounce(*this, size_bytes);
  {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(idle_, capacity_bytes, &Buffer::capacity_bytes);
    if (found != idle_.end()) {
      idle_bytes_ -= capacity_bytes;
      bounce.buffer_.splice(bounce.buffer_.end(), idle_, found);
      return bounce;
    }
  }
  Buffer buffer{capacity_bytes};
  KVSAFE_ASSIGN(buffer.memory, Mapping::allocate(capacity_bytes, "an RDMA bounce buffer"));
  // A child has no use for it, and an old kernel would give it the pinned pages.
  madvise(buffer.memory.data(), capacity_bytes, MADV_DONTFORK);
  for (const Adapter& adapter : devices_) {
    auto made = adapter.port.device->register_memory({buffer.memory.data(), capacity_bytes}, -1,
                                                     peers_may_read_);
    if (!made) {
      return fail(locking_error(fmt::format("register a buffer of {} bytes", capacity_bytes),
                                adapter.port, made.error()));
    }
    buffer.registrations.push_back(std::move(*made));
  }
  bounce.buffer_.push_back(std::move(buffer));
  return bounce;
}

void Registry::take_back(std::list<Buffer>& buffer) noexcept {
  if (buffer.empty()) return;
  const std::lock_guard lock(mutex_);
  idle_bytes_ += buffer.front().capacity_bytes;
  idle_.splice(idle_.begin(), buffer);
  // The caller frees the oldest, with no lock held.
  while (idle_bytes_ > kMaxIdleBytes) {
    idle_bytes_ -= idle_.back().capacity_bytes;
    buffer.splice(buffer.end(), idle_, std::prev(idle_.end()));
  }
}

}  // namespace kvsafe::verbs
