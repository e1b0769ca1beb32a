#include "gpu/slot_jobs.h"

#include <bit>
#include <cstring>

#include "base/hash.h"
#include "base/invariant.h"

namespace kvsafe::gpu {

// Slots as a kernel takes them, and all that must live until it has run.
struct SlotJobs::Upload {
  // Call it before the kernel is launched.
  Status send(Gpu& gpu, Stream stream) const noexcept {
    if (!slots.pages) return {};
    return gpu.copy(pages.bytes.data(), staged.bytes.data(), pages.bytes.size(), stream);
  }

  // A kernel takes one shard at a time. `launch` gets its slots, and how many came before it.
  template <typename Launch>
  Status for_each_shard(Launch launch) const noexcept {
    cuda::Slots one = slots;
    for (uint64_t shard = 0; shard < shard_count; ++shard, one.planes += planes_per_shard) {
      KVSAFE_TRY(launch(one, shard));
    }
    return {};
  }

  cuda::Slots slots;  // Of the first shard.
  uint64_t shard_count;
  uint64_t planes_per_shard;
  Pin pin;
  Buffer staged;
  Buffer pages;
};

Status SlotJobs::describe_planes(const Layout& layout, Stream stream) {
  Bytes constants(xxh3_secret(), xxh3_secret() + kXxh3SecretBytes);
  uint64_t shard_count = 0;
  for (const Group& group : layout.groups()) {
    shard_count = std::max(shard_count, group.shards.size());
  }
  for (uint64_t shard = 0; shard < shard_count; ++shard) {
    uint64_t plain_bytes = 0;
    uint64_t opaque_bytes = 0;
    for (const Plane& plane : layout.planes()) {
      const bool is_held = plane.is_held && shard < layout.groups()[plane.group].shards.size();
      const cuda::Plane seen{.base = is_held ? plane.base + shard * plane.shard_stride() : nullptr,
                             .page_stride = plane.page_stride,
                             .token_stride = plane.token_stride,
                             .head_stride = plane.head_stride,
                             .plain_before = plain_bytes,
                             .opaque_before = opaque_bytes,
                             .head_count = static_cast<uint32_t>(plane.head_count),
                             .head_bytes = static_cast<uint32_t>(plane.head_bytes()),
                             .group = plane.group,
                             .is_opaque = plane.opaque};
      (plane.opaque ? opaque_bytes : plain_bytes) += plane.token_bytes();
      const ByteView bytes = object_bytes(seen);
      constants.insert(constants.end(), bytes.begin(), bytes.end());
    }
  }
  KVSAFE_ASSIGN(constants_, gpu_.allocate(Place::kDevice, constants.size(), "the pool's layout"));
  std::ignore = gpu_.copy(constants_.get(), constants.data(), constants.size(), stream);
  return gpu_.await(stream);
}

// To a kernel, a state is a page of one position.
SlotJobs::Upload SlotJobs::describe_slots(const Layout& layout, const Region& region) const {
  const auto [planes, positions, shards] = region;
  const Group& group = layout.group_of(region);
  uint64_t token_bytes = 0;
  for (const Plane& plane : std::span(layout.planes()).subspan(planes.begin, planes.size())) {
    token_bytes = std::max(token_bytes, plane.token_bytes());
  }
  const uint64_t block_slots = group.block_slot_count();
  const auto narrow = [](uint64_t value) { return static_cast<uint32_t>(value); };
  const cuda::Slots first{
      .planes = reinterpret_cast<const cuda::Plane*>(constants_.get() + kXxh3SecretBytes) +
                (shards.begin - group.shards.begin) * layout.planes().size() + planes.begin,
      .plane_count = narrow(planes.size()),
      .blocks_per_plane = narrow(layout.blocks_in(region)),
      .pieces_per_block = narrow(divide_up(token_bytes * block_slots, cuda::Slots::kPieceBytes)),
      .first_slot = narrow(positions.begin % group.page_tokens),
      .token_count = narrow(group.is_state ? 1 : positions.size()),
      .page_tokens = narrow(group.slot_count()),
      .block_tokens = narrow(block_slots)};
  return {first, shards.size(), layout.planes().size()};
}

Result<SlotJobs::Upload> SlotJobs::prepare(Slots slots) const {
  const Layout& layout = *slots.layout;
  Upload upload = describe_slots(layout, slots.region);
  upload.pin = std::move(slots.pin);
  if (slots.block_count() * upload.slots.pieces_per_block > INT32_MAX) {
    return fail(Code::kInvalidArgument, "{} are too many for one launch; take them in parts",
                describe(slots.region));
  }
  upload.slots.page_count = static_cast<uint32_t>(slots.pages[0].size());
  const std::span pages(slots.pages[0].data(), layout.groups().size() * slots.pages[0].size());
  void* list = upload.slots.few_pages.data();
  if (pages.size() > cuda::Slots::kFewPages) {
    KVSAFE_ASSIGN(upload.staged, pinned_.take(pages.size_bytes()));
    KVSAFE_ASSIGN(upload.pages, on_device_.take(pages.size_bytes()));
    upload.slots.pages = reinterpret_cast<const uint32_t*>(upload.pages.bytes.data());
    list = upload.staged.bytes.data();
  }
  std::memcpy(list, pages.data(), pages.size_bytes());
  return upload;
}

void SlotJobs::fill(Slots slots, std::byte value, Stream stream) {
  watcher_.run(
      stream, [pin = slots.pin](const Status& /*result*/) {},
      [&] { return enqueue_fill(slots, value, stream); });
}

// A few pages at a time, which fit in the arguments: a fill must not fail for want of a buffer.
Status SlotJobs::enqueue_fill(const Slots& slots, std::byte value, Stream stream) noexcept {
  const Layout& layout = *slots.layout;
  const uint64_t page_tokens = layout.group_of(slots.region).page_tokens;
  const uint64_t first_position = round_down(slots.region.positions.begin, page_tokens);
  for (size_t group = 0; group < layout.groups().size(); ++group) {
    const std::span pages = slots.pages[group];
    for (size_t first = 0; first < pages.size(); first += cuda::Slots::kFewPages) {
      const size_t count = std::min<size_t>(cuda::Slots::kFewPages, pages.size() - first);
      const uint64_t begin = first_position + first * page_tokens;
      const Region part = slots.region.intersect(
          layout.groups()[group].region({begin, begin + count * page_tokens}));
      if (part.empty()) break;
      Upload upload = describe_slots(layout, part);
      std::memcpy(upload.slots.few_pages.data(), &pages[first], count * sizeof(PageIndex));
      KVSAFE_TRY(upload.for_each_shard([&](const cuda::Slots& shard, uint64_t /*index*/) {
        return gpu_.launch(cuda::Fill{shard, std::to_integer<uint8_t>(value)}, stream);
      }));
    }
  }
  return {};
}

void SlotJobs::digest(Slots slots, Stream stream, Completion<std::vector<uint64_t>> done) {
  struct Work {
    Upload upload;
    Buffer on_device;
    Buffer on_host;
  };
  const uint64_t size_bytes = slots.block_count() * sizeof(uint64_t);
  auto work = [&]() -> Result<Work> {
    KVSAFE_ASSIGN(Upload upload, prepare(std::move(slots)));
    KVSAFE_ASSIGN(Buffer on_device, on_device_.take(size_bytes));
    KVSAFE_ASSIGN(Buffer on_host, pinned_.take(size_bytes));
    return Work{std::move(upload), std::move(on_device), std::move(on_host)};
  }();
  if (!work) return done(fail(std::move(work).error()));

  std::vector<uint64_t> digests(size_bytes / sizeof(uint64_t));
  Pin pin = std::move(work->upload.pin);
  watcher_.run(
      stream,
      [held = *work, pin = std::move(pin), digests = std::move(digests),
       done = std::move(done)](const Status& result) mutable {
        pin.reset();
        if (!result) return done(fail(result.error()));
        std::memcpy(digests.data(), held.on_host.bytes.data(), held.on_host.bytes.size());
        done(std::move(digests));
      },
      [&]() -> Status {
        std::byte* const results = work->on_device.bytes.data();
        KVSAFE_TRY(work->upload.send(gpu_, stream));
        KVSAFE_TRY(work->upload.for_each_shard([&](const cuda::Slots& shard, uint64_t index) {
          return gpu_.launch(
              cuda::Digest{shard, reinterpret_cast<const uint8_t*>(constants_.get()),
                           reinterpret_cast<uint64_t*>(results) + index * shard.block_count()},
              stream);
        }));
        return gpu_.copy(work->on_host.bytes.data(), results, size_bytes, stream);
      });
}

// A buffer that the device cannot reach goes through one that it can.
void SlotJobs::copy(Slots slots, Buffer buffer, Direction direction, Stream stream,
                    Completion<> done) {
  const bool is_gather = direction == Direction::kGather;
  const std::span<std::byte> bytes = buffer.bytes;
  invariant(bytes.size() == slots.layout->bytes_in(slots.region), "bytes fill their slots");
  std::byte* const in_place = address_on_device(buffer);
  Result<Upload> upload = prepare(std::move(slots));
  Result<Buffer> bounce = in_place ? Buffer{} : pinned_.take(bytes.size());
  if (!upload || !bounce) {
    Error why = upload ? bounce.error() : upload.error();
    upload = {};
    buffer = {};
    return done(fail(std::move(why)));
  }
  if (!in_place && !is_gather) std::ranges::copy(bytes, bounce->bytes.begin());
  std::byte* const place = in_place ? in_place : bounce->bytes.data();
  Pin pin = std::move(upload->pin);
  watcher_.run(
      stream,
      [held = *upload, pin = std::move(pin), buffer = std::move(buffer), bounce = *bounce,
       is_gather, done = std::move(done)](Status result) mutable {
        if (result && is_gather) std::ranges::copy(bounce.bytes, buffer.bytes.begin());
        pin.reset();
        buffer = {};
        done(std::move(result));
      },
      [&]() -> Status {
        KVSAFE_TRY(upload->send(gpu_, stream));
        return upload->for_each_shard([&](const cuda::Slots& shard, uint64_t index) {
          const uint64_t offset = index * (bytes.size() / upload->shard_count);
          return gpu_.launch(cuda::Copy{shard, place + offset, is_gather}, stream);
        });
      });
}

std::byte* SlotJobs::address_on_device(const Buffer& buffer) const {
  if (buffer.is_for_device) return buffer.bytes.data();
  const uintptr_t offset =
      std::bit_cast<uintptr_t>(buffer.bytes.data()) - std::bit_cast<uintptr_t>(host_memory_.data());
  return offset < host_memory_.size() ? host_memory_on_device_ + offset : nullptr;
}

}  // namespace kvsafe::gpu
