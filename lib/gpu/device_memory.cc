#include "gpu/device_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <bit>

namespace kvsafe::gpu {

DeviceMemory::DeviceMemory(std::shared_ptr<Gpu> gpu)
    : gpu_(std::move(gpu)),
      on_device_(std::make_shared<Scratch>(gpu_, Place::kDevice)),
      pinned_(std::make_shared<Scratch>(gpu_, Place::kPinned)) {}

Result<std::unique_ptr<DeviceMemory>> DeviceMemory::create(std::shared_ptr<Gpu> gpu) {
  std::unique_ptr<DeviceMemory> memory(new DeviceMemory(gpu));
  KVSAFE_ASSIGN(memory->stream_, gpu->create_stream());
  KVSAFE_ASSIGN(memory->watcher_, Watcher::create(std::move(gpu)));
  memory->jobs_ = std::make_unique<SlotJobs>(*memory->gpu_, *memory->watcher_, *memory->on_device_,
                                             *memory->pinned_);
  return memory;
}

Result<std::unique_ptr<Memory>> make_memory(std::optional<int> ordinal) {
  if (!ordinal) return make_host_memory();
  return Gpu::open(*ordinal).and_then(DeviceMemory::create);
}

// One access that the device cannot make would end every kernel of the host's.
Status DeviceMemory::attach(Layout& layout) {
  if (layout.adopts_memory()) {
    for (size_t index = 0; index < layout.planes().size(); ++index) {
      const std::span<const std::byte> span = layout.span_of(index);
      if (span.empty() ||
          (gpu_->device().can_reach(&span.front()) && gpu_->device().can_reach(&span.back()))) {
        continue;
      }
      return fail(Code::kInvalidArgument, "cuda:{} cannot reach the {} bytes of plane {}",
                  gpu_->ordinal(), span.size(), index);
    }
  } else {
    KVSAFE_ASSIGN(pages_,
                  gpu_->allocate_zeroed(layout.bytes_to_allocate(),
                                        fmt::format("a pool of {} tokens", layout.token_capacity()),
                                        own_stream()));
    layout.place_at(pages_.get());
  }
  KVSAFE_TRY(on_device_->stock());
  KVSAFE_TRY(pinned_->stock());
  KVSAFE_ASSIGN(tags_, TagMirror::create(*gpu_, layout, own_stream()));
  return jobs_->describe_planes(layout, own_stream());
}

Result<Pin> DeviceMemory::prepare_for_copies(std::span<std::byte> host_memory) {
  const auto mapped = gpu_->device().pin(host_memory);
  if (!mapped) {
    return fail(Code::kOutOfMemory, "cuda:{} cannot pin {} bytes of host memory: {}",
                gpu_->ordinal(), host_memory.size(), mapped.error().name);
  }
  Pin pin(host_memory.data(), [gpu = gpu_](std::byte* memory) { gpu->device().unpin(memory); });
  jobs_->note_pinned(host_memory, *mapped);
  return pin;
}

UniqueFd DeviceMemory::export_dma_buf(std::span<std::byte> range) {
  const auto page_bytes = static_cast<uint64_t>(sysconf(_SC_PAGESIZE));
  const uint64_t skew = std::bit_cast<uintptr_t>(range.data()) % page_bytes;
  UniqueFd file(
      gpu_->device()
          .export_dma_buf({range.data() - skew, round_up(skew + range.size(), page_bytes)})
          .value_or(-1));
  if (file) fcntl(file.get(), F_SETFD, FD_CLOEXEC);
  return file;
}

Status DeviceMemory::publish_tags(Pool& pool) {
  return tags_->update(pool, *gpu_, *pinned_, *watcher_, own_stream());
}

Result<DeviceMemory::ZeroPage> DeviceMemory::zero_page(Pool& pool) {
  const Layout& layout = pool.layout();
  const std::lock_guard lock(zero_page_mutex_);
  ZeroPage found;
  if (pool.host_picks_pages()) {
    if (pool.reserved_pages() == 0) {
      return fail(Code::kPoolTooSmall, "a batch needs a page of zeros; set reserved_pages");
    }
    found.pin = pool.shared_from_this();
    found.pages.assign(layout.groups().size(), static_cast<uint32_t>(pool.reserved_pages() - 1));
  } else {
    if (layout.token_capacity(1) < pool.limits().max_positions()) {
      return fail(
          Code::kPoolTooSmall,
          "a batch needs a page of zeros beside the context's {} pages, but the pool has {}",
          layout.groups()[0].pages_for(pool.limits().max_positions()), layout.page_count());
    }
    std::shared_ptr<const Lease> lease = zero_page_.lock();
    if (!lease) {
      KVSAFE_ASSIGN(Lease claimed, pool.admit({.tokens = {0}}));
      zero_page_ = lease = std::make_shared<Lease>(std::move(claimed));
    }
    for (size_t group = 0; group < layout.groups().size(); ++group) {
      lease->append_pages(group, {0, 1}, found.pages);
    }
    found.pin = std::move(lease);
  }
  for (size_t number = 0; number < layout.groups().size(); ++number) {
    const Group& group = layout.groups()[number];
    if (group.planes.empty()) continue;
    Slots slots{found.pin, &layout, group.region({0, group.page_tokens}),
                PageList(layout.groups().size(), 1)};
    slots.pages[number][0] = PageIndex{found.pages[number]};
    fill(std::move(slots), std::byte{0}, nullptr);
  }
  return found;
}

Result<Stream> DeviceMemory::accept_any_stream(void* given) const {
  // Another thread may end the pin, and would then wait for the wrong stream.
  if (given == gpu_->device().per_thread_stream()) {
    return fail(Code::kInvalidArgument,
                "cudaStreamPerThread differs between threads; make a stream");
  }
  KVSAFE_TRY(health());
  const Stream stream = given ? given : gpu_->device().default_stream();
  if (gpu_->device().owns(stream).value_or(false)) return stream;
  return fail(Code::kInvalidArgument, "the stream is not of cuda:{}'s primary context",
              gpu_->ordinal());
}

Result<Stream> DeviceMemory::accept_stream(void* given) const {
  KVSAFE_TRY(check_is_live(given ? given : gpu_->device().default_stream()));
  return accept_any_stream(given);
}

// An event that is captured never happens.
Status DeviceMemory::check_is_live(Stream stream) const {
  const auto is_capturing = gpu_->device().is_capturing(stream);
  if (is_capturing ? !*is_capturing : is_capturing.error().kind != cuda::Fault::Kind::kCapturing) {
    return {};
  }
  return fail(Code::kInvalidState,
              "the stream is being captured; only kvsafe_batch_check() can be part of a graph");
}

Pin DeviceMemory::extend(const Pin& pin, Stream stream) {
  struct Extension {
    ~Extension() { watcher.post(std::move(note), stream); }

    Watcher& watcher;  // The pin in the note keeps it alive.
    Stream stream;
    Watcher::Note note;
  };
  return Pin(new Extension{*watcher_, or_own(stream),
                           Watcher::prepare([pin](const Status& /*result*/) {})});
}

void DeviceMemory::note_write(const Pin& lease, Stream stream) {
  watcher_->post(Watcher::prepare([lease](const Status& /*result*/) {}, lease.get()),
                 or_own(stream));
}

void DeviceMemory::follow_writes(const Pin& lease, Stream stream) {
  const void* const written = lease.get();
  watcher_->follow_writes({&written, 1}, or_own(stream));
}

void DeviceMemory::after_own_work(const Pin& pin, Completion<> done) {
  watcher_->post(Watcher::prepare([held = pin, done = std::move(done)](Status result) mutable {
                   held.reset();
                   done(std::move(result));
                 }),
                 own_stream());
}

Status DeviceMemory::prepare_step(Pool& pool) {
  KVSAFE_TRY(publish_tags(pool));
  return gpu_->await(own_stream());
}

void DeviceMemory::fill(Slots slots, std::byte value, Stream stream) {
  jobs_->fill(std::move(slots), value, or_own(stream));
}

void DeviceMemory::digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done) {
  jobs_->digest(std::move(slots), or_own(stream), std::move(done));
}

void DeviceMemory::gather(Slots slots, Buffer into, Stream stream, Completion<> done) {
  jobs_->copy(std::move(slots), std::move(into), SlotJobs::Direction::kGather, or_own(stream),
              std::move(done));
}

void DeviceMemory::scatter(Slots slots, Buffer from, Stream stream, Completion<> done) {
  jobs_->copy(std::move(slots), std::move(from), SlotJobs::Direction::kScatter, or_own(stream),
              std::move(done));
}

}  // namespace kvsafe::gpu
