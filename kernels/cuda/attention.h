#pragma once

// Paged attention on tensor cores, for prefill and decode alike. A warp takes 16 queries through
// their segments, 16 positions at a step. Keys and values go straight from their pages to its
// registers: neither product cares which elements of a head share a lane.

#include "kernels/cuda/multiply.h"
#include "kernels/cuda/tags.h"

namespace kvsafe::cuda {

// A softmax so far, in powers of two. With a weight of 0 it has seen nothing.
struct Softmax {
  float peak = -INFINITY;
  float weight = 0;
};

// Adds a segment to a query's total. It gives the same bits inside a task as between tasks.
class Fold {
 public:
  KVSAFE_DEVICE Fold(Softmax& total, Softmax segment)
      : is_first_(total.weight == 0), is_empty_(segment.weight == 0) {
    const float peak = fmaxf(total.peak, segment.peak);
    old_factor_ = two_to_the(total.peak - peak);
    new_factor_ = two_to_the(segment.peak - peak);
    total = {peak, (*this)(total.weight, segment.weight)};
  }

  KVSAFE_DEVICE bool needs_total() const { return !is_first_; }

  KVSAFE_DEVICE float operator()(float total, float segment) const {
    if (is_first_) return segment;
    return is_empty_ ? total : fmaf(total, old_factor_, segment * new_factor_);
  }

 private:
  bool is_first_;
  bool is_empty_;
  float old_factor_;
  float new_factor_;
};

// Where query `index` of a sequence lies, for one KV head.
KVSAFE_DEVICE float* query_at(const Attend& job, const Sequence& sequence, uint32_t head,
                              uint32_t index) {
  return job.queries[sequence.first_row + index / job.group_size] +
         size_t{head * job.group_size + index % job.group_size} * job.kv.head_size;
}

template <Element kElement, uint32_t kHead>
class Attention {
 public:
  KVSAFE_DEVICE explicit Attention(const Attend& job)
      : job_(job), task_(warp_index() % job.task_count), head_(warp_index() / job.task_count) {}

  KVSAFE_DEVICE void run() {
    if (head_ >= job_.kv.head_count) return;
    const AttentionTask task = job_.tasks[task_];
    load_queries(task);
    // All the tags come first, since the loop has no register to spare for them.
    if (begin_ < end_ && !owns_pages(task.sequence)) {
      raise_to(Verdict::kFailed, &job_.kv.guard.verdicts[task.sequence]);
      end_ = 0;
    }
    for (const uint32_t task_end = end_; begin_ < task_end; begin_ = end_) {
      end_ = lesser((begin_ / kSegmentPositions + 1) * kSegmentPositions, task_end);
      attend_segment();
    }
    KVSAFE_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
      if (!is_real(half) || lane_index() % 4 != 0) continue;
      partial(half)[kHead] = totals_[half].peak;
      partial(half)[kHead + 1] = totals_[half].weight;
    }
  }

 private:
  static constexpr uint32_t kStep = 16;
  static constexpr uint64_t kUnread = ~uint64_t{0};

  // Lane 4g + t has queries g and g + 8, which are its two halves. Of each 32 elements it has those
  // from 8t on, as it has of keys g and g + 8. Of each 64 elements it has those from 8g on, of
  // values 2t, 2t + 1, 2t + 8 and 2t + 9.
  using Heads = std::array<std::array<Chunk, kHead / 32>, 2>;
  using Values = std::array<std::array<Chunk, kHead / 64>, 4>;
  // Entry 8c + j is of elements 64c + 16t + j, and 8 after that.
  using Outputs = std::array<Sums, kHead / 8>;

  KVSAFE_DEVICE bool is_real(uint32_t half) const {
    return lane_index() / 4 + 8 * half < query_count_;
  }
  KVSAFE_DEVICE float* partial(uint32_t half) const {
    return job_.partial_of(task_, head_, afresh(lane_index() / 4 + 8 * half));
  }

  KVSAFE_DEVICE void load_queries(const AttentionTask& task) {
    const Sequence sequence = job_.kv.sequences[task.sequence];
    const auto position_of = [&](uint32_t query) {
      return sequence.first_position + (task.first_query + query) / job_.group_size;
    };
    table_ = job_.kv.entries + sequence.first_entry;
    query_count_ = lesser(kTileQueries, sequence.token_count * job_.group_size - task.first_query);
    begin_ = greater(position_of(0) - lesser(position_of(0), job_.window - 1),
                     task.first_segment * kSegmentPositions);
    end_ = lesser(position_of(query_count_ - 1) + 1,
                  (task.first_segment + task.segment_count) * kSegmentPositions);
    KVSAFE_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
      const uint32_t query = lesser(lane_index() / 4 + 8 * half, query_count_ - 1);
      positions_[half] = position_of(query);
      const float* const from = query_at(job_, sequence, head_, task.first_query + query);
      const auto at = [&](uint32_t i) { return i < job_.kv.head_size ? from[i] : 0; };
      KVSAFE_UNROLL
      for (uint32_t word = 0; word < kHead / 8; ++word) {
        const uint32_t i = word / 4 * 32 + lane_index() % 4 * 8 + word % 4 * 2;
        queries_[half][word / 4].words[word % 4] = pack(kElement, at(i), at(i + 1));
      }
    }
  }

  KVSAFE_DEVICE bool owns_pages(uint32_t sequence) const {
    const Guard& guard = job_.kv.guard;
    bool is_wrong = false;
    for (uint32_t ordinal = begin_ / guard.page_tokens + lane_index();
         ordinal * guard.page_tokens < end_; ordinal += kLanes) {
      is_wrong |= !is_own(guard, guard.claims[sequence], ordinal, table_[ordinal]);
    }
    return !any_in_warp(is_wrong);
  }

  // Lane i finds position i of a step.
  KVSAFE_DEVICE uint64_t locate(uint32_t start) const {
    const uint32_t position = start + lane_index() % kStep;
    if (position < begin_ || position >= end_) return kUnread;
    const uint32_t page_tokens = job_.kv.guard.page_tokens;
    return job_.kv.offset_of(table_[position / page_tokens], head_, position % page_tokens);
  }

  KVSAFE_DEVICE Chunk load(const uint16_t* plane, uint64_t offset, uint32_t element) const {
    if (offset == kUnread || element >= job_.kv.head_size) return {};
    return load_chunk(plane + offset + element);
  }

  KVSAFE_DEVICE Heads load_keys(uint64_t located) const {
    Heads keys;
    KVSAFE_UNROLL
    for (uint32_t half = 0; half < 2; ++half) {
      const uint64_t offset = from_lane(located, lane_index() / 4 + 8 * half);
      KVSAFE_UNROLL
      for (uint32_t c = 0; c < kHead / 32; ++c) {
        keys[half][c] = load(job_.kv.keys, offset, 32 * c + lane_index() % 4 * 8);
      }
    }
    return keys;
  }

  KVSAFE_DEVICE Values load_values(uint64_t located) const {
    Values values;
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      const uint64_t offset = from_lane(located, slot_of(i));
      KVSAFE_UNROLL
      for (uint32_t c = 0; c < kHead / 64; ++c) {
        values[i][c] = load(job_.kv.values, offset, 64 * c + lane_index() / 4 * 8);
      }
    }
    return values;
  }

  // The four positions of a step whose scores and values a lane has.
  KVSAFE_DEVICE static uint32_t slot_of(uint32_t i) {
    return lane_index() % 4 * 2 + i / 2 * 8 + i % 2;
  }

  // Each load is asked for as soon as its registers are free, a step before it is needed.
  KVSAFE_DEVICE void attend_segment() {
    std::array<Softmax, 2> softmaxes{};
    Outputs outputs{};
    uint32_t start = begin_ / kStep * kStep;
    uint64_t located = locate(start);
    Heads keys = load_keys(located);
    Values values = load_values(located);
    for (; start < end_; start += kStep) {
      located = locate(start + kStep);
      std::array<Sums, 2> scores{};
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < kHead / 16; ++i) {
        multiply_step(kElement, queries_[0][i / 2], queries_[1][i / 2], keys[i % 2][i / 2],
                      scores[i % 2]);
      }
      keys = load_keys(located);
      add_values(weigh(scores, start, softmaxes, outputs), values, outputs);
      values = load_values(located);
    }
    fold(softmaxes, outputs);
  }

  // A query that sees none of a step gets weights of 0 and a factor of 1, which change no bit.
  KVSAFE_DEVICE Left weigh(const std::array<Sums, 2>& scores, uint32_t start,
                           std::array<Softmax, 2>& softmaxes, Outputs& outputs) const {
    Left weights;
    KVSAFE_UNROLL
    for (size_t half = 0; half < 2; ++half) {
      Softmax& softmax = softmaxes[half];
      std::array<float, 4> own;
      float peak = softmax.peak;
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < 4; ++i) {
        const uint32_t position = start + slot_of(i);
        const bool is_seen =
            position <= positions_[half] && positions_[half] - position < job_.window;
        own[i] = is_seen ? scores[i / 2][2 * half + i % 2] * (job_.scale * kLog2E) : -INFINITY;
        peak = fmaxf(peak, own[i]);
      }
      peak = fmaxf(peak, from_lane(peak, lane_index() ^ 1));
      peak = fmaxf(peak, from_lane(peak, lane_index() ^ 2));
      const float base = peak == -INFINITY ? 0 : peak;
      const float factor = two_to_the(softmax.peak - base);
      softmax = {peak, softmax.weight * factor};
      KVSAFE_UNROLL
      for (uint32_t i = 0; i < 4; i += 2) {
        const uint32_t word = weights[i + half] =
            pack(kElement, two_to_the(own[i] - base), two_to_the(own[i + 1] - base));
        softmax.weight += unpack(kElement, word, 0) + unpack(kElement, word, 1);
      }
      KVSAFE_UNROLL
      for (Sums& sums : outputs) {
        sums[2 * half] *= factor;
        sums[2 * half + 1] *= factor;
      }
    }
    return weights;
  }

  KVSAFE_DEVICE static void add_values(const Left& weights, const Values& values,
                                       Outputs& outputs) {
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < outputs.size(); ++i) {
      const auto pair_from = [&](uint32_t slot) {
        const uint32_t low = values[slot][i / 8].words[i % 8 / 2];
        const uint32_t high = values[slot + 1][i / 8].words[i % 8 / 2];
        return i % 2 == 0 ? (low & 0xffff) | high << 16 : low >> 16 | (high & 0xffff0000);
      };
      multiply_add(kElement, weights, {pair_from(0), pair_from(2)}, outputs[i]);
    }
  }

  // The total's sum lives in memory, where only this lane touches its part.
  KVSAFE_DEVICE void fold(const std::array<Softmax, 2>& softmaxes, const Outputs& outputs) {
    KVSAFE_UNROLL
    for (size_t half = 0; half < 2; ++half) {
      const Fold add(totals_[half],
                     {softmaxes[half].peak, sum_of_lanes(softmaxes[half].weight, 1, 4)});
      if (!is_real(half)) continue;
      float* const sum = partial(half);
      KVSAFE_UNROLL
      for (uint32_t part = 0; part < kHead / 32; ++part) {
        // Loads come before stores, so that they are in flight together.
        const uint32_t first = part / 2 * 64 + lane_index() % 4 * 16 + part % 2 * 8;
        float* const own = sum + first;
        std::array<float, 8> totals;
        KVSAFE_UNROLL
        for (uint32_t i = 0; i < 8; ++i) totals[i] = add.needs_total() ? own[i] : 0;
        KVSAFE_UNROLL
        for (uint32_t i = 0; i < 8; ++i) {
          own[i] = add(totals[i], outputs[part / 2 * 8 + i][2 * half + part % 2]);
        }
      }
    }
  }

  const Attend& job_;
  const uint32_t task_;
  const uint32_t head_;
  const uint32_t* table_ = nullptr;
  uint32_t query_count_ = 0;
  uint32_t begin_ = 0;  // Of what any of the queries sees: of the task, and then of each segment.
  uint32_t end_ = 0;
  std::array<uint32_t, 2> positions_{};
  Heads queries_{};
  std::array<Softmax, 2> totals_{};
};

KVSAFE_DEVICE void attend_f16_64(const Attend& job) { Attention<Element::kF16, 64>(job).run(); }
KVSAFE_DEVICE void attend_f16_128(const Attend& job) { Attention<Element::kF16, 128>(job).run(); }
KVSAFE_DEVICE void attend_bf16_64(const Attend& job) { Attention<Element::kBf16, 64>(job).run(); }
KVSAFE_DEVICE void attend_bf16_128(const Attend& job) { Attention<Element::kBf16, 128>(job).run(); }

// A warp takes one query, and a lane four of its elements.
KVSAFE_DEVICE void merge(const Merge& job) {
  const Attend& attend = job.attend;
  const uint32_t query = warp_index() % kTileQueries;
  const uint32_t head = warp_index() / kTileQueries % attend.kv.head_count;
  const AttentionTile tile = job.tiles[warp_index() / kTileQueries / attend.kv.head_count];
  const Sequence sequence = attend.kv.sequences[tile.sequence];
  const uint32_t first = 4 * lane_index();
  if (tile.first_query + query >= sequence.token_count * attend.group_size) return;
  if (first >= attend.kv.head_size) return;

  Softmax total;
  std::array<float, 4> sums{};
  KVSAFE_UNROLL_4
  for (uint32_t task = tile.first_task; task < tile.first_task + tile.task_count; ++task) {
    const float* const partial = attend.partial_of(task, head, query);
    const float* const softmax = partial + kernel_head_size(attend.kv.head_size);
    const Chunk segment = load_chunk(partial + first);
    const Fold add(total, {softmax[0], softmax[1]});
    KVSAFE_UNROLL
    for (uint32_t i = 0; i < 4; ++i) sums[i] = add(sums[i], float_of(segment.words[i]));
  }
  // A task that saw nothing has left an earlier request's sum.
  float* const out = query_at(attend, sequence, head, tile.first_query + query);
  KVSAFE_UNROLL
  for (uint32_t i = 0; i < 4; ++i) {
    if (first + i >= attend.kv.head_size) continue;
    out[first + i] = total.weight == 0 ? 0 : sums[i] / total.weight;
  }
}

}  // namespace kvsafe::cuda
