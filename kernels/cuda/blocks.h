#pragma once

// Finding, copying and filling the blocks of scattered pages.

#include "kernels/cuda/warp.h"

namespace kvsafe::cuda {

// One block's bytes, numbered by head, position and element.
class Block {
 public:
  KVSAFE_DEVICE Block(const Slots& slots, uint32_t index)
      : plane_(slots.planes[index / slots.blocks_per_plane]),
        skipped_(index % slots.blocks_per_plane * slots.block_tokens) {
    const uint32_t slot = slots.first_slot + skipped_;
    const uint64_t entry = uint64_t{plane_.group} * slots.page_count + slot / slots.page_tokens;
    const uint32_t page = slots.pages ? slots.pages[entry] : slots.few_pages[entry];
    start_ =
        plane_.base + page * plane_.page_stride + slot % slots.page_tokens * plane_.token_stride;
    const uint32_t tokens = plane_.is_opaque
                                ? slots.page_tokens
                                : lesser(slots.block_tokens, slots.token_count - skipped_);
    head_run_ = tokens * plane_.head_bytes;
  }

  KVSAFE_DEVICE uint32_t size_bytes() const { return head_run_ * plane_.head_count; }
  KVSAFE_DEVICE std::byte* start() const { return start_; }

  KVSAFE_DEVICE std::byte* at(uint32_t offset) const {
    const uint32_t in_head = offset % head_run_;
    return start_ + offset / head_run_ * plane_.head_stride +
           in_head / plane_.head_bytes * plane_.token_stride + in_head % plane_.head_bytes;
  }

  // As at(), without its two divisions, where a head's bytes are a power of two.
  KVSAFE_DEVICE bool has_binary_heads() const { return (head_run_ & (head_run_ - 1)) == 0; }
  KVSAFE_DEVICE std::byte* at_by_shifts(uint32_t offset) const {
    return start_ + (offset >> highest_bit(head_run_)) * plane_.head_stride +
           ((offset & (head_run_ - 1)) >> highest_bit(plane_.head_bytes)) * plane_.token_stride +
           (offset & (plane_.head_bytes - 1));
  }

  KVSAFE_DEVICE bool is_contiguous() const {
    return plane_.token_stride == plane_.head_bytes &&
           (plane_.head_count == 1 || plane_.head_stride == head_run_);
  }

  // Whether it is made of whole, aligned chunks.
  KVSAFE_DEVICE bool is_chunked() const {
    const uint64_t steps = is_contiguous()
                               ? size_bytes()
                               : plane_.head_stride | plane_.token_stride | plane_.head_bytes;
    return (reinterpret_cast<uintptr_t>(start_) | steps) % sizeof(Chunk) == 0;
  }

  // Where it starts when the blocks lie end to end.
  KVSAFE_DEVICE uint64_t place_among(const Slots& slots) const {
    const uint64_t whole_pages = uint64_t{slots.blocks_per_plane} * slots.block_tokens;
    return (plane_.plain_before - slots.planes->plain_before) * slots.token_count +
           (plane_.opaque_before - slots.planes->opaque_before) * whole_pages +
           uint64_t{skipped_} * plane_.head_count * plane_.head_bytes;
  }

 private:
  Plane plane_;
  uint32_t skipped_;   // Positions of the slots before it.
  uint32_t head_run_;  // The bytes of one head.
  std::byte* start_;
};

// The part of a block that this warp copies or fills.
struct Piece {
  KVSAFE_DEVICE explicit Piece(const Slots& slots)
      : block(slots, warp_index() / slots.pieces_per_block),
        begin(warp_index() % slots.pieces_per_block * Slots::kPieceBytes),
        end(lesser(begin + Slots::kPieceBytes, block.size_bytes())) {}

  Block block;
  uint32_t begin;
  uint32_t end;
};

// All of a round's loads come before its stores, so that they are in flight together.
template <typename From, typename To>
KVSAFE_DEVICE void copy_chunks(const Piece& piece, From from, To to) {
  constexpr uint32_t kRound = 8;
  constexpr uint32_t kStep = kLanes * sizeof(Chunk);
  for (uint32_t first = piece.begin + lane_index() * sizeof(Chunk); first < piece.end;
       first += kRound * kStep) {
    std::array<Chunk, kRound> chunks{};
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < kRound; ++i) {
      if (first + i * kStep < piece.end) chunks[i] = load_chunk(from(first + i * kStep));
    }
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < kRound; ++i) {
      if (first + i * kStep < piece.end) store_chunk(chunks[i], to(first + i * kStep));
    }
  }
}

template <bool kIsGather>
KVSAFE_DEVICE void copy(const Copy& job) {
  if (warp_index() >= job.slots.piece_count()) return;
  const Piece piece(job.slots);
  const Block& block = piece.block;
  std::byte* const place = job.buffer + block.place_among(job.slots);
  const auto in_buffer = [&](uint32_t offset) { return place + offset; };
  const auto move = [&](auto in_pool) {
    kIsGather ? copy_chunks(piece, in_pool, in_buffer) : copy_chunks(piece, in_buffer, in_pool);
  };
  if (!block.is_chunked() || reinterpret_cast<uintptr_t>(place) % sizeof(Chunk) != 0) {
    for (uint32_t offset = piece.begin + lane_index(); offset < piece.end; offset += kLanes) {
      kIsGather ? place[offset] = *block.at(offset) : *block.at(offset) = place[offset];
    }
  } else if (block.is_contiguous()) {
    move([&](uint32_t offset) { return block.start() + offset; });
  } else if (block.has_binary_heads()) {
    move([&](uint32_t offset) { return block.at_by_shifts(offset); });
  } else {
    move([&](uint32_t offset) { return block.at(offset); });
  }
}

KVSAFE_DEVICE void gather(const Copy& job) { copy<true>(job); }
KVSAFE_DEVICE void scatter(const Copy& job) { copy<false>(job); }

KVSAFE_DEVICE void fill(const Fill& job) {
  if (warp_index() >= job.slots.piece_count()) return;
  const Piece piece(job.slots);
  const uint32_t word = job.value * 0x01010101U;
  const uint32_t width = piece.block.is_chunked() ? sizeof(Chunk) : 1;
  for (uint32_t offset = piece.begin + lane_index() * width; offset < piece.end;
       offset += kLanes * width) {
    if (width == 1) {
      *piece.block.at(offset) = std::byte{job.value};
    } else {
      store_chunk({{word, word, word, word}}, piece.block.at(offset));
    }
  }
}

}  // namespace kvsafe::cuda
