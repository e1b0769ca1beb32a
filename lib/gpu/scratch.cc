#include "gpu/scratch.h"

#include <bit>

#include "base/invariant.h"

namespace kvsafe::gpu {
namespace {

constexpr uint64_t kLeastBufferBytes = 1024;
// The driver packs smaller allocations together, and sharing one would then share its neighbours.
constexpr uint64_t kLeastSlabBytes = uint64_t{2} << 20;
constexpr uint64_t kStockBytes = uint64_t{8} << 20;

}  // namespace

Status Scratch::stock() {
  const std::lock_guard lock(mutex_);
  KVSAFE_ASSIGN(uncut_, add_slab(kStockBytes));
  return {};
}

Result<Buffer> Scratch::take(uint64_t size_bytes) {
  if (size_bytes > kMaxBytes) {
    return fail(Code::kInvalidArgument, "a buffer of {} bytes for a GPU exceeds the limit of {}",
                size_bytes, kMaxBytes);
  }
  const uint64_t buffer_bytes = std::bit_ceil(std::max(size_bytes, kLeastBufferBytes));
  Shelf& shelf = shelves_[std::countr_zero(buffer_bytes)];
  std::unique_lock lock(mutex_);
  if (shelf.free.empty()) KVSAFE_TRY(add_buffer(shelf, buffer_bytes));
  std::byte* const bytes = shelf.free.back();
  shelf.free.pop_back();
  lock.unlock();
  Pin pin(bytes, [self = shared_from_this(), &shelf](std::byte* returned) {
    const std::lock_guard relock(self->mutex_);
    shelf.free.push_back(returned);
  });
  return Buffer{std::move(pin), {bytes, size_bytes}, true};
}

Scratch::Slab Scratch::slab_of(const std::byte* lent) const {
  const std::lock_guard lock(mutex_);
  const auto slab = std::ranges::find_if(slabs_, [&](const Slab& each) {
    return std::bit_cast<uintptr_t>(lent) - std::bit_cast<uintptr_t>(each.memory.get()) <
           each.size_bytes;
  });
  invariant(slab != slabs_.end(), "a buffer is of the scratch that lent it");
  return *slab;
}

Status Scratch::add_buffer(Shelf& shelf, uint64_t buffer_bytes) {
  make_room_for(shelf.count + 1, shelf.free);  // So that returning cannot fail.
  std::span<std::byte> own;
  std::span<std::byte>& from = buffer_bytes < kLeastSlabBytes ? uncut_ : own;
  if (from.size() < buffer_bytes) {
    KVSAFE_ASSIGN(from, add_slab(std::max(buffer_bytes, kLeastSlabBytes)));
  }
  shelf.free.push_back(from.data());
  ++shelf.count;
  from = from.subspan(buffer_bytes);
  return {};
}

Result<std::span<std::byte>> Scratch::add_slab(uint64_t size_bytes) {
  if (total_bytes_ + size_bytes > kMaxBytes) {
    return fail(Code::kOverloaded, "work in flight on cuda:{} has reached its limit of {} bytes",
                gpu_->ordinal(), kMaxBytes);
  }
  make_room_for_one(slabs_);
  KVSAFE_ASSIGN(Allocation memory, gpu_->allocate(place_, size_bytes, "work in flight"));
  slabs_.push_back({std::move(memory), size_bytes});
  total_bytes_ += size_bytes;
  return std::span(slabs_.back().memory.get(), size_bytes);
}

}  // namespace kvsafe::gpu
