// Moves keys and values between pages and fp32. Included once for each target.

#if defined(KVSAFE_KERNELS_KV_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSAFE_KERNELS_KV_TILE_INL_H
#undef KVSAFE_KERNELS_KV_TILE_INL_H
#else
#define KVSAFE_KERNELS_KV_TILE_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsafe::cpu::HWY_NAMESPACE {

// Tiles start at multiples of this, whatever the page size and wherever a step starts. Changing it
// changes the arithmetic.
inline constexpr size_t kTilePositions = 64;

// Where one head's slots are, for those of a tile's positions that are below `end`.
struct TileSlots {
  TileSlots(const PagedKv& kv, size_t head, uint64_t first, uint64_t end)
      : count(first < end ? std::min<uint64_t>(kTilePositions, end - first) : 0) {
    for (size_t i = 0; i < count;) {
      const size_t page_end = std::min(count, i + kv.page_tokens - (first + i) % kv.page_tokens);
      for (uint64_t offset = kv.offset_of(head, first + i); i < page_end; offset += kv.head_size) {
        offsets[i++] = offset;
      }
    }
  }

  size_t count;
  uint64_t offsets[kTilePositions];
};

// Pages are scattered, so the processor cannot guess the next one.
template <typename T>
HWY_INLINE void prefetch_slot(const T* plane, const TileSlots& slots, size_t slot, size_t size) {
  if (slot >= slots.count) return;
  for (size_t i = 0; i < size; i += kCacheLineBytes / sizeof(T)) {
    hwy::Prefetch(plane + slots.offsets[slot] + i);
  }
}

// Keys are transposed in squares of this many slots and elements.
using Square = hn::CappedTag<float, 8>;
inline constexpr size_t kSquareSize = hn::MaxLanes(Square());

template <typename D>
HWY_INLINE void transpose([[maybe_unused]] D d, [[maybe_unused]] hn::Vec<D> (&rows)[kSquareSize]) {
#if HWY_TARGET != HWY_SCALAR
  // Interleaving works within 128 bits, so this transposes each 4 by 4 quarter in place.
  HWY_UNROLL(2)
  for (size_t i = 0; i < kSquareSize; i += 4) {
    const auto even_low = hn::InterleaveLower(d, rows[i], rows[i + 2]);
    const auto even_high = hn::InterleaveUpper(d, rows[i], rows[i + 2]);
    const auto odd_low = hn::InterleaveLower(d, rows[i + 1], rows[i + 3]);
    const auto odd_high = hn::InterleaveUpper(d, rows[i + 1], rows[i + 3]);
    rows[i] = hn::InterleaveLower(d, even_low, odd_low);
    rows[i + 1] = hn::InterleaveUpper(d, even_low, odd_low);
    rows[i + 2] = hn::InterleaveLower(d, even_high, odd_high);
    rows[i + 3] = hn::InterleaveUpper(d, even_high, odd_high);
  }
  HWY_UNROLL(4)
  for (size_t i = 4; i < kSquareSize; ++i) {
    const auto top = rows[i - 4];
    rows[i - 4] = hn::ConcatLowerLower(d, rows[i], top);
    rows[i] = hn::ConcatUpperUpper(d, rows[i], top);
  }
#endif
}

template <typename T>
HWY_INLINE void widen_square(const T* const* keys, size_t element, size_t available, Rows out) {
  hn::Vec<Square> square[kSquareSize];
  HWY_UNROLL(8)
  for (size_t i = 0; i < kSquareSize; ++i) square[i] = load(keys[i] + element, available, Square());
  transpose(Square(), square);
  HWY_UNROLL(8)
  for (size_t i = 0; i < kSquareSize; ++i) hn::StoreU(square[i], Square(), out[i]);
}

// Writes tile[element][slot], rounding both up to whole squares. The last key stands in for the
// missing ones, whose slots must not be read.
template <typename T>
void widen_keys(const T* plane, const TileSlots& slots, const TileSlots& next, size_t head_size,
                float* out) {
  const Rows tile = {out, kTilePositions};
  for (size_t slot = 0; slot < slots.count; slot += kSquareSize) {
    const T* keys[kSquareSize];
    for (size_t i = 0; i < kSquareSize; ++i) {
      keys[i] = plane + slots.offsets[std::min(slot + i, slots.count - 1)];
      prefetch_slot(plane, next, slot + i, head_size);
    }
    size_t element = 0;
    for (; element + kSquareSize <= head_size; element += kSquareSize) {
      widen_square(keys, element, kSquareSize, tile.from(element, slot));
    }
    if (element < head_size)
      widen_square(keys, element, head_size - element, tile.from(element, slot));
  }
}

// Writes tile[slot][element], with zeros up to the tile's stride.
template <typename T>
HWY_NOINLINE void widen_values(const T* plane, const TileSlots& slots, const TileSlots& next,
                               size_t head_size, Rows tile) {
  const size_t whole = head_size / kLanes * kLanes;
  for (size_t slot = 0; slot < slots.count; ++slot) {
    prefetch_slot(plane, next, slot, head_size);
    const T* value = plane + slots.offsets[slot];
    size_t i = 0;
    HWY_UNROLL(4)
    for (; i < whole; i += kLanes) store(load(value + i), tile[slot] + i);
    for (; i < tile.stride; i += kLanes) {
      store(i < head_size ? load(value + i, head_size - i) : splat(0), tile[slot] + i);
    }
  }
}

template <typename T>
void store_heads(const PagedKv& kv, uint64_t position, const float* heads, T* plane) {
  for (size_t head = 0; head < kv.head_count; ++head) {
    T* slot = plane + kv.offset_of(head, position);
    for (size_t i = 0; i < kv.head_size; i += kLanes) {
      const size_t left = kv.head_size - i;
      store(load(heads + head * kv.head_size + i, left), slot + i, left);
    }
  }
}

inline void store_kv(const PagedKv& kv, uint64_t position, const float* keys, const float* values) {
  with_type(kv.element, [&]<typename T>(T) {
    store_heads(kv, position, keys, reinterpret_cast<T*>(kv.keys));
    store_heads(kv, position, values, reinterpret_cast<T*>(kv.values));
  });
}

}  // namespace kvsafe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
