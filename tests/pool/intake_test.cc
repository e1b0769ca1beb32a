// Where a carrier writes, and what becomes of what it wrote.

#include "pool/intake.h"

#include <algorithm>

#include "tests/support/matchers.h"
#include "tests/support/test_pool.h"

namespace kvsafe {
namespace {

Bytes bytes_at(const Runs& runs) {
  Bytes bytes;
  for (const auto run : runs) bytes.insert(bytes.end(), run.begin(), run.end());
  return bytes;
}

PoolSpec nhd_pool() {
  PoolSpec spec;
  spec.planes[0].head_stride = 8;
  spec.planes[0].token_stride = 16;
  return spec;
}

TEST(Runs, HoldEachBlockInTheOrderAskedWhateverTheStrides) {
  for (const PoolSpec& spec : {PoolSpec(), nhd_pool()}) {
    TestPool pool(spec);
    Lease lease = pool.claim(prompt_of(7));
    pool.write(lease, pool.all(0, 7));
    const Slots slots = must(pool.seal(lease, pool.all(0, 7)))->slots({{0, 1}, {0, 7}});
    Runs by_head;
    Runs by_position;
    for (const Range block : {Range{0, 4}, Range{4, 7}}) {
      for (uint64_t index = 0; index < 2 * block.size(); ++index) {
        by_head.push_back(
            pool.head(lease, 0, block.begin + index % block.size(), index / block.size()));
        by_position.push_back(pool.head(lease, 0, block.begin + index / 2, index % 2));
      }
    }
    EXPECT_EQ(bytes_at(slots.runs(Order::kCanonical)), bytes_at(by_head));
    EXPECT_EQ(bytes_at(slots.runs(Order::kByPosition)), bytes_at(by_position));
  }
}

TEST(Runs, JoinNeighbouringPagesAndLeaveOutTheTail) {
  const auto sizes = [](const PoolSpec& spec, Order order) {
    TestPool pool(spec);
    Lease lease = pool.claim(prompt_of(11));
    pool.write(lease, pool.all(0, 11));
    const Slots slots = must(pool.seal(lease, pool.all(0, 11)))->slots({{0, 1}, {0, 11}});
    std::vector<size_t> found;
    for (const auto run : slots.runs(order)) found.push_back(run.size());
    return found;
  };
  using Sizes = std::vector<size_t>;
  EXPECT_EQ(sizes({}, Order::kCanonical), Sizes({2 * 64 + 24, 24}));
  EXPECT_EQ(sizes(nhd_pool(), Order::kByPosition), Sizes({size_t{11} * 16}));
}

class Landed : public testing::Test {
 protected:
  Landed() {
    Lease from = source.claim(prompt_of(10));
    source.write(from, whole);
    const auto seal = must(source.seal(from, whole));
    bytes = bytes_at(seal->slots(whole).runs(Order::kCanonical));
    checksums = seal->manifest(whole).checksums;
  }

  // As a carrier would, a few bytes at a time, saying so of the first `noted_bytes`.
  void land(const Bytes& from, uint64_t noted_bytes) const {
    uint64_t count = 0;
    for (const auto run : intake->begin_landing().runs(Order::kCanonical)) {
      for (std::byte& byte : run) {
        byte = from[count++];
        if (count <= noted_bytes) intake->note_landed(count);
      }
    }
  }

  Status verify() {
    Status verdict = fail(Code::kInternal, "no verdict");
    Intake::verify(std::exchange(intake, {}), checksums,
                   [&](Status given) { verdict = std::move(given); });
    return verdict;
  }

  void start_again() {
    arrival.reset();
    lease = destination.claim(prompt_of(10));
    arrival = must(Arrival::begin(lease, whole));
    intake = std::make_shared<Intake>(arrival, whole);
  }

  TestPool source;
  TestPool destination{nhd_pool()};
  const Region whole = source.all(0, 10);
  Bytes bytes;
  Checksums checksums;
  Lease lease = destination.claim(prompt_of(10));
  std::shared_ptr<Arrival> arrival = must(Arrival::begin(lease, whole));
  std::shared_ptr<Intake> intake = std::make_shared<Intake>(arrival, whole);
};

TEST_F(Landed, BytesPassWhetherAllSomeOrNoneWereHashedEarly) {
  for (const size_t noted_bytes : {bytes.size(), bytes.size() - 1, size_t{0}}) {
    land(bytes, noted_bytes);
    EXPECT_TRUE(is_ok(verify()));
    EXPECT_TRUE(is_ok(arrival->commit()));
    EXPECT_TRUE(destination.holds_fill(lease, whole));
    start_again();
  }
}

TEST_F(Landed, AnyWrongByteFailsAndThePartIsZeroed) {
  for (size_t index = 0; index < bytes.size(); ++index) {
    Bytes damaged = bytes;
    damaged[index] ^= std::byte{1};
    land(damaged, index % 2 == 0 ? bytes.size() : index);
    ASSERT_TRUE(is_error(verify(), Code::kIntegrity)) << index;
    ASSERT_FALSE(arrival->commit());
    ASSERT_TRUE(destination.holds_zeros(lease, whole));
    start_again();
  }
}

TEST_F(Landed, SecondTryIsJudgedByItsOwnBytes) {
  const Bytes wrong(bytes.size(), std::byte{7});
  land(wrong, 100);
  land(bytes, bytes.size());
  EXPECT_TRUE(is_ok(verify()));

  start_again();
  land(bytes, bytes.size());
  land(wrong, 0);
  EXPECT_TRUE(is_error(verify(), Code::kIntegrity));
}

TEST_F(Landed, PartThatIsDroppedUnverifiedIsZeroedAndHoldsItsPagesUntilThen) {
  land(bytes, bytes.size());
  arrival.reset();
  EXPECT_TRUE(is_error(lease.begin_write(whole), Code::kInvalidState));
  intake.reset();
  EXPECT_TRUE(destination.holds_zeros(lease, whole));
  EXPECT_TRUE(is_ok(lease.begin_write(whole)));
}

TEST(Intake, NeverReadsADevicesMemoryAndPinsItUntilItIsZeroed) {
  TestPool pool({.on_device = true});
  {
    Lease lease = pool.claim(prompt_of(8));
    Intake intake(must(Arrival::begin(lease, pool.all(0, 8))), pool.all(0, 8));
    intake.begin_landing();
    intake.note_landed(intake.size_bytes());
  }
  EXPECT_EQ(pool->counts().quarantined, 2 * toy::kGroupCount);
  EXPECT_TRUE(pool.run_device());
  EXPECT_EQ(pool->counts().in_use, 0U);
}

}  // namespace
}  // namespace kvsafe
