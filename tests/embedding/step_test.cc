// One call that guards a whole step of the host's engine.

#include "tests/embedding/guest.h"

namespace kvsafe::embedding {
namespace {

class Steps : public testing::Test {
 protected:
  using Verdicts = std::vector<kvsafe_code>;

  Steps() {
    alice.tokens.push_back(1);
    Guest::add(bob, {7, 8});
  }

  Step plan() { return guest.plan({{&alice, 1}, {nullptr, 2}, {&bob, 6}}); }

  Guest guest{{}};
  Request& alice = guest.prefill(count_up(10), {5, 2, 9});
  Request& bob = guest.claim(count_up(6), "bob");
};

TEST_F(Steps, SlotsAreReadableOnlyOnceCommitted) {
  Step step = plan();
  step.slots[0][1] = 3;  // Padding may go to the reserved page.
  guest.pin(step);
  guest.run(step);
  EXPECT_FALSE(guest.is_readable(alice, 11) || guest.is_readable(bob, 1));
  Guest::commit(step);
  EXPECT_TRUE(guest.is_readable(alice, 11) && guest.is_exact(alice, 11));
  EXPECT_TRUE(guest.is_readable(bob, 6) && guest.is_exact(bob, 6));
}

TEST_F(Steps, AWrongTableOrSlotFailsItsRowAloneAndPinsNothing) {
  const std::vector<std::tuple<size_t, const char*, std::function<void(Step&)>>> faults = {
      {0, "page 7", [](Step& step) { step.pages[0][1] = 7; }},
      {0, "page 5", [](Step& step) { step.pages[0][1] = 5; }},
      {0, "page 4000", [](Step& step) { step.pages[0][0] = 4000; }},
      {0, "its own is 38", [](Step& step) { step.slots[0][0] = 37; }},
      {1, "padding", [](Step& step) { step.slots[0][2] = 20; }},
      {2, "its own is 33", [](Step& step) { step.slots[0][8] = 20; }},
      {2, "slot -1", [](Step& step) { step.slots[0][3] = -1; }},
      {2, "page 9", [](Step& step) { step.pages[0][2 * Step::kRowStride + 1] = 9; }}};
  for (const auto& fault : faults) {
    Step step = plan();
    std::get<2>(fault)(step);
    EXPECT_REFUSED(guest.pin(step), KVSAFE_E_OWNERSHIP, std::get<1>(fault));
    Verdicts expected(3, KVSAFE_OK);
    expected[std::get<0>(fault)] = KVSAFE_E_OWNERSHIP;
    EXPECT_EQ(step.verdicts, expected);
  }
  Guest::await_pin_count(alice);
  Step step = plan();
  guest.pin(step);
}

TEST_F(Steps, MalformedArgumentsAreNamed) {
  Step twice = guest.plan({{&alice, 1}, {&alice, 1}});
  EXPECT_REFUSED(guest.pin(twice), KVSAFE_E_INVALID_ARGUMENT, "same lease");
  EXPECT_EQ(twice.verdicts, Verdicts(2, KVSAFE_E_INVALID_ARGUMENT));
  Step short_mapping = plan();
  short_mapping.slots[0].pop_back();
  EXPECT_REFUSED(guest.pin(short_mapping), KVSAFE_E_INVALID_ARGUMENT, "8 slots");
  EXPECT_EQ(short_mapping.verdicts, Verdicts(3, KVSAFE_OK));
  Step step = plan();
  EXPECT_REFUSED(Guest({}).pin(step), KVSAFE_E_INVALID_HANDLE, "not of this pool");
  EXPECT_EQ(step.verdicts, (Verdicts{KVSAFE_E_INVALID_HANDLE, KVSAFE_OK, KVSAFE_E_INVALID_HANDLE}));
  cli::call(kvsafe_lease_release, bob.lease.get());
  EXPECT_REFUSED(guest.pin(step), KVSAFE_E_INVALID_HANDLE, "lease");
  EXPECT_EQ(step.verdicts, (Verdicts{KVSAFE_OK, KVSAFE_OK, KVSAFE_E_INVALID_HANDLE}));
}

TEST_F(Steps, AnEngineThatClaimsAWholePromptAndWritesOneTokenCannotSealOrReadIt) {
  Request& placeholder = guest.claim(count_up(16), "carol");
  guest.allocate(placeholder);
  guest.compute(placeholder, 1);
  EXPECT_REFUSED(guest.seal(placeholder), KVSAFE_E_INVALID_STATE, "position 1 is not written");
  placeholder.computed = 15;
  EXPECT_REFUSED(guest.compute(placeholder, 1), KVSAFE_E_OWNERSHIP, "1 written slots");
  EXPECT_TRUE(guest.is_filled(placeholder.tables[0].back(), {}));
}

TEST_F(Steps, ARowMayReadSharedPagesThatTheSameStepWrites) {
  Request& follower = guest.claim(count_up(6), "bob");
  Guest::share(follower, {7});
  Guest::add(follower, {3});
  follower.computed = 4;
  const kvsafe_region shared{sizeof shared, 0, 4};
  EXPECT_REFUSED(guest.seal(follower, &shared), KVSAFE_E_INVALID_STATE, "not written");
  EXPECT_REFUSED(guest.compute(follower, 2), KVSAFE_E_OWNERSHIP, "0 written slots");

  Step step = guest.plan({{&follower, 2}, {&bob, 3}});
  EXPECT_REFUSED(guest.pin(step), KVSAFE_E_OWNERSHIP, "3 written slots");
  step = guest.plan({{&follower, 2}, {&bob, 6}});
  step.slots[0].back() = 0;
  EXPECT_REFUSED(guest.pin(step), KVSAFE_E_OWNERSHIP, "2 of 2 rows");

  step = guest.plan({{&follower, 2}, {&bob, 6}});
  guest.pin(step);
  guest.run(step);
  Guest::commit(step);
  EXPECT_TRUE(guest.is_readable(follower, 6) && guest.is_exact(follower, 6));
}

TEST_F(Steps, ARequestThatEndsInMidStepKeepsItsPagesUntilTheStepDoes) {
  Step step = plan();
  guest.pin(step);
  bob.lease = {};
  Request& next = guest.claim(count_up(4), "carol");
  EXPECT_REFUSED(Guest::add(next, {7}), KVSAFE_E_POOL_FULL, "quarantined");
  guest.run(step);
  Guest::commit(step);
  guest.await_quarantined(0);
  Guest::add(next, {7});
  EXPECT_TRUE(guest.is_filled(7, {}));
}

TEST(States, AreReadAtTheirOwnLengthAloneAndLostWithAnAbandonedStep) {
  Guest guest({.groups = {{.flags = KVSAFE_GROUP_STATE}}});
  Request& request = guest.claim(count_up(10));
  Guest::add(request, {3});
  EXPECT_TRUE(guest.is_filled(3, {}));
  EXPECT_REFUSED(Guest::add(request, {4}), KVSAFE_E_INVALID_ARGUMENT, "one page");
  guest.compute(request, 6);
  guest.compute(request, 3);
  EXPECT_TRUE(guest.is_readable(request, 9) && guest.is_exact(request, 9));
  EXPECT_REFUSED(Guest::check(request, 6), KVSAFE_E_OWNERSHIP, "after 9 tokens, not 6");
  EXPECT_REFUSED(cli::call(kvsafe_lease_truncate, request.lease.get(), 6), KVSAFE_E_INVALID_STATE,
                 "state");
  EXPECT_REFUSED(Guest::share(guest.claim(count_up(10)), {3}), KVSAFE_E_OWNERSHIP, "never shared");
  Step padded = guest.plan({{nullptr, 1}});
  guest.pin(padded);
  padded.pages[0][0] = 3;
  EXPECT_REFUSED(guest.pin(padded), KVSAFE_E_OWNERSHIP, "padding goes to page 3");
  kvsafe_region so_far{sizeof so_far, 0, 6};
  EXPECT_REFUSED(guest.seal(request, &so_far), KVSAFE_E_INVALID_STATE, "taken in more");
  {
    so_far.position_count = 9;
    const Seal seal = guest.seal(request, &so_far);
    EXPECT_REFUSED(guest.compute(request, 1), KVSAFE_E_INVALID_STATE, "seal");
  }
  Guest::await_pin_count(request);

  Step abandoned = guest.plan({{&request, 1}});
  guest.pin(abandoned);
  abandoned.pin = {};
  Guest::await_pin_count(request);
  EXPECT_REFUSED(guest.compute(request, 1), KVSAFE_E_INVALID_STATE, "state is lost");
  EXPECT_REFUSED(guest.seal(request, &so_far), KVSAFE_E_INVALID_STATE, "taken in more");
}

}  // namespace
}  // namespace kvsafe::embedding
