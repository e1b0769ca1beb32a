// The tag check that a host enqueues before its own attention.

#include "tests/gpu/pool_rig.h"

namespace kvsafe::on_gpu {
namespace {

class Batch : public PoolRig {
 protected:
  static constexpr size_t kMaxRows = 4;
  static constexpr size_t kStride = 5;
  static constexpr uint32_t kStale = 999;
  using Tables = std::vector<uint32_t>;
  using Verdicts = std::vector<kvsafe_code>;

  Batch() { ok(kvsafe_batch_create(pool, kMaxRows, &batch, &error)); }

  void TearDown() override {
    kvsafe_batch_release(batch, nullptr);
    PoolRig::TearDown();
  }

  void add(size_t token_count) {
    rows.push_back({sizeof(kvsafe_row), claim_and_write(token_count), token_count});
  }

  Tables true_tables(uint32_t group) {
    Tables tables(kMaxRows * kStride, kStale);
    for (size_t row = 0; row < rows.size(); ++row) {
      std::ranges::copy(pages_of(rows[row].lease, group), &tables[row * kStride]);
    }
    return tables;
  }

  void upload_true_tables() {
    for (const uint32_t group : {0, 1}) on_device[group].write(true_tables(group));
  }

  kvsafe_code begin(CUstream on) {
    return kvsafe_batch_begin(batch, rows.data(), rows.size(), sizeof(kvsafe_row), on, &error);
  }
  kvsafe_code begin() { return begin(stream.get()); }

  void check(std::initializer_list<uint32_t> groups = {0, 1}) {
    for (const uint32_t group : groups) {
      ok(kvsafe_batch_check(batch, group, on_device[group].get(), kStride, stream.get(), &error));
    }
  }

  Verdicts take_verdicts() {
    Verdicts verdicts(kMaxRows);
    size_t count = 0;
    ok(kvsafe_batch_take_verdicts(batch, verdicts.data(), verdicts.size(), &count, &error));
    verdicts.resize(count);
    return verdicts;
  }

  Verdicts end() {
    ok(kvsafe_batch_end(batch, queue, ++round_count, &error));
    last_end = await(round_count);
    return take_verdicts();
  }

  Verdicts run_round() {
    ok(begin());
    check();
    return end();
  }

  kvsafe_batch batch{};
  std::vector<kvsafe_row> rows;
  std::array<DeviceArray<uint32_t>, 2> on_device{DeviceArray(Tables(kMaxRows * kStride)),
                                                 DeviceArray(Tables(kMaxRows* kStride))};
  uint64_t round_count = 0;
  host::Heard last_end;
};

constexpr kvsafe_code kOk = KVSAFE_OK;
constexpr kvsafe_code kWrong = KVSAFE_E_OWNERSHIP;

TEST_F(Batch, TrueTablesPassAndAreLeftAlone) {
  for (const size_t token_count : {1, 20, 7}) add(token_count);
  upload_true_tables();
  EXPECT_EQ(run_round(), (Verdicts{kOk, kOk, kOk}));
  EXPECT_TRUE(ended_as(last_end, KVSAFE_STATE_FINISHED, KVSAFE_OK));
  EXPECT_EQ(on_device[1].read(), true_tables(1));
}

TEST_F(Batch, AWrongRowFailsAloneAndIsPointedAtZeros) {
  for (const size_t token_count : {4, 10, 7}) add(token_count);
  const kvsafe_lease ended = claim_and_write(12);
  const uint32_t freed = pages_of(ended, 1)[1];
  upload_true_tables();
  run_round();
  ok(kvsafe_lease_release(ended, &error));

  const Tables right = true_tables(1);
  for (const uint32_t page :
       {right[2 * kStride + 1], right[kStride], freed, kPageCount, UINT32_MAX}) {
    Tables wrong = right;
    wrong[kStride + 1] = page;
    on_device[1].write(wrong);
    EXPECT_EQ(run_round(), (Verdicts{kOk, kWrong, kOk})) << page;
    EXPECT_TRUE(ended_as(last_end, KVSAFE_STATE_FAILED, kWrong, {"1 of 3", "row 1", "group 1"}));

    const Tables after = on_device[1].read();
    std::fill_n(&wrong[kStride], kStride, after[kStride]);
    EXPECT_EQ(after, wrong);
    EXPECT_EQ(read_page(1, after[kStride]), std::vector<uint8_t>(kPageBytes));
  }
}

TEST_F(Batch, SlotsThatWereNeverWrittenFail) {
  add(6);
  ok(kvsafe_lease_grow(rows[0].lease, 9, &error));
  upload_true_tables();
  rows[0].page_count = 3;
  EXPECT_EQ(run_round(), Verdicts{kOk});
  rows[0].position_count = 7;
  EXPECT_EQ(run_round(), Verdicts{kWrong});
}

TEST_F(Batch, ARowThatIsLongerThanItsTableOrIsNotCheckedFails) {
  add(21);
  ok(begin());
  check();
  EXPECT_EQ(end(), Verdicts{kWrong});

  rows.clear();
  add(3);
  upload_true_tables();
  ok(begin());
  check({0});
  EXPECT_EQ(end(), Verdicts{kWrong});
  EXPECT_TRUE(ended_as(last_end, KVSAFE_STATE_FAILED, kWrong, {"group 1 was never checked"}));
}

TEST_F(Batch, OneGraphServesEveryRound) {
  cu(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  check();
  EXPECT_TRUE(failed(begin(), KVSAFE_E_INVALID_STATE, {"captured"}));
  CUgraph graph = nullptr;
  CUgraphExec ready = nullptr;
  cu(cuStreamEndCapture(stream.get(), &graph));
  cu(cuGraphInstantiate(&ready, graph, 0));
  const auto replay = [&] {
    ok(begin());
    cu(cuGraphLaunch(ready, stream.get()));
    return end();
  };
  add(5);
  upload_true_tables();
  EXPECT_EQ(replay(), Verdicts{kOk});
  add(9);
  EXPECT_EQ(replay(), (Verdicts{kOk, kWrong}));
  upload_true_tables();
  EXPECT_EQ(replay(), (Verdicts{kOk, kOk}));
  cu(cuGraphExecDestroy(ready));
  cu(cuGraphDestroy(graph));
}

TEST_F(Batch, RoundsQueueUpWithoutWaitingAndPinTheirLeases) {
  add(5);
  add(5);
  upload_true_tables();
  run_round();
  stream.stall();
  for (uint64_t round = 0; round < 16; ++round) {
    if (round == 15) std::swap(rows[0], rows[1]);
    ok(begin());
    check();
    ok(kvsafe_batch_end(batch, queue, 100 + round, &error));
  }
  EXPECT_TRUE(failed(begin(), KVSAFE_E_OVERLOADED, {"16"}));
  for (const kvsafe_row& row : rows) ok(kvsafe_lease_release(row.lease, &error));
  let_library_look();
  EXPECT_EQ(pool_stats().pages_quarantined, 8U);

  stream.resume();
  for (uint64_t round = 0; round < 16; ++round) {
    await(100 + round);
    EXPECT_EQ(take_verdicts(), Verdicts(2, round == 15 ? kWrong : kOk));
  }
  EXPECT_EQ(pool_stats().pages_quarantined, 0U);
}

TEST_F(Batch, ARoundWaitsForAWriterOnAnotherStream) {
  other_stream.stall();
  rows.push_back({sizeof(kvsafe_row), claim(4), 4});
  ok(kvsafe_pin_commit(enqueue_write(rows[0].lease, 4, 9, other_stream.get()), &error));
  const uint32_t page = pages_of(rows[0].lease)[0];
  ok(begin());
  cu(cuMemcpyAsync(std::bit_cast<CUdeviceptr>(on_device[0].get()),
                   std::bit_cast<CUdeviceptr>(page_at(0, page)), 4, stream.get()));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  other_stream.resume();
  end();
  EXPECT_EQ(on_device[0].read()[0], 0x09090909U);
}

TEST_F(Batch, MisuseIsRefusedByName) {
  kvsafe_batch other{};
  size_t count = 0;
  EXPECT_TRUE(failed(kvsafe_batch_create(pool, 0, &other, &error), KVSAFE_E_INVALID_ARGUMENT,
                     {"max_rows is 0"}));
  EXPECT_TRUE(failed(kvsafe_batch_end(batch, queue, 1, &error), KVSAFE_E_INVALID_STATE));
  EXPECT_TRUE(failed(kvsafe_batch_take_verdicts(batch, nullptr, 0, &count, &error),
                     KVSAFE_E_INVALID_STATE));
  Tables on_host(kMaxRows * kStride);
  EXPECT_TRUE(failed(kvsafe_batch_check(batch, 0, on_host.data(), kStride, nullptr, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"4 rows of 5"}));
  EXPECT_TRUE(failed(kvsafe_batch_check(batch, 2, on_device[0].get(), kStride, nullptr, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"group 2"}));
  EXPECT_TRUE(failed(
      kvsafe_batch_check(batch, 0, on_device[0].get(), kStride, CU_STREAM_PER_THREAD, &error),
      KVSAFE_E_INVALID_ARGUMENT, {"cudaStreamPerThread"}));
  add(4);
  rows[0].position_count = 5;
  EXPECT_TRUE(failed(begin(), KVSAFE_E_INVALID_ARGUMENT, {"row 0", "5 positions"}));
  rows[0].position_count = 4;
  rows.resize(kMaxRows + 1, rows[0]);
  EXPECT_TRUE(failed(begin(), KVSAFE_E_INVALID_ARGUMENT, {"limit is 4"}));
  rows.resize(1);
  stream.stall();
  ok(begin());
  EXPECT_TRUE(failed(begin(), KVSAFE_E_INVALID_STATE, {"not been ended"}));
  ok(kvsafe_batch_end(batch, queue, 1, &error));
  EXPECT_TRUE(failed(begin(other_stream.get()), KVSAFE_E_INVALID_STATE, {"another stream"}));
  stream.resume();

  config.context_tokens = uint64_t{kPageCount} * kPageTokens;
  for (const char* device : {"cuda:0", "cpu"}) {
    kvsafe_pool unfit{};
    config.device = device;
    ok(kvsafe_pool_create(&config, &unfit, &error));
    EXPECT_TRUE(failed(kvsafe_batch_create(unfit, 1, &other, &error),
                       device[1] == 'u' ? KVSAFE_E_POOL_TOO_SMALL : KVSAFE_E_UNSUPPORTED));
    ok(kvsafe_pool_release(unfit, &error));
  }
}

}  // namespace
}  // namespace kvsafe::on_gpu
