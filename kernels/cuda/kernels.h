#pragma once

// What the host knows of the CUDA kernels: their names, their arguments and how to launch them.
// Every pointer here is one that the device can use.

#include <array>
#include <cstddef>
#include <cstdint>

// Each kernel's function, and the struct that it takes.
#define KVSAFE_CUDA_KERNELS(X)    \
  X(digest, Digest)               \
  X(gather, Copy)                 \
  X(scatter, Copy)                \
  X(fill, Fill)                   \
  X(store_tags, StoreTags)        \
  X(check_tables, CheckTables)    \
  X(embed, Embed)                 \
  X(normalise, Normalise)         \
  X(activate, Activate)           \
  X(prepare_heads, Heads)         \
  X(multiply_f32, Multiply)       \
  X(multiply_f16, Multiply)       \
  X(multiply_bf16, Multiply)      \
  X(multiply_f32_wide, Multiply)  \
  X(multiply_f16_wide, Multiply)  \
  X(multiply_bf16_wide, Multiply) \
  X(attend_f16_64, Attend)        \
  X(attend_f16_128, Attend)       \
  X(attend_bf16_64, Attend)       \
  X(attend_bf16_128, Attend)      \
  X(merge, Merge)                 \
  X(sample, Sample)

namespace kvsafe::cuda {

// Raise this with any change that can alter a bit of any result: peers compare it.
inline constexpr int kArithmeticVersion = 1;

inline constexpr uint32_t kLanes = 32;  // In a warp.
inline constexpr uint32_t kWarps = 4;   // In a block, of every kernel.
inline constexpr uint32_t kThreads = kWarps * kLanes;

#define KVSAFE_NAME(function, Arguments) function,
enum class Kernel : uint8_t { KVSAFE_CUDA_KERNELS(KVSAFE_NAME) };
#undef KVSAFE_NAME

#define KVSAFE_NAME(function, Arguments) "kvsafe_" #function,
inline constexpr std::array kKernelNames = {KVSAFE_CUDA_KERNELS(KVSAFE_NAME)};
#undef KVSAFE_NAME

struct Launch {
  Kernel kernel;
  uint64_t block_count;
  uint32_t shared_bytes = 0;
};

constexpr uint64_t parts_of(uint64_t whole, uint64_t part) { return (whole + part - 1) / part; }

// ---- Pages --------------------------------------------------------------------------------------

struct Plane {
  std::byte* base;
  uint64_t page_stride;
  uint64_t token_stride;
  uint64_t head_stride;
  // The bytes of one position in all earlier planes, for those that are not opaque and that are.
  uint64_t plain_before;
  uint64_t opaque_before;
  uint32_t head_count;
  uint32_t head_bytes;
  uint32_t group;
  uint32_t is_opaque;
};

// Some positions, from the start of a block, of some planes. They hold under 2^31 pieces.
struct Slots {
  static constexpr uint32_t kFewPages = 16;
  static constexpr uint32_t kPieceBytes = 8192;  // What one warp copies or fills.

  constexpr uint32_t block_count() const { return plane_count * blocks_per_plane; }
  constexpr uint64_t piece_count() const { return uint64_t{block_count()} * pieces_per_block; }

  const Plane* planes;  // From the first.
  uint32_t plane_count;
  uint32_t blocks_per_plane;
  uint32_t pieces_per_block;  // In the largest.
  uint32_t first_slot;        // In the first page.
  uint32_t token_count;
  uint32_t page_tokens;
  uint32_t block_tokens;
  uint32_t page_count;    // In each group.
  const uint32_t* pages;  // Group by group. If null, they are in `few_pages`.
  std::array<uint32_t, kFewPages> few_pages;
};

// XXH3-64 of each block, plane by plane.
struct Digest {
  Launch launch() const { return {Kernel::digest, parts_of(slots.block_count(), kWarps)}; }

  Slots slots;
  const uint8_t* secret;  // xxHash's own 192 bytes.
  uint64_t* digests;
};

// Between the blocks and a buffer that holds them end to end.
struct Copy {
  Launch launch() const {
    return {is_gather ? Kernel::gather : Kernel::scatter, parts_of(slots.piece_count(), kWarps)};
  }

  Slots slots;
  std::byte* buffer;
  bool is_gather;
};

struct Fill {
  Launch launch() const { return {Kernel::fill, parts_of(slots.piece_count(), kWarps)}; }

  Slots slots;
  uint8_t value;
};

// ---- Tags ---------------------------------------------------------------------------------------

struct alignas(16) Tag {
  uint64_t owner;
  uint32_t ordinal;
  uint32_t written;
};

struct TagChange {
  Tag tag;
  uint64_t index;
};

struct StoreTags {
  Launch launch() const { return {Kernel::store_tags, parts_of(count, kThreads)}; }

  Tag* tags;
  const TagChange* changes;  // No two have one index.
  uint64_t count;
};

// The entries of a table before `end`, and after the run before, should be pages of `owner`'s.
struct OwnerRun {
  uint64_t owner;
  uint64_t end;
};

// What a request expects of its table. It comes from the request, and never from a page.
struct Claim {
  uint32_t first_run;
  uint32_t run_count;
  uint32_t readable;    // Positions that earlier work has written.
  uint32_t page_count;  // Entries of the table that may be used.
  uint32_t first_page;  // For check_tables(): the entries before it are behind a window.
};

enum class Verdict : uint32_t { kUnchecked, kPassed, kFailed };

// One group's tags, and a claim and a verdict for each request of a batch.
struct Guard {
  const Tag* tags;
  uint32_t tag_count;
  uint32_t page_tokens;
  const Claim* claims;
  const OwnerRun* runs;
  Verdict* verdicts;  // One that is kFailed stays so.
};

// Checks a row of `tables` for each request, and points all of one that fails at `zero_page`.
struct CheckTables {
  Launch launch() const { return {Kernel::check_tables, max_rows}; }

  Guard guard;
  const uint32_t* row_count;  // Read when it runs, so that a graph can replay it.
  uint32_t max_rows;
  uint32_t zero_page;
  uint32_t* tables;
  uint64_t row_stride;
};

// ---- A forward pass -----------------------------------------------------------------------------

// Each result is a function of its own row alone, computed in one fixed order. How rows are divided
// among launches never changes a bit.

enum class Element : uint8_t { kF32, kF16, kBf16 };

// The rows of weights and of activations are padded with zeros to a multiple of this.
inline constexpr uint32_t kRowAlignment = 32;

constexpr uint64_t padded(uint64_t columns) {
  return parts_of(columns, kRowAlignment) * kRowAlignment;
}

// A vector is one row.
struct Matrix {
  const std::byte* data;  // Null if there is none.
  uint32_t rows;
  uint32_t columns;
  Element element;
};

struct Rows {
  constexpr float* operator[](uint64_t row) const { return data + row * padded(columns); }

  float* data;
  uint32_t columns;
};

// One token of a step.
struct Row {
  uint32_t token;
  uint32_t position;
  uint32_t sequence;
};

// One request's part of a step.
struct Sequence {
  uint32_t first_row;
  uint32_t first_position;
  uint32_t token_count;
  uint32_t first_entry;  // Of its table, among the step's.
};

struct Embed {
  Launch launch() const { return {Kernel::embed, row_count}; }

  const Row* rows;
  uint32_t row_count;
  Matrix tokens;
  Matrix positions;
  Rows out;
  const float* frequencies;
  Rows turns;  // Gets the cosine and the sine of each of RoPE's angles.
};

struct Norm {
  Matrix scale;  // Null for no norm at all.
  Matrix bias;
  float epsilon;
  bool subtracts_mean;
};

struct Normalise {
  Launch launch() const { return {Kernel::normalise, row_count, kWarps * sizeof(float)}; }

  Norm norm;
  Rows in;
  const uint32_t* sources;  // The row of `in` for each of `out`, or null for the same one.
  Rows out;
  uint32_t row_count;
  bool adds;  // To what `out` holds.
};

// x = activation(gate) * x, or without a gate, activation(x).
struct Activate {
  Launch launch() const {
    return {Kernel::activate, uint64_t{row_count} * parts_of(x.columns, kThreads)};
  }

  Rows x;
  Rows gate;
  uint32_t row_count;
  bool is_gelu;
};

// out = weights x + bias
struct Multiply {
  // The outputs and rows of one block. Both tiles sum in the same order.
  static constexpr uint32_t kNarrowOutputs = 16;
  static constexpr uint32_t kNarrowRows = 16;
  static constexpr uint32_t kWideOutputs = 64;
  static constexpr uint32_t kWideRows = 32;

  Launch launch() const {
    const bool is_wide = row_count > 2 * kNarrowRows;
    const uint32_t outputs = is_wide ? kWideOutputs : kNarrowOutputs;
    const uint32_t rows = is_wide ? kWideRows : kNarrowRows;
    const Kernel first = is_wide ? Kernel::multiply_f32_wide : Kernel::multiply_f32;
    return {static_cast<Kernel>(static_cast<int>(first) + static_cast<int>(weights.element)),
            parts_of(weights.rows, outputs) * parts_of(row_count, rows),
            kWarps * outputs * rows * uint32_t{sizeof(float)}};
  }

  Matrix weights;
  Matrix bias;
  Rows in;
  Rows out;
  uint32_t row_count;
  bool adds;           // To what `out` holds.
  bool rounds_inputs;  // To 16 bits. Otherwise each is the sum of two such numbers.
};

inline constexpr uint32_t kMaxHeadSize = 128;
inline constexpr uint32_t kHeadAlignment = 8;

// One layer's two planes, each [page][head][slot][element], and the batch that uses them. A head is
// padded with zeros to a multiple of kHeadAlignment elements.
struct PagedKv {
  constexpr uint32_t padded_head_size() const {
    return parts_of(head_size, kHeadAlignment) * kHeadAlignment;
  }
  // In elements, from the start of either plane.
  constexpr uint64_t offset_of(uint32_t page, uint32_t head, uint32_t slot) const {
    return ((uint64_t{page} * head_count + head) * guard.page_tokens + slot) * padded_head_size();
  }

  uint16_t* keys;
  uint16_t* values;
  Element element;  // One of 16 bits.
  uint32_t head_count;
  uint32_t head_size;
  const Sequence* sequences;
  const uint32_t* entries;
  Guard guard;
};

// Normalises and turns each head of the queries and keys, and stores the keys and values. A page
// whose tag is wrong is not written, and fails its request.
struct Heads {
  Launch launch() const {
    const uint64_t heads = queries.columns / kv.head_size + kv.head_count;
    return {Kernel::prepare_heads, parts_of(row_count * heads, kWarps)};
  }

  PagedKv kv;
  const Row* rows;
  uint32_t row_count;
  Rows queries;
  Rows keys;
  Rows values;
  Norm query_norm;
  Norm key_norm;
  Rows turns;
  bool turns_neighbours;  // Elements 2i and 2i + 1, rather than one from each half.
};

// Positions are summed in segments of this many, from position 0, and the segments then merged in
// order. So one long request can fill the device. Changing it changes the arithmetic.
inline constexpr uint32_t kSegmentPositions = 512;
// A sequence's queries of one KV head, by position and then by head, are taken this many at a time.
inline constexpr uint32_t kTileQueries = 16;

struct AttentionTile {
  uint32_t sequence;
  uint32_t first_query;
  uint32_t first_task;
  uint32_t task_count;
};

// Some segments of a tile. Only a tile's first task may have more than one.
struct AttentionTask {
  uint32_t sequence;
  uint32_t first_query;
  uint32_t first_segment;
  uint32_t segment_count;
};

// The head size that a kernel is compiled for.
constexpr uint32_t kernel_head_size(uint32_t head_size) { return head_size <= 64 ? 64 : 128; }
// What a task leaves of one query: a weighted sum of values, its peak score and its total weight.
constexpr uint32_t partial_floats(uint32_t head_size) { return kernel_head_size(head_size) + 4; }

// Causal attention. It reads no page whose tag is wrong, and no slot after a tile's last position.
struct Attend {
  Launch launch() const {
    const int variant = (kv.element == Element::kBf16 ? 2 : 0) + (kv.head_size > 64 ? 1 : 0);
    return {static_cast<Kernel>(static_cast<int>(Kernel::attend_f16_64) + variant),
            parts_of(uint64_t{task_count} * kv.head_count, kWarps)};
  }
  constexpr float* partial_of(uint32_t task, uint32_t head, uint32_t query) const {
    return partials + ((uint64_t{task} * kv.head_count + head) * kTileQueries + query) *
                          partial_floats(kv.head_size);
  }

  PagedKv kv;
  const AttentionTask* tasks;
  uint32_t task_count;
  uint32_t group_size;  // Query heads for each KV head.
  uint32_t window;      // A query sees this many positions, the last of them its own.
  float scale;
  Rows queries;
  float* partials;
};

// Replaces each query with its attention, from what its tile's tasks have left.
struct Merge {
  Launch launch() const {
    return {Kernel::merge, uint64_t{tile_count} * attend.kv.head_count * kTileQueries / kWarps};
  }

  Attend attend;
  const AttentionTile* tiles;
  uint32_t tile_count;
};

struct Draw {
  double fraction;    // Of the total weight, from 0 up to 1.
  float temperature;  // At 0 the highest logit wins, and the lowest id among equals.
};

struct Drawn {
  uint32_t token;
  float logit;
  float peak;           // NaN if any logit is. The rest means nothing unless it is finite.
  double total_weight;  // The sum of exp(logit - peak).
};

struct Sample {
  Launch launch() const { return {Kernel::sample, row_count, kThreads * sizeof(float)}; }

  Rows logits;
  uint32_t row_count;
  const Draw* draws;
  Drawn* drawn;
};

}  // namespace kvsafe::cuda
