// This program's own best_xxh3() replaces the library's, so every hash of a prefix or a scope is
// the same.

#include "base/xxh3.h"
#include "pool/label.h"
#include "tests/support/cluster.h"

namespace kvsafe {

const Xxh3& best_xxh3() {
  static Xxh3 constant = kXxh3Baseline;
  constant.hash64 = [](const void*, size_t) -> uint64_t { return 7; };
  constant.finish = [](const void*, uint64_t* low, uint64_t* high) { *low = *high = 7; };
  return constant;
}

namespace {

using Collisions = CachingCluster;

TEST_F(Collisions, WithAConstantHashDifferentTokensOrScopesStillNeverShare) {
  const std::vector<Token> tokens = toy::prompt(13);
  std::vector<Token> other_start = tokens;
  other_start[0] ^= 1;
  const std::vector<Prompt> prompts = {{{"alice"}, tokens},
                                       {{"alice"}, other_start},
                                       {{"alice"}, toy::prompt(13, 1)},
                                       {{"bob"}, tokens},
                                       {{"ali", "ce"}, tokens},
                                       {{"ali", "", "ce"}, tokens},
                                       {{"alice", "lora"}, tokens},
                                       {{"alice", "", "lora"}, tokens},
                                       {{"bob", "", "", "alice"}, tokens}};
  for (const Prompt& prompt : prompts) {
    ASSERT_EQ(page_hashes(prompt, 4), std::vector<uint64_t>(3, 7));
    ASSERT_EQ(Realm::of(prompt).value().hash(), 7U);
  }

  const NodeSpec spec{.pool = {.pool_tokens = 64, .offload_tokens = 256}};
  start_prefill(spec);
  SimNode& decode = start_decode(spec);
  for (const Prompt& prompt : prompts) EXPECT_EQ(serve(decode, prompt).account.cached_tokens, 0U);
  for (const Prompt& prompt : prompts) EXPECT_EQ(serve(decode, prompt).account.cached_tokens, 12U);
  EXPECT_GT(decode.scheduler().restored_count(), 0U);
}

}  // namespace
}  // namespace kvsafe
