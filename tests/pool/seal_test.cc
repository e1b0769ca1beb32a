#include <xxhash.h>

#include <algorithm>

#include "tests/support/matchers.h"
#include "tests/support/test_pool.h"

namespace kvsafe {
namespace {

Bytes gather(TestPool& pool, const Seal& seal) {
  const auto bytes = std::make_shared<Bytes>(pool->layout().bytes_in(seal.region()));
  pool->memory().gather(seal.slots(seal.region()), Buffer::of(bytes), nullptr, must<void>);
  return *bytes;
}

class Sealing : public testing::Test {
 protected:
  std::shared_ptr<const Seal> sealed(const Prompt& prompt) {
    Lease lease = source.claim(prompt);
    source.write(lease, whole);
    return must(source.seal(lease, whole));
  }

  // Delivers `bytes` for all of `prompt`, as a transport would.
  Status receive(const Prompt& prompt, const Bytes& bytes, const Manifest& manifest) {
    Lease lease = destination.claim(prompt);
    const auto arrival = must(Arrival::begin(lease, whole));
    destination->memory().scatter(arrival->destination(whole),
                                  Buffer::of(std::make_shared<Bytes>(bytes)), nullptr, must<void>);
    Status verdict;
    arrival->verify(manifest, nullptr, [&](Status result) { verdict = std::move(result); });
    const Status committed = arrival->commit();
    EXPECT_EQ(destination.is_readable(lease, 1), committed.has_value());
    EXPECT_TRUE(verdict || !committed);
    return verdict ? committed : verdict;
  }

  TestPool source;
  TestPool destination;
  const Prompt alices = prompt_of(10);
  const Region whole = source.all(0, 10);
};

TEST_F(Sealing, ChecksumIsXxh3OfTheCanonicalBlockBoundToItsPlace) {
  PoolSpec token_major;
  token_major.planes[0].head_size = 300;  // Long enough for XXH3's vector path.
  token_major.planes[0].token_stride = 1200;
  token_major.planes[0].head_stride = 600;
  TestPool pool(token_major);
  Lease lease = pool.claim(alices);
  pool.write(lease, whole);
  const Manifest manifest = must(pool.seal(lease, whole))->manifest({{0, 1}, {8, 10}});

  Bytes block;
  for (const uint64_t head : {0, 1}) {
    for (const uint64_t position : {8, 9}) {
      std::ranges::copy(pool.head(lease, 0, position, head), std::back_inserter(block));
    }
  }
  const std::array<uint64_t, 7> bound = {lease.binding().low,
                                         lease.binding().high,
                                         0,
                                         8,
                                         2,
                                         0,
                                         XXH3_64bits(block.data(), block.size())};
  EXPECT_EQ(manifest.checksums, Checksums{XXH3_64bits(bound.data(), sizeof bound)});
}

TEST_F(Sealing, EveryByteIsCovered) {
  const auto seal = sealed(alices);
  const Bytes bytes = gather(source, *seal);
  ASSERT_EQ(bytes.size(), 10 * toy::kTokenBytes);
  EXPECT_TRUE(is_ok(receive(alices, bytes, seal->manifest(whole))));
  for (size_t index = 0; index < bytes.size(); ++index) {
    Bytes damaged = bytes;
    damaged[index] ^= std::byte{0x10};
    EXPECT_TRUE(is_error(receive(alices, damaged, seal->manifest(whole)), Code::kIntegrity))
        << index;
  }
}

TEST_F(Sealing, GoodBytesWithTheirOwnManifestFailInAnotherRequest) {
  const auto seal = sealed({{"ab", "c", "d"}, alices.tokens});
  const std::vector<Prompt> others = {{{"a", "bc", "d"}, alices.tokens},
                                      {{"ab", "cd", ""}, alices.tokens},
                                      {{"ab", "c", "e"}, alices.tokens},
                                      {{"ab", "c", "d"}, toy::prompt(10, 1)}};
  for (const Prompt& other : others) {
    EXPECT_TRUE(
        is_error(receive(other, gather(source, *seal), seal->manifest(whole)), Code::kIntegrity));
  }
  EXPECT_NE(TestPool({.model_id = "other"}).claim(alices).binding(),
            source.claim(alices).binding());
}

TEST_F(Sealing, PlanesSwappedTogetherWithTheirChecksumsFail) {
  const auto seal = sealed(alices);
  Bytes bytes = gather(source, *seal);
  Manifest manifest = seal->manifest(whole);
  std::swap_ranges(bytes.begin() + 160, bytes.begin() + 240, bytes.begin() + 240);
  std::swap_ranges(&manifest.checksums[3], &manifest.checksums[6], &manifest.checksums[6]);
  EXPECT_TRUE(is_error(receive(alices, bytes, manifest), Code::kIntegrity, {"plane 1"}));
}

TEST_F(Sealing, ManifestOfLessOrMoreThanWasExpectedMakesNothingReadable) {
  const auto seal = sealed(alices);
  const Bytes bytes = gather(source, *seal);
  EXPECT_TRUE(is_error(receive(alices, bytes, seal->manifest(source.all(0, 8))), Code::kIntegrity,
                       {"position 8 never arrived"}));
  Manifest beyond = seal->manifest(whole);
  beyond.region.planes.end = UINT64_MAX;
  EXPECT_TRUE(is_error(receive(alices, bytes, beyond), Code::kIntegrity, {"are expected"}));
}

TEST_F(Sealing, ManifestSurvivesEncodingAndNoPrefixOfItDecodes) {
  const Manifest manifest = sealed(alices)->manifest(whole);
  const Hash128 format = source->format().hash;
  const Bytes bytes = manifest.encode(format);
  const Manifest decoded = must(Manifest::decode(bytes, format));
  EXPECT_EQ(decoded.region, manifest.region);
  EXPECT_EQ(decoded.checksums, manifest.checksums);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_TRUE(is_error(Manifest::decode(ByteView(bytes).first(size), format), Code::kIntegrity));
  }
}

TEST_F(Sealing, SameBytesInAnotherFormatAreRefused) {
  PoolSpec reshaped;
  std::swap(reshaped.planes[0].head_count, reshaped.planes[0].head_size);
  PoolSpec retyped;
  retyped.planes[0].dtype = KVSAFE_DTYPE_BF16;
  const Bytes manifest = sealed(alices)->manifest(whole).encode(source->format().hash);
  for (const PoolSpec& spec : {reshaped, retyped}) {
    const TestPool other(spec);
    EXPECT_TRUE(is_error(Manifest::decode(manifest, other->format().hash), Code::kMismatch));
    EXPECT_NE(other.claim(alices).binding(), source.claim(alices).binding());
  }
}

TEST_F(Sealing, PositionsBeyondThePromptCannotBeSealedSinceNoTokensVouchForThem) {
  Lease lease = source.claim(alices);
  must(lease.grow(12));
  source.write(lease, source.all(0, 12));
  EXPECT_TRUE(
      is_error(source.seal(lease, source.all(0, 11)), Code::kInvalidArgument, {"10 tokens"}));
}

TEST_F(Sealing, OnlyWrittenSlotsThatStartABlockCanBeSealed) {
  Lease lease = source.claim(alices);
  source.write(lease, source.all(0, 1));
  EXPECT_TRUE(is_error(source.seal(lease, whole), Code::kInvalidState, {"position 1"}));
  source.write(lease, source.all(1, 10));
  EXPECT_TRUE(is_error(source.seal(lease, source.all(2, 10)), Code::kInvalidArgument, {"block"}));
  EXPECT_TRUE(is_error(source.seal(lease, source.all(8, 13)), Code::kInvalidArgument));
}

TEST_F(Sealing, OpaquePageMovesWholeWithAZeroTailThatStaysZeroWhileSealed) {
  PoolSpec spec;
  spec.planes[1].flags = KVSAFE_PLANE_OPAQUE;
  TestPool pool(spec);
  Lease lease = pool.claim(alices);
  pool.write(lease, pool.all(0, 5));
  auto seal = must(pool.seal(lease, {{1, 2}, {4, 5}}));
  const Bytes page = gather(pool, *seal);
  ASSERT_EQ(page.size(), 32U);
  EXPECT_EQ(std::count(page.begin() + 8, page.end(), std::byte{0}), 24);
  EXPECT_TRUE(is_ok(pool.seal(lease, {{1, 2}, {4, 5}})));  // A second comes and goes.
  EXPECT_TRUE(is_error(lease.begin_write(pool.all(5, 6)), Code::kInvalidState, {"seal"}));

  seal.reset();
  WritePin pin = must(lease.begin_write(pool.all(5, 6)));
  EXPECT_TRUE(is_error(pool.seal(lease, pool.all(0, 5)), Code::kInvalidState, {"write pin"}));
  std::move(pin).commit();
  EXPECT_TRUE(is_ok(pool.seal(lease, pool.all(0, 5))));
}

}  // namespace
}  // namespace kvsafe
