#include <numeric>

#include "runner/cuda_step.h"
#include "runner/runner.h"
#include "tests/gpu/kernel_rig.h"

namespace kvsafe::on_gpu {
namespace {

struct Shape {
  cuda::Element element = cuda::Element::kF16;
  uint32_t head_size = 16;
  uint32_t kv_head_count = 2;
  uint32_t group_size = 3;
  uint32_t page_tokens = 16;
  uint32_t window = UINT32_MAX;
};

// The positions of a request that are asked about. It has written no later one.
struct Ask {
  uint32_t first;
  uint32_t count;
};

// Requests on shuffled pages, in a pool that is NaN wherever they have not written.
class Attention : public Kernel {
 protected:
  void make(const Shape& chosen, const std::vector<uint32_t>& lengths) {
    shape = chosen;
    kv = {
        .element = shape.element, .head_count = shape.kv_head_count, .head_size = shape.head_size};
    kv.guard.page_tokens = shape.page_tokens;
    kv.guard.tag_count = 3;
    for (const uint32_t length : lengths)
      kv.guard.tag_count += divide_up(length, shape.page_tokens);
    std::vector<uint32_t> free(kv.guard.tag_count);
    std::iota(free.begin(), free.end(), 0);
    std::ranges::shuffle(free, engine);
    tags.assign(free.size(), {});
    keys.assign(kv.offset_of(kv.guard.tag_count, 0, 0), 0xffff);
    values = keys;
    tables.clear();
    owners.clear();
    for (const uint32_t length : lengths) add_request(length, free);
  }

  // Its first pages have two earlier owners, as if they came from the cache.
  void add_request(uint32_t length, std::vector<uint32_t>& free) {
    const uint64_t id = 10 * (tables.size() + 1);
    std::vector<uint32_t>& table = tables.emplace_back();
    owners.push_back({{{Owner{id + 1}, 1}, {Owner{id + 2}, 2}, {Owner{id + 3}, UINT64_MAX}}});
    for (uint32_t position = 0; position < length; ++position) {
      if (position % shape.page_tokens == 0) {
        const auto ordinal = static_cast<uint32_t>(table.size());
        tags[table.emplace_back(free.back())] = {id + 1 + std::min(ordinal, 2U), ordinal, 0};
        free.pop_back();
      }
      ++tags[table.back()].written;
      for (uint32_t head = 0; head < shape.kv_head_count; ++head) {
        const uint64_t start = kv.offset_of(table.back(), head, position % shape.page_tokens);
        for (uint32_t i = 0; i < kv.padded_head_size(); ++i) {
          keys[start + i] = i < shape.head_size ? draw_bits(shape.element) : 0;
          values[start + i] = i < shape.head_size ? draw_bits(shape.element) : 0;
        }
      }
    }
  }

  uint32_t width() const { return shape.kv_head_count * shape.group_size * shape.head_size; }

  // It follows from its place, and is exact in both types.
  static float query(uint32_t request, uint32_t position, uint32_t column) {
    return static_cast<float>((request * 31 + position * 17 + column * column * 7) % 33) / 16 - 1;
  }

  void plan(const std::vector<Ask>& asks, bool splits) {
    const std::vector<Token> tokens(4096);
    std::vector<const uint32_t*> pointers(asks.size());
    std::vector<kvsafe_sequence> sequences;
    std::vector<SequenceInternals*> internals;
    for (size_t i = 0; i < asks.size(); ++i) {
      sequences.push_back({sizeof(kvsafe_sequence), tokens.data(), asks[i].count, asks[i].first,
                           &(pointers[i] = tables[i].data()), tables[i].size(), nullptr});
      internals.push_back(&owners[i]);
    }
    const kvsafe_layout layout{.page_tokens = shape.page_tokens};
    step.plan({{.sequences = sequences.data(),
                .sequence_count = sequences.size(),
                .sequence_stride = sizeof(kvsafe_sequence)},
               internals},
              {.vocab_size = 1,
               .context_tokens = 4096,
               .head_count = shape.kv_head_count * shape.group_size,
               .kv_head_count = shape.kv_head_count},
              {.layout = &layout, .context_tokens = 4096, .max_step_tokens = 4096});
    if (splits) return;
    std::vector<cuda::AttentionTask> whole;
    for (cuda::AttentionTile& tile : step.tiles) {
      whole.push_back({tile.sequence, tile.first_query, 0, tile.task_count});
      tile = {tile.sequence, tile.first_query, static_cast<uint32_t>(whole.size() - 1), 1};
    }
    step.tasks = whole;
  }

  // A row for each position asked about.
  std::vector<std::vector<float>> attend(const std::vector<Ask>& asks, bool splits = true) {
    plan(asks, splits);
    const size_t stride = cuda::padded(width());
    std::vector<float> rows(step.rows.size() * stride);
    for (size_t i = 0; i < rows.size(); ++i) {
      const cuda::Row& row = step.rows[i / stride];
      rows[i] = query(row.sequence, row.position, i % stride);
    }
    const DeviceArray queries(rows);
    const DeviceArray partials(
        std::vector<float>(step.tasks.size() * shape.kv_head_count * cuda::kTileQueries *
                               cuda::partial_floats(shape.head_size),
                           NAN));
    const DeviceArray judged(step.verdicts);
    std::vector<std::shared_ptr<void>> kept;
    const auto upload = [&]<typename T>(const std::vector<T>& array) {
      const auto copied = std::make_shared<DeviceArray<T>>(array);
      kept.push_back(copied);
      return copied->get();
    };
    kv.keys = upload(keys);
    kv.values = upload(values);
    kv.sequences = upload(step.sequences);
    kv.entries = upload(step.entries);
    kv.guard = {upload(tags),        kv.guard.tag_count, shape.page_tokens,
                upload(step.claims), upload(step.runs),  judged.get()};
    const cuda::Attend job{kv,
                           upload(step.tasks),
                           static_cast<uint32_t>(step.tasks.size()),
                           shape.group_size,
                           shape.window,
                           kScale,
                           {queries.get(), width()},
                           partials.get()};
    run(job);
    run(cuda::Merge{job, upload(step.tiles), static_cast<uint32_t>(step.tiles.size())});
    verdicts = judged.read();
    rows = queries.read();
    std::vector<std::vector<float>> out;
    out.reserve(step.rows.size());
    for (size_t row = 0; row < step.rows.size(); ++row) {
      out.emplace_back(&rows[row * stride], &rows[row * stride] + width());
    }
    return out;
  }

  std::vector<double> reference(const cuda::Row& row, uint32_t head) const {
    const auto at = [&](const std::vector<uint16_t>& plane, uint32_t position, uint32_t i) {
      const uint32_t page = tables[row.sequence][position / shape.page_tokens];
      return double{cpu::decode(
          on_cpu(shape.element),
          plane[kv.offset_of(page, head / shape.group_size, position % shape.page_tokens) + i])};
    };
    std::vector<double> sums(shape.head_size);
    double total = 0;
    for (uint32_t seen = row.position - std::min(row.position, shape.window - 1);
         seen <= row.position; ++seen) {
      double score = 0;
      for (uint32_t i = 0; i < shape.head_size; ++i) {
        score += at(keys, seen, i) * query(row.sequence, row.position, head * shape.head_size + i);
      }
      const double weight = std::exp(score * kScale);
      total += weight;
      for (uint32_t i = 0; i < shape.head_size; ++i) sums[i] += weight * at(values, seen, i);
    }
    for (double& sum : sums) sum /= total;
    return sums;
  }

  static constexpr float kScale = 0.7F;
  Shape shape;
  cuda::PagedKv kv{};
  std::vector<cuda::Tag> tags;
  std::vector<uint16_t> keys;
  std::vector<uint16_t> values;
  std::vector<std::vector<uint32_t>> tables;
  std::vector<SequenceInternals> owners;
  CudaStep step;
  std::vector<cuda::Verdict> verdicts;
};

constexpr Shape kShapes[] = {{cuda::Element::kF16, 14, 2, 3, 7},
                             {cuda::Element::kBf16, 64, 1, 17, 16},
                             {cuda::Element::kF16, 128, 1, 4, 100, 530},
                             {cuda::Element::kBf16, 72, 2, 1, 1, 9}};

TEST_F(Attention, AgreesWithDoublePrecisionAndNeverReadsATail) {
  for (const Shape& each : kShapes) {
    make(each, {1, 18, 515, 1100});
    const auto out = attend({{0, 1}, {9, 9}, {511, 4}, {1099, 1}});
    for (size_t row = 0; row < out.size(); ++row) {
      for (uint32_t head = 0; head < width() / shape.head_size; ++head) {
        const std::vector<double> expected = reference(step.rows[row], head);
        for (uint32_t i = 0; i < shape.head_size; ++i) {
          ASSERT_NEAR(out[row][head * shape.head_size + i], expected[i],
                      shape.element == cuda::Element::kF16 ? 1e-3 : 8e-3)
              << "heads of " << shape.head_size << ", row " << row << ", head " << head;
        }
      }
    }
    EXPECT_EQ(std::ranges::count(verdicts, cuda::Verdict::kFailed), 0);
  }
}

TEST_F(Attention, PrefillAndDecodeGiveTheSameBitsHoweverSegmentsAreShared) {
  for (const Shape& each : kShapes) {
    make(each, {1050});
    // Decode does not load the last value, and prefill gives it a weight of 0.
    std::fill_n(
        &values[kv.offset_of(tables[0][1027 / shape.page_tokens], 0, 1027 % shape.page_tokens)],
        shape.head_size, 0x7bff);
    const auto prefilled = attend({{1021, 7}}, false);
    EXPECT_EQ(attend({{1021, 7}}), prefilled);
    for (const uint32_t row : {0, 2, 3, 6}) {
      EXPECT_TRUE(cpu::same_bits(attend({{1021 + row, 1}})[0], prefilled[row])) << row;
    }
  }
}

TEST_F(Attention, AWrongTagFailsThatRequestAloneAndItsPageIsNotRead) {
  const std::vector<Ask> asks = {{40, 1}, {599, 1}, {30, 3}};
  const std::function<void()> faults[] = {
      [&] { tables[1][0] = tables[0][0]; },
      [&] { tables[1][37] = kv.guard.tag_count; },
      [&] { tables[1][5] = UINT32_MAX; },
      [&] { std::swap(tables[1][3], tables[1][33]); },
      [&] { tags[tables[1][1]].owner = tags[tables[1][2]].owner; },
      [&] { tags[tables[1][20]] = {}; },
      [&] { tags[tables[1][36]].written = 15; },
      [&] { tags[tables[1][37]].written = 6; }};
  for (const auto& fault : faults) {
    make({.kv_head_count = 1}, {41, 600, 33});
    auto exact = attend(asks);
    fault();
    auto out = attend(asks);
    using enum cuda::Verdict;
    EXPECT_EQ(verdicts, (std::vector{kUnchecked, kFailed, kUnchecked})) << &fault - faults;
    EXPECT_TRUE(std::ranges::all_of(out[1], [](float x) { return std::isfinite(x); }));
    out[1] = exact[1];
    EXPECT_EQ(out, exact);
  }
}

TEST_F(Attention, KvIsNotWrittenToAWrongPageAndAnOverflowIsKeptInTheKey) {
  make({}, {5, 5});
  tables[1] = tables[0];
  plan({{5, 1}, {5, 1}}, true);
  const DeviceArray on_device(keys);
  const DeviceArray spare(values);
  const DeviceArray judged(step.verdicts);
  const DeviceArray seen(tags);
  const DeviceArray claims(step.claims);
  const DeviceArray runs(step.runs);
  const DeviceArray sequences(step.sequences);
  const DeviceArray entries(step.entries);
  const DeviceArray rows(step.rows);
  std::vector<float> ones_then_twos(64, 1);
  std::fill_n(&ones_then_twos[32], 32, 2);
  ones_then_twos[3] = 1e6;
  const DeviceArray heads(ones_then_twos);
  kv.keys = on_device.get();
  kv.values = spare.get();
  kv.sequences = sequences.get();
  kv.entries = entries.get();
  kv.guard = {seen.get(), kv.guard.tag_count, 16, claims.get(), runs.get(), judged.get()};
  run(cuda::Heads{kv, rows.get(), 2, {}, {heads.get(), 32}, {heads.get(), 32}});

  EXPECT_EQ(judged.read(), (std::vector{cuda::Verdict::kUnchecked, cuda::Verdict::kFailed}));
  for (const uint32_t head : {0, 1})
    std::fill_n(&keys[kv.offset_of(tables[0][0], head, 5)], 16, 0x3c00);
  const uint64_t overflow = kv.offset_of(tables[0][0], 0, 5) + 3;
  keys[overflow] = 0x7fff;
  EXPECT_EQ(on_device.read(), keys);
  EXPECT_EQ(spare.read()[overflow], 0);
}

}  // namespace
}  // namespace kvsafe::on_gpu
