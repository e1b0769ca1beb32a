#include <algorithm>
#include <optional>
#include <thread>

#include "pool/cache_keeper.h"
#include "tests/support/matchers.h"
#include "tests/support/sim_loop.h"
#include "tests/support/test_pool.h"

namespace kvsafe {
namespace {

class Leasing : public testing::Test {
 protected:
  static std::vector<uint32_t> table_of(const Lease& lease, size_t group = 0) {
    std::vector<uint32_t> table;
    lease.append_pages(group, {0, lease.page_count()}, table);
    return table;
  }

  Lease written(const Prompt& prompt) {
    Lease lease = pool.claim(prompt);
    pool.write(lease, pool.all(0, prompt.tokens.size()));
    return lease;
  }

  // Its full pages, which the cache then lets go of.
  SharedPages shared(Prompt prompt) {
    Lease lease = written(prompt);
    keeper.open({}, lease, {}, [](const Result<uint64_t>& /*cached_count*/) {});
    keeper.close({}, CacheKeeper::Keep::kShared);
    clock.run_for({});
    prompt.tokens.push_back(0);
    SharedPages pages = cache.find(prompt).resident;
    cache.purge(prompt.scope.tenant);
    return pages;
  }

  void TearDown() override {
    EXPECT_TRUE(is_ok(pool->audit()));
    EXPECT_EQ(pool->counts().in_use, 0U);
    EXPECT_EQ(pool->counts().quarantined, 0U);
  }

  TestPool pool{{.context_tokens = 24, .pool_tokens = 32}};  // Eight pages in each of two groups.
  SimClock clock;
  const std::shared_ptr<SimLoop> loop = clock.make_loop();
  PrefixCache cache{*loop, *pool, nullptr};
  CacheKeeper keeper{*loop, cache};
};

TEST_F(Leasing, ClaimIsAllOrNothingAndAFailedOneKeepsItsAdmission) {
  std::optional<Lease> first = pool.claim(prompt_of(17));
  Accepted accepted = pool.admit(prompt_of(13));
  const auto claim = [&] { return pool->claim(std::move(accepted), 13); };
  EXPECT_TRUE(is_error(claim(), Code::kPoolFull, {"4 pages", "3 of 8"}));
  EXPECT_EQ(pool->counts().allocated_total, 10U);
  first.reset();
  EXPECT_TRUE(is_ok(claim()));
  EXPECT_THROW(std::ignore = claim(), std::logic_error);
}

TEST_F(Leasing, LeaseGrowsUpToTheContextAndKeepsItsPages) {
  Lease lease = written(prompt_of(6));
  const Lease neighbour = pool.claim(prompt_of(12));
  const std::vector<uint32_t> before = table_of(lease);
  EXPECT_TRUE(is_error(lease.begin_write(pool.all(6, 7)), Code::kInvalidArgument));
  EXPECT_TRUE(is_error(lease.grow(25), Code::kContextExceeded));
  EXPECT_TRUE(is_error(lease.grow(24), Code::kPoolFull));
  must(lease.grow(20));
  pool.write(lease, pool.all(6, 20));
  EXPECT_TRUE(std::ranges::equal(before, std::span(table_of(lease).data(), 2)));
  EXPECT_TRUE(pool.is_readable(lease, 20));
}

TEST_F(Leasing, CheckRefusesEveryWrongTable) {
  const std::vector<uint32_t> stale = table_of(written(prompt_of(24)));
  const Lease mine = written(prompt_of(10));
  const Lease twin = written(prompt_of(10));
  const std::vector<uint32_t> table = table_of(mine);
  EXPECT_TRUE(is_ok(mine.check(0, table, 10)));

  const std::vector<std::vector<uint32_t>> wrong = {table_of(twin),
                                                    {table[1], table[0], table[2]},
                                                    {table[0], table[0], table[2]},
                                                    {table[0], table[1]},
                                                    {table[0], table[1], 7},
                                                    {table[0], table[1], UINT32_MAX},
                                                    stale};
  for (const auto& entries : wrong) {
    EXPECT_TRUE(is_error(mine.check(0, entries, 10), Code::kOwnership));
  }
  EXPECT_TRUE(is_error(mine.check(0, table, 11), Code::kOwnership, {"2 written slots, but 3"}));
}

TEST(LongTable, CheckNoticesAWrongOwnerPlaceOrCountAtEveryEntry) {
  constexpr uint64_t kPages = 11;
  constexpr uint64_t kTokens = 4 * kPages;
  for (uint64_t entry = 0; entry < kPages; ++entry) {
    TestPool pool;
    const auto table_after_writing = [&](Lease& lease, Range missing) {
      for (const Range part : {Range{0, missing.begin}, Range{missing.end, kTokens}}) {
        if (!part.empty()) pool.write(lease, pool.all(part.begin, part.end));
      }
      std::vector<uint32_t> table;
      lease.append_pages(0, {0, kPages}, table);
      return table;
    };
    Lease mine = pool.claim(prompt_of(kTokens));
    Lease holed = pool.claim(prompt_of(kTokens));
    Lease twin = pool.claim(prompt_of(kTokens));
    const auto table = table_after_writing(mine, {});
    EXPECT_TRUE(is_ok(mine.check(0, table, kTokens)));

    const std::string name = fmt::format("entry {} of group", entry);
    for (const uint32_t page :
         {table_after_writing(twin, {})[entry], table[(entry + 1) % kPages], 64U, UINT32_MAX}) {
      auto wrong = table;
      wrong[entry] = page;
      EXPECT_TRUE(is_error(mine.check(0, wrong, kTokens), Code::kOwnership, {name}));
    }
    const auto holed_table = table_after_writing(holed, {4 * entry + 3, 4 * entry + 4});
    EXPECT_TRUE(
        is_error(holed.check(0, holed_table, kTokens), Code::kOwnership, {name, "3 written"}));
  }
}

TEST_F(Leasing, CheckCoversTheSharedPagesBeforeThePrivateOnes) {
  const SharedPages prefix = shared(prompt_of(8));
  Lease lease = must(pool->claim(pool.admit(prompt_of(16)), 16, prefix));
  pool.write(lease, pool.all(8, 16));
  std::vector<uint32_t> table = table_of(lease);
  EXPECT_TRUE(is_ok(lease.check(0, table, 16)));
  table[1] = table[0];
  EXPECT_TRUE(is_error(lease.check(0, table, 16), Code::kOwnership, {"entry 1 of group"}));
}

TEST_F(Leasing, AppenderZeroesEachTailAndMakesOnlyCommittedSlotsReadable) {
  Lease lease = pool.claim(prompt_of(12));
  pool.write(lease, pool.all(0, 2));
  EXPECT_TRUE(is_error(lease.begin_appending(1), Code::kInvalidState, {"already written"}));
  Appender appender = must(lease.begin_appending(2));
  appender.begin(3);
  EXPECT_EQ(std::ranges::count(pool.head(lease, 2, 7), std::byte{0}), 8);
  EXPECT_THROW(appender.begin(1), std::logic_error);
  pool.fill(lease, pool.all(2, 5));
  EXPECT_FALSE(pool.is_readable(lease, 3));
  appender.commit();
  appender.begin(1);
  EXPECT_TRUE(pool.holds_fill(lease, pool.all(0, 5)));
  EXPECT_TRUE(pool.is_readable(lease, 5));
  EXPECT_FALSE(pool.is_readable(lease, 6));
  appender.commit();
  EXPECT_THROW(appender.begin(7), std::logic_error);
}

TEST_F(Leasing, AppenderPinsItsPagesAndNobodyElseWritesWhatItLeft) {
  std::optional<Lease> lease = pool.claim(prompt_of(12));
  must(lease->begin_appending(0)).begin(3);
  EXPECT_TRUE(is_error(lease->begin_write(pool.all(0, 1)), Code::kInvalidState));
  EXPECT_TRUE(is_error(lease->begin_appending(8), Code::kInvalidState));

  lease = pool.claim(prompt_of(4));
  const Appender appender = must(lease->begin_appending(0));
  lease.reset();
  EXPECT_EQ(pool->counts().quarantined, 2U);
}

TEST_F(Leasing, ReusedPageIsUnreadableUntilItsNewOwnerWritesIt) {
  const std::vector<uint32_t> table = table_of(written(prompt_of(8)));
  const Lease next = pool.claim(prompt_of(8, 1, "bob"));
  ASSERT_EQ(table_of(next), table);
  EXPECT_FALSE(pool.is_readable(next, 1));
}

TEST_F(Leasing, SlotIsReadableOnlyOnceEveryPlaneOfItsGroupIsCommitted) {
  Lease lease = pool.claim(prompt_of(8));
  pool.write(lease, {{0, 1}, {0, 8}});
  pool.write(lease, {{2, 3}, {0, 8}});
  EXPECT_FALSE(lease.check(0, table_of(lease, 0), 1));
  EXPECT_TRUE(is_ok(lease.check(1, table_of(lease, 1), 8)));
  std::ignore = must(lease.begin_write({{1, 2}, {0, 8}}));  // Dropped without a commit.
  EXPECT_FALSE(pool.is_readable(lease, 1));
  pool.write(lease, {{1, 2}, {0, 5}});
  EXPECT_TRUE(pool.is_readable(lease, 5));
  EXPECT_FALSE(pool.is_readable(lease, 6));
}

TEST_F(Leasing, SlotHasOneWriterOnceAndPagesFillInOrder) {
  Lease lease = pool.claim(prompt_of(12));
  pool.write(lease, pool.all(0, 2));
  EXPECT_TRUE(
      is_error(lease.begin_write(pool.all(1, 3)), Code::kInvalidState, {"already written"}));
  EXPECT_TRUE(is_error(lease.begin_write(pool.all(3, 4)), Code::kInvalidState, {"follow"}));
  const WritePin pin = must(lease.begin_write(pool.all(2, 6)));
  EXPECT_TRUE(is_error(lease.begin_write({{1, 2}, {4, 8}}), Code::kInvalidState, {"write pin"}));
  EXPECT_TRUE(is_error(lease.begin_write({{0, 4}, {8, 12}}), Code::kInvalidArgument));
  EXPECT_TRUE(is_error(lease.begin_write(pool.all(8, 8)), Code::kInvalidArgument));
  EXPECT_TRUE(is_ok(lease.begin_write(pool.all(8, 12))));
}

TEST_F(Leasing, StartingAPageZeroesItsTailAndContinuingItKeepsItsHead) {
  Lease lease = pool.claim(prompt_of(8));
  pool.write(lease, pool.all(0, 5));
  pool.write(lease, pool.all(5, 6));
  EXPECT_TRUE(pool.holds_fill(lease, pool.all(0, 6)));
  for (uint64_t plane = 0; plane < 3; ++plane) {
    EXPECT_EQ(std::ranges::count(pool.head(lease, plane, 7), std::byte{0}), 8);
  }
}

TEST_F(Leasing, AbandonedWriteNeverLeavesItsBytesInAPagesTail) {
  Lease lease = pool.claim(prompt_of(8));
  pool.write(lease, pool.all(0, 1));
  pool.fill(lease, must(lease.begin_write(pool.all(1, 8))).region());
  EXPECT_TRUE(is_error(lease.begin_write(pool.all(1, 3)), Code::kInvalidState, {"abandoned"}));
  EXPECT_TRUE(is_error(lease.begin_appending(1), Code::kInvalidState, {"abandoned"}));
  pool.write(lease, pool.all(1, 5));
  pool.write(lease, pool.all(5, 6));
  EXPECT_EQ(std::ranges::count(pool.head(lease, 0, 6), std::byte{0}), 8);
}

TEST_F(Leasing, PagesOfAnEndedLeaseAreQuarantinedUntilItsLastPinGoes) {
  int times_told = 0;
  pool->when_pages_freed([&] { ++times_told; });
  std::optional<Lease> lease = pool.claim(prompt_of(24));
  Pin reader = lease->pin();
  std::optional<WritePin> writer = must(lease->begin_write(pool.all(0, 4)));
  lease.reset();
  reader.reset();
  EXPECT_EQ(pool->counts().quarantined, 12U);
  EXPECT_TRUE(is_error(pool->claim(pool.admit(prompt_of(12)), 12), Code::kPoolFull));
  EXPECT_EQ(times_told, 0);
  std::thread([&] { writer.reset(); }).join();
  EXPECT_EQ(times_told, 1);
}

TEST_F(Leasing, SharedPagesOutliveTheirFirstOwnerAndAreReadOnly) {
  const SharedPages prefix = shared(prompt_of(10));
  ASSERT_EQ(prefix.size(), 2U);
  EXPECT_EQ(pool->counts().in_use, 4U);

  Lease first = must(pool->claim(pool.admit(prompt_of(10)), 10, prefix));
  const Lease longer = must(pool->claim(pool.admit(prompt_of(13)), 13, prefix));
  EXPECT_EQ(pool->counts().in_use, 10U);
  EXPECT_TRUE(pool.is_readable(longer, 8));
  EXPECT_TRUE(pool.holds_fill(first, pool.all(0, 8)));
  EXPECT_TRUE(is_error(first.begin_write(pool.all(4, 10)), Code::kInvalidState));
  pool.write(first, pool.all(8, 10));
  EXPECT_TRUE(pool.is_readable(first, 10));

  const Lease outsider = pool.claim(prompt_of(8));
  EXPECT_TRUE(
      is_error(outsider.check(0, std::span(table_of(first).data(), 2), 8), Code::kOwnership));
}

TEST_F(Leasing, PurgedPageIsZeroedWhenFreedUnlessTheHostHasTakenItsMemoryBack) {
  for (const bool is_given_up : {false, true}) {
    SharedPages prefix = shared(prompt_of(5));
    const auto bytes = pool.head(must(pool->claim(pool.admit(prompt_of(5)), 5, prefix)), 0, 0);
    if (is_given_up) pool->give_up_memory();
    prefix.clear();
    EXPECT_EQ(std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes), !is_given_up);
  }
}

TEST_F(Leasing, SharedPagesGoOnlyToTheSameScopeAndEveryTokenFromPositionZero) {
  const Prompt prompt = prompt_of(8);
  Prompt other_start = prompt;
  other_start.tokens[0] ^= 1;
  const SharedPages prefix = shared(prompt);
  const SharedPages other_prefix = shared(other_start);
  const auto refused = [&](const Prompt& asking, const SharedPages& pages) {
    return is_error(pool->claim(pool.admit(asking), asking.tokens.size(), pages), Code::kOwnership);
  };
  EXPECT_TRUE(refused(prompt_of(8, 0, "bob"), prefix));
  EXPECT_TRUE(refused({{"ali", "ce"}, prompt.tokens}, prefix));
  EXPECT_TRUE(refused(other_start, prefix));
  EXPECT_TRUE(refused(prompt_of(7), prefix));
  EXPECT_TRUE(refused(prompt, {prefix[1]}));
  EXPECT_TRUE(refused(prompt, {prefix[0], other_prefix[1]}));  // The same tokens, in another past.
}

TEST(PageSet, AuditFindsAPageWithTwoOwnersThoughTheTotalsBalance) {
  PageSet set = must(PageSet::make(4, true, false));
  const PageIndex page = set.take(Owner{1}, 0);
  set.give_back(page, Owner{1});
  EXPECT_TRUE(is_ok(set.audit()));
  set.change_tag(page).owner = Owner{2};
  EXPECT_TRUE(is_error(set.audit(), Code::kInternal, {"page 0 is free 1 times"}));
  EXPECT_THROW(set.take(Owner{3}, 0), std::logic_error);
  set.give_back(page, Owner{1});
  EXPECT_TRUE(is_error(set.audit(), Code::kInternal, {"other than their owner"}));
}

}  // namespace
}  // namespace kvsafe
