// The ledger of a pool whose host picks the pages.

#include "tests/embedding/guest.h"

namespace kvsafe::embedding {
namespace {

class Picking : public testing::Test {
 protected:
  static void trim(Request& request, size_t first, size_t end) {
    cli::call(kvsafe_lease_trim_pages, request.lease.get(), 0, first, end);
    request.tables[0].resize(std::min(end, request.tables[0].size()));
    std::fill_n(request.tables[0].begin(), first, KVSAFE_NO_PAGE);
  }

  static void truncate(Request& request, uint64_t count) {
    cli::call(kvsafe_lease_truncate, request.lease.get(), count);
    request.computed = count;
  }

  Guest guest{{}};
  const Tokens prompt = count_up(10);
};

TEST_F(Picking, APageThatIsOwnedPinnedOrReservedIsRefusedAndNothingIsTaken) {
  Request& first = guest.prefill(prompt, {5, 2, 9});
  Request& second = guest.claim(prompt, "bob");
  EXPECT_REFUSED(Guest::add(second, {3, 2}), KVSAFE_E_OWNERSHIP, "page 2 is not free");
  EXPECT_REFUSED(Guest::add(second, {3, 3}), KVSAFE_E_OWNERSHIP, "twice");
  EXPECT_REFUSED(Guest::add(second, {3, 0}), KVSAFE_E_OWNERSHIP, "reserved");
  EXPECT_REFUSED(Guest::add(second, {3, 16}), KVSAFE_E_OWNERSHIP, "out of range");
  EXPECT_REFUSED(Guest::add(second, {KVSAFE_NO_PAGE}), KVSAFE_E_INVALID_ARGUMENT, "no window");
  EXPECT_REFUSED(Guest::add(first, {1, 3, 4, 6, 7, 8}), KVSAFE_E_CONTEXT_EXCEEDED, "36");
  EXPECT_EQ(guest.stats().pages_in_use, 3U);

  Pin pin = Pin::create(kvsafe_pin_read, first.lease.get(), nullptr);
  first.lease = {};
  EXPECT_REFUSED(Guest::add(second, {3, 2}), KVSAFE_E_POOL_FULL, "quarantined");
  EXPECT_TRUE(guest.is_exact(first, 10));
  pin = {};
  guest.await_quarantined(0);
  Guest::add(second, {3, 2});
}

TEST_F(Picking, APageIsZeroedWhenItPassesToAnotherScope) {
  guest.release(guest.prefill(prompt, {5, 2, 9}));
  Guest::add(guest.claim(count_up(4, 7)), {5});
  EXPECT_FALSE(guest.is_filled(5, {}));
  Guest::add(guest.claim(prompt, "bob"), {2, 3});
  EXPECT_TRUE(guest.is_filled(2, {}) && guest.is_filled(3, {}));
  EXPECT_TRUE(guest.is_filled(4, kPoison));

  // Requests without a tenant are strangers to each other.
  guest.release(guest.prefill(count_up(4), {6}, ""));
  Guest::add(guest.claim(count_up(4), ""), {6});
  EXPECT_TRUE(guest.is_filled(6, {}));
}

TEST_F(Picking, AnIncomingPageIsZeroedOnlyIfNoTransferFillsIt) {
  Request& abandoned = guest.claim(count_up(4), "bob");
  Guest::add(abandoned, {1}, 0, KVSAFE_PAGES_INCOMING);
  EXPECT_TRUE(guest.is_filled(1, kPoison));
  guest.release(abandoned);
  // It is of the same scope, but the page still has what came before that.
  Guest::add(guest.claim(count_up(4), "bob"), {1});
  EXPECT_TRUE(guest.is_filled(1, {}));

  Request& computed = guest.claim(count_up(4), "bob");
  Guest::add(computed, {2}, 0, KVSAFE_PAGES_INCOMING);
  Step step = guest.plan({{&computed, 4}});
  guest.pin(step);
  EXPECT_TRUE(guest.is_filled(2, {}));
}

TEST_F(Picking, APrefixIsSharedWhileItsWriterLivesAndRevivedAfterwards) {
  Request& writer = guest.prefill(prompt, {5, 2, 9});
  Tokens longer = count_up(8);
  longer.insert(longer.end(), {1, 2, 3});
  const auto read_on = [&](uint32_t own_page) -> Request& {
    Request& reader = guest.claim(longer);
    Guest::share(reader, {5, 2});
    Guest::add(reader, {own_page});
    reader.computed = 8;
    guest.compute(reader, 3);
    EXPECT_TRUE(guest.is_readable(reader, 11) && guest.is_exact(reader, 11));
    return reader;
  };
  Request& reader = read_on(3);
  guest.release(writer);
  EXPECT_TRUE(guest.is_readable(reader, 11));
  EXPECT_REFUSED(Guest::add(guest.claim(prompt), {5}), KVSAFE_E_OWNERSHIP, "not free");
  guest.release(reader);
  EXPECT_EQ(guest.stats().pages_cached, 2U);
  guest.seal(read_on(4));
}

TEST_F(Picking, AHitThatIsOfAnotherScopePlaceOrPromptIsRefused) {
  for (const bool is_live : {true, false}) {
    Request& writer = guest.prefill(prompt, {5, 2, 9});
    if (!is_live) guest.release(writer);
    const auto refused = [&](const Tokens& tokens, const char* tenant, const Pages& pages,
                             const char* why) {
      return is_refused([&] { Guest::share(guest.claim(tokens, tenant), pages); },
                        KVSAFE_E_OWNERSHIP, why);
    };
    EXPECT_TRUE(refused(prompt, "bob", {5}, "another scope"));
    EXPECT_TRUE(refused(prompt, "", {5}, "no tenant"));
    EXPECT_TRUE(refused(prompt, "alice", {2}, "another place"));
    EXPECT_TRUE(refused(prompt, "alice", {5, 7}, "it is free"));
    EXPECT_TRUE(refused(count_up(12), "alice", {5, 2, 9}, is_live ? "tokens" : "it is free"));
    for (size_t position = 0; position < 8; ++position) {
      Tokens changed = prompt;
      ++changed[position];
      EXPECT_TRUE(refused(changed, "alice", {5, 2}, "tokens"));
    }
    if (is_live) guest.release(writer);
  }
  // The engine's cache still lists a page that it has since given to another request.
  guest.release(guest.prefill(count_up(4, 7), {5}));
  EXPECT_REFUSED(Guest::share(guest.claim(prompt), {5}), KVSAFE_E_OWNERSHIP, "tokens");
}

TEST_F(Picking, EveryEarlierTokenCountsEvenIfItsPageIsBehindAWindow) {
  Guest windowed({.groups = {{.window_tokens = 128}}, .page_tokens = 128, .context_tokens = 1024});
  const Tokens tokens = count_up(640);
  windowed.release(windowed.prefill(tokens, {1, 2, 3, 4, 5}));
  const Pages last = {KVSAFE_NO_PAGE, KVSAFE_NO_PAGE, KVSAFE_NO_PAGE, KVSAFE_NO_PAGE, 5};
  Request& reader = windowed.claim(tokens);
  Guest::share(reader, last);
  EXPECT_TRUE(windowed.is_readable(reader, 640));
  for (const size_t position : {0, 255, 256, 511, 512, 639}) {
    Tokens changed = tokens;
    ++changed[position];
    EXPECT_REFUSED(Guest::share(windowed.claim(changed), last), KVSAFE_E_OWNERSHIP, "tokens");
  }
}

TEST_F(Picking, AReplyIsSharedOnceItsTokensAreKnown) {
  Request& turn = guest.prefill(count_up(6), {1, 2});
  turn.tokens = count_up(8);
  guest.compute(turn, 2);
  Request& next = guest.claim(prompt);
  EXPECT_REFUSED(Guest::share(next, {1, 2}), KVSAFE_E_OWNERSHIP, "not all known");
  cli::call(kvsafe_lease_add_tokens, turn.lease.get(), &turn.tokens[6], 2);
  Guest::share(next, {1, 2});
  EXPECT_TRUE(guest.is_readable(next, 8) && guest.is_exact(next, 8));
}

TEST_F(Picking, ADuplicateGivesWayToTheSharedPage) {
  guest.prefill(prompt, {1, 2, 3});
  Request& twin = guest.prefill(prompt, {4, 5, 6});
  Guest::share(twin, {1, 2});
  guest.await_quarantined(0);
  EXPECT_TRUE(guest.is_readable(twin, 10));
  Guest::add(guest.claim(prompt, "bob"), {4, 5});
  EXPECT_TRUE(guest.is_exact(twin, 10));
}

TEST_F(Picking, AStaleTableCannotUseAPageThatWasGivenUp) {
  guest.release(guest.prefill(prompt, {5, 6, 7}));
  Request& request = guest.prefill(prompt, {1, 2, 3});
  Guest::add(request, {4});
  const Pin pin = Pin::create(kvsafe_pin_read, request.lease.get(), nullptr);
  Guest::share(request, {5});
  trim(request, 0, 3);
  request.tables[0] = {1, 2, 3};
  EXPECT_REFUSED(Guest::check(request, 10), KVSAFE_E_OWNERSHIP, "page 1");
  request.tables[0] = {5, 2, 3, 4};
  EXPECT_REFUSED(Guest::check(request, 10), KVSAFE_E_OWNERSHIP, "given up");
}

TEST_F(Picking, APageThatAnotherLeaseWaitsForCannotBeTrimmed) {
  Request& writer = guest.claim(prompt);
  Guest::add(writer, {1});
  Guest::share(guest.claim(prompt), {1});
  EXPECT_REFUSED(trim(writer, 0, 0), KVSAFE_E_INVALID_STATE, "another lease");
}

TEST_F(Picking, ATokenThatWasAddedAsFinalCannotBeTruncated) {
  Request& request = guest.prefill(count_up(2), {1});
  request.tokens = count_up(4);
  cli::call(kvsafe_lease_add_tokens, request.lease.get(), &request.tokens[2], 1);
  guest.compute(request, 2);
  Guest::await_pin_count(request);
  EXPECT_REFUSED(truncate(request, 2), KVSAFE_E_INVALID_STATE, "final");
  truncate(request, 3);
}

TEST_F(Picking, TruncatingDoesNotExcuseWhatAnAbandonedWriteLeft) {
  Request& request = guest.prefill(count_up(2), {1});
  request.tokens = count_up(4);
  {
    Step abandoned = guest.plan({{&request, 2}});
    guest.pin(abandoned);
  }
  Guest::await_pin_count(request);
  truncate(request, 1);
  EXPECT_REFUSED(guest.compute(request, 2), KVSAFE_E_INVALID_STATE, "abandoned");
  guest.compute(request, 3);
  truncate(request, 2);
  guest.compute(request, 1);
}

TEST_F(Picking, RejectedDraftsAreUnreadableUntilTheyAreWrittenAgain) {
  Request& request = guest.prefill(count_up(6), {1, 2, 3});
  request.tokens = count_up(11);
  guest.compute(request, 5);
  EXPECT_REFUSED(trim(request, 0, 2), KVSAFE_E_INVALID_STATE, "truncate");
  truncate(request, 7);
  EXPECT_TRUE(guest.is_readable(request, 7));
  EXPECT_REFUSED(Guest::check(request, 8), KVSAFE_E_OWNERSHIP, "3 written slots");
  trim(request, 0, 2);
  request.tokens[7] = 1;
  guest.compute(request, 1);
  EXPECT_TRUE(guest.is_readable(request, 8) && guest.is_exact(request, 8));
  guest.await_quarantined(0);
  EXPECT_EQ(guest.stats().pages_in_use, 2U);
}

TEST_F(Picking, WhatIsSharedOrSealedCannotBeTruncatedOrRewritten) {
  Request& writer = guest.prefill(prompt, {1, 2, 3});
  {
    const Seal seal = guest.seal(writer);
    EXPECT_REFUSED(truncate(writer, 9), KVSAFE_E_INVALID_STATE, "seal");
  }
  Guest::await_pin_count(writer);
  Request& reader = guest.claim(prompt);
  Guest::share(reader, {1, 2});
  EXPECT_REFUSED(truncate(writer, 7), KVSAFE_E_INVALID_STATE, "shared");
  EXPECT_REFUSED(truncate(reader, 7), KVSAFE_E_INVALID_STATE, "shared");
  reader.computed = 7;
  EXPECT_REFUSED(guest.compute(reader, 1), KVSAFE_E_INVALID_STATE, "already written");
  truncate(writer, 8);
}

TEST_F(Picking, APageBehindTheWindowReturnsOnceNothingCanReadIt) {
  Guest windowed({.groups = {{.window_tokens = 5}}});
  Request& request = windowed.prefill(prompt, {1, 2, 3});
  Seal seal = windowed.seal(request);
  trim(request, 1, SIZE_MAX);
  EXPECT_TRUE(windowed.is_readable(request, 10));
  EXPECT_REFUSED(Guest::check(request, 7), KVSAFE_E_OWNERSHIP, "given up");
  Request& next = windowed.claim(prompt, "bob");
  EXPECT_REFUSED(Guest::add(next, {1}), KVSAFE_E_POOL_FULL, "quarantined");

  // A later pin never knew that page.
  const Pin later = Pin::create(kvsafe_pin_read, request.lease.get(), nullptr);
  seal = {};
  windowed.await_quarantined(0);
  Guest::add(next, {1});
  EXPECT_REFUSED(trim(guest.prefill(prompt, {1, 2, 3}), 1, 3), KVSAFE_E_INVALID_ARGUMENT, "window");
}

TEST_F(Picking, AnOverlaidPageServesOneGroupAtATime) {
  Guest overlaid(
      {.tensors = {{0}, {1}}, .groups = {{}, {}}, .context_tokens = 8, .is_overlaid = true});
  Request& request = overlaid.claim(count_up(4));
  Guest::add(request, {1}, 0);
  EXPECT_REFUSED(Guest::add(request, {1}, 1), KVSAFE_E_OWNERSHIP, "not free");
  Guest::add(request, {2}, 1);
  overlaid.compute(request, 4);
  std::swap(request.tables[0], request.tables[1]);
  EXPECT_REFUSED(Guest::check(request, 4), KVSAFE_E_OWNERSHIP, "page 2");
  EXPECT_REFUSED(Guest::share(overlaid.claim(count_up(4)), {2}), KVSAFE_E_OWNERSHIP, "place");
}

}  // namespace
}  // namespace kvsafe::embedding
