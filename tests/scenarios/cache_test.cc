// The prefix cache: what is shared, with whom, and for how long.

#include <algorithm>

#include "pool/label.h"
#include "tests/support/cluster.h"

namespace kvsafe {
namespace {

class Caching : public CachingCluster {
 protected:
  uint64_t cached(SimNode& decode, const Prompt& prompt) {
    return serve(decode, prompt).account.cached_tokens;
  }

  static uint64_t count_words_other_than_blank(const SimNode& node) {
    const Layout& layout = node.pool->layout();
    uint64_t count = 0;
    for (const Plane& plane : layout.planes()) {
      const std::span words(reinterpret_cast<const uint64_t*>(plane.base),
                            layout.page_count() * plane.page_stride / sizeof(uint64_t));
      count += std::ranges::count_if(words, [](uint64_t word) { return word + 1 > 1; });
    }
    return count;
  }
};

TEST_F(Caching, SecondTurnReusesTheFirstsPromptAndReplyAndAsksNothingOfPrefill) {
  SimNode& prefill = start_prefill();
  SimNode& decode = start_decode();
  Prompt prompt = prompt_of(21);
  serve(decode, prompt, {.max_tokens = 12});
  const std::vector<Token>& reply = decode.replies.back().tokens;
  prompt.tokens.insert(prompt.tokens.end(), reply.begin(), reply.end());
  prompt.tokens.resize(prompt.tokens.size() + 5);
  const uint64_t step_count = prefill.runner.steps_started;

  const Outcome& second = serve(decode, prompt, {.max_tokens = 5});
  EXPECT_EQ(second.account.cached_tokens, 32U);
  EXPECT_EQ(second.delivery.verified_bytes, 0U);
  EXPECT_EQ(prefill.runner.steps_started, step_count);
}

TEST_F(Caching, DecodePullsOnlyWhatItLacksAndPrefillComputesOnlyWhatItLacks) {
  SimNode& prefill = start_prefill({.chunk_tokens = 4});
  SimNode& first = start_decode();
  SimNode& second = start_decode();
  serve(first, prompt_of(9));
  serve(second, prompt_of(33));
  const uint64_t step_count = prefill.runner.steps_started;

  const Outcome& outcome = serve(first, prompt_of(41));
  EXPECT_EQ(outcome.account.cached_tokens, 32U);
  EXPECT_EQ(outcome.delivery.verified_bytes, (40 - 8) * toy::kTokenBytes);
  EXPECT_EQ(prefill.runner.steps_started - step_count, 2U);
}

TEST_F(Caching, OnlyFullPagesThatMatchFromPositionZeroAreShared) {
  SimNode& decode = start_decode();
  serve(decode, prompt_of(19));
  EXPECT_EQ(cached(decode, prompt_of(19)), 16U);
  EXPECT_EQ(cached(decode, prompt_of(16)), 12U);  // Its last token's logits are needed.
  for (const uint64_t position : {0, 3, 4, 15}) {
    Prompt changed = prompt_of(19);
    changed.tokens[position] ^= 1;
    EXPECT_EQ(cached(decode, changed), round_down(position, 4));
  }
}

TEST_F(Caching, AnotherTenantGetsNoCachedTokenFromAnyTierAndWaitsAsLongAsAColdRun) {
  const NodeSpec spec{.pool = {.pool_tokens = 64, .offload_tokens = 256}};
  SimNode& prefill = start_prefill(spec);
  SimNode& decode = start_decode(spec);
  serve(decode, prompt_of(1));  // So that they are connected.
  const Outcome& cold = serve(decode, prompt_of(41));
  for (const char* tenant : {"bob", "carol", "", ""}) {  // By the second, Alice's are offloaded.
    const Outcome& other = serve(decode, prompt_of(41, 0, tenant));
    EXPECT_EQ(other.account.cached_tokens, 0U);
    EXPECT_EQ(other.delivery.verified_bytes, cold.delivery.verified_bytes);
    EXPECT_EQ(other.account.phases, cold.account.phases);
  }
  EXPECT_GT(prefill.stats().pages_offloaded, 0U);
  EXPECT_EQ(prefill.scheduler().restored_count() + decode.scheduler().restored_count(), 0U);
  EXPECT_EQ(cached(decode, prompt_of(41)), 40U);
}

TEST_F(Caching, TenantsShareOnlyIfBothNameTheSameGroup) {
  SimNode& decode = start_decode();
  const std::vector<Token> tokens = toy::prompt(9);
  serve(decode, {{"alice", "", "", "team"}, tokens});
  EXPECT_EQ(cached(decode, {{"bob", "", "", "team"}, tokens}), 8U);
  for (const Scope& outsider : std::vector<Scope>{
           {"alice"}, {"team"}, {"bob", "", "", "other"}, {"bob", "", "salt", "team"}}) {
    EXPECT_EQ(cached(decode, {outsider, tokens}), 0U);
  }
}

TEST_F(Caching, NothingIsKeptWithoutATenantOrOnANodeThatSharesNoPrefixes) {
  SimNode& decode = start_decode();
  SimNode& unsharing = start_decode({.shares_prefixes = false});
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(cached(decode, prompt_of(20, 0, "")), 0U);
    EXPECT_EQ(cached(unsharing, prompt_of(20)), 0U);
  }
  EXPECT_EQ(decode.stats().pages_cached + unsharing.stats().pages_cached, 0U);
}

TEST_F(Caching, LeastRecentlyUsedPagesGoFirstAndAPromptLosesItsEndBeforeItsStart) {
  SimNode& decode = start_decode({.pool = {.context_tokens = 32, .pool_tokens = 40}});
  serve(decode, prompt_of(17, 1));
  serve(decode, prompt_of(17, 2));
  serve(decode, prompt_of(17, 1));
  serve(decode, prompt_of(13, 3));
  EXPECT_EQ(cached(decode, prompt_of(17, 1)), 16U);
  EXPECT_EQ(cached(decode, prompt_of(17, 2)), 8U);
}

TEST_F(Caching, SourcePagesAreNotEvictedBeforeTheyAreSent) {
  SimNode& prefill = start_prefill({.pool = {.pool_tokens = 64}});
  SimNode& warming = start_decode();
  SimNode& slow = start_decode();
  serve(warming, prompt_of(41));
  const Reply& pulled = slow.submit(prompt_of(41), {.max_tokens = 3});
  run_until([&] { return prefill.stats().pages_in_use > 0; });
  slow.loop->set_frozen(true);

  const Reply& rival = warming.submit(prompt_of(61, 1, "bob"), {.max_tokens = 3});
  clock.run_for(1s);
  EXPECT_TRUE(rival.ends.empty());
  EXPECT_EQ(prefill.scheduler().cache().totals().evicted, 0U);
  slow.loop->set_frozen(false);
  EXPECT_EQ(await(pulled).account.cached_tokens, 40U);
  await(rival);
  EXPECT_TRUE(is_exact(pulled, prompt_of(41), {.max_tokens = 3}));
  EXPECT_TRUE(is_exact(rival, prompt_of(61, 1, "bob"), {.max_tokens = 3}));
}

TEST_F(Caching, KvThatFailsItsChecksumNeverEntersTheCache) {
  SimNode& prefill = start_prefill();
  SimNode& decode = start_decode();
  int chunk_count = 0;
  tamper_with<message::Data>(prefill, [&](message::Data& /*data*/, Frame& frame) {
    if (++chunk_count == 2) frame.payload[0] ^= std::byte{1};
    return true;
  });
  EXPECT_TRUE(ended_as(await(decode.submit(prompt_of(30), {.max_tokens = 2})), State::kFailed,
                       Code::kIntegrity));
  clock.run_for(1s);
  EXPECT_EQ(decode.stats().pages_cached, 0U);
  EXPECT_EQ(cached(decode, prompt_of(30)), 0U);
}

TEST_F(Caching, PageThatIsDamagedInThePrefillNodesCacheFailsOneRequestAndIsDropped) {
  SimNode& prefill = start_prefill();
  SimNode& first = start_decode();
  SimNode& second = start_decode();
  serve(first, prompt_of(13));
  *prefill.pool->layout().planes()[0].base ^= std::byte{1};
  EXPECT_TRUE(ended_as(await(second.submit(prompt_of(13), {.max_tokens = 2})), State::kFailed,
                       Code::kIntegrity));
  EXPECT_EQ(cached(second, prompt_of(13)), 0U);
}

TEST_F(Caching, PurgeZeroesOneTenantsPagesInEveryTierOfBothNodes) {
  const NodeSpec spec{.pool = {.pool_tokens = 64, .offload_tokens = 128}};
  SimNode& prefill = start_prefill(spec);
  SimNode& decode = start_decode(spec);
  for (const uint32_t seed : {1, 2, 3}) serve(decode, prompt_of(33, seed), {.max_tokens = 4});
  const auto of_another = decode.scheduler().purge("bob");
  run_until([&] { return of_another->awaited.empty(); });
  for (const SimNode* node : {&prefill, &decode}) {
    ASSERT_GT(node->stats().pages_offloaded, 0U);
    ASSERT_GT(count_words_other_than_blank(*node), 0U);
  }

  const auto purging = decode.scheduler().purge("alice");
  run_until([&] { return purging->awaited.empty(); });
  EXPECT_EQ(purging->unreached_count, 0U);
  for (const SimNode* node : {&prefill, &decode}) {
    EXPECT_EQ(node->stats().pages_cached + node->stats().pages_offloaded, 0U);
    EXPECT_EQ(count_words_other_than_blank(*node), 0U);
    const auto tier = node->pool->offload_tier()->bytes();
    EXPECT_EQ(std::ranges::count(tier, std::byte{0}), std::ssize(tier));
  }
  EXPECT_EQ(cached(decode, prompt_of(33, 3)), 0U);
}

TEST_F(Caching, PurgeSparesARunningRequestAndZeroesItsFullPagesWhenItEnds) {
  SimNode& decode = start_decode();
  serve(decode, prompt_of(16));
  const GenerateOptions options{.max_tokens = 12};
  const Reply& running = decode.submit(prompt_of(17), options);
  run_until([&] { return running.tokens.size() == 2; });
  decode.scheduler().purge("alice");
  await(running);
  clock.run_for(1s);
  EXPECT_TRUE(is_exact(running, prompt_of(17), options));
  EXPECT_EQ(decode.stats().pages_cached, 0U);
  EXPECT_EQ(count_words_other_than_blank(decode), 0U);  // Its 28 positions fill seven pages.
}

TEST_F(Caching, PurgeZeroesARunningRequestsPagesOnANodeThatSharesNoPrefixes) {
  SimNode& decode = start_decode({.shares_prefixes = false});
  const Reply& running = decode.submit(prompt_of(17), {.max_tokens = 12});
  run_until([&] { return running.tokens.size() == 2; });
  decode.scheduler().purge("alice");
  await(running);
  clock.run_for(1s);
  EXPECT_EQ(count_words_other_than_blank(decode), 0U);
}

TEST_F(Caching, PurgeCountsThePrefillNodesThatItCouldNotReach) {
  SimNode& dying = start_prefill();
  start_prefill({}, "prefill:2");
  SimNode& decode = start_decode();
  must(decode.machine->decode().add_prefill("absent:1"));
  clock.run_for(100ms);
  const auto purging = decode.scheduler().purge("alice");
  dying.kill();
  run_until([&] { return purging->awaited.empty(); });
  EXPECT_EQ(purging->unreached_count, 2U);
}

TEST_F(Caching, RouterHearsOfEachBlockUnderTheHashThatItCanWorkOut) {
  SimNode& decode = start_decode({.pool = {.context_tokens = 16, .pool_tokens = 16}});
  serve(decode, prompt_of(9));
  serve(decode, prompt_of(13, 0, ""));
  const std::vector<uint64_t> hashes = page_hashes(prompt_of(9), 4);
  std::vector<std::tuple<Notice::Kind, uint64_t, uint64_t>> heard;
  heard.reserve(decode.notices.size());
  for (const Notice& one : decode.notices)
    heard.emplace_back(one.kind, one.page_hash, one.parent_hash);
  using enum Notice::Kind;
  EXPECT_EQ(heard, (decltype(heard){{kPageStored, hashes[0], 0},
                                    {kPageStored, hashes[1], hashes[0]},
                                    {kPageRemoved, hashes[1], hashes[0]},
                                    {kPageRemoved, hashes[0], 0}}));
}

}  // namespace
}  // namespace kvsafe
