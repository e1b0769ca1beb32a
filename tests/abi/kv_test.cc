#include <algorithm>
#include <array>

#include "tests/support/host.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::host {
namespace {

constexpr uint64_t kPageTokens = 4;
constexpr uint64_t kPageCount = 8;

// An engine with one 32-bit word of KV a token, in memory of its own.
struct Engine {
  std::vector<uint32_t> memory = std::vector<uint32_t>(kPageCount * kPageTokens, UINT32_MAX);
  kvsafe_pool pool{};
  kvsafe_endpoint endpoint{};
  kvsafe_lease lease{};
  std::array<uint32_t, kPageCount> table{};
  size_t page_count = 0;

  uint32_t& slot(uint64_t position) {
    return memory[table[position / kPageTokens] * kPageTokens + position % kPageTokens];
  }
};

class KvLayer : public Host {
 protected:
  KvLayer() {
    for (Engine* engine : {&source, &destination}) {
      const std::vector<kvsafe_plane> planes = {{.struct_size = sizeof(kvsafe_plane),
                                                 .base = engine->memory.data(),
                                                 .dtype = KVSAFE_DTYPE_F32,
                                                 .head_size = 1}};
      const kvsafe_layout layout = toy::layout_of(planes, kPageTokens, kPageCount);
      const kvsafe_pool_config config{
          .struct_size = sizeof config, .layout = &layout, .model_id = "m", .context_tokens = 16};
      ok(kvsafe_pool_create(&config, &engine->pool, &error));
      const kvsafe_endpoint_config endpoint{.struct_size = sizeof endpoint,
                                            .network = engine == &source ? &listening : &dialling};
      ok(kvsafe_endpoint_create(engine->pool, &endpoint, &engine->endpoint, &error));
      claim(*engine, "alice");
    }
    ok(kvsafe_endpoint_get_info(source.endpoint, &info, &error));
    ok(kvsafe_ticket_create(0, ticket.data(), ticket.size(), &ticket_size, &error));
  }

  ~KvLayer() override {
    kvsafe_seal_release(seal, nullptr);
    for (const Engine* engine : {&source, &destination}) {
      kvsafe_lease_release(engine->lease, nullptr);
      kvsafe_endpoint_release(engine->endpoint, nullptr);
      EXPECT_EQ(pool_stats(*engine).pages_in_use, 0U);
      kvsafe_pool_release(engine->pool, nullptr);
    }
  }

  void claim(Engine& engine, std::string_view tenant) {
    kvsafe_lease_release(engine.lease, nullptr);
    kvsafe_scope scope{};
    ok(kvsafe_scope_create(tenant.data(), tenant.size(), nullptr, 0, nullptr, 0, &scope, &error));
    ok(kvsafe_lease_claim(engine.pool, scope, prompt.data(), prompt.size(), &engine.lease, &error));
    ok(kvsafe_scope_release(scope, &error));
    ok(kvsafe_lease_get_pages(engine.lease, 0, engine.table.data(), kPageCount, &engine.page_count,
                              &error));
  }

  kvsafe_pin pin_for_writing(const Engine& engine) {
    kvsafe_pin pin{};
    ok(kvsafe_pin_write(engine.lease, nullptr, nullptr, &pin, &error));
    return pin;
  }

  void compute_and_seal() {
    const kvsafe_pin pin = pin_for_writing(source);
    for (uint32_t position = 0; position < 10; ++position) source.slot(position) = 100 + position;
    ok(kvsafe_pin_commit(pin, &error));
    ok(kvsafe_seal_create(source.lease, nullptr, nullptr, queue, 9, &seal, &error));
    EXPECT_TRUE(ended_as(await(9), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  }

  kvsafe_transfer offer(uint64_t user_data) {
    kvsafe_transfer transfer{};
    ok(kvsafe_transfer_offer(source.endpoint, ticket.data(), ticket_size, source.lease, nullptr,
                             &options, queue, user_data, &transfer, &error));
    return transfer;
  }

  kvsafe_transfer pull(uint64_t user_data) {
    kvsafe_transfer transfer{};
    ok(kvsafe_transfer_pull(destination.endpoint, info.address, ticket.data(), ticket_size,
                            destination.lease, nullptr, &options, queue, user_data, &transfer,
                            &error));
    return transfer;
  }

  // The host's own transport, which reports success after moving `position_count` positions.
  Heard copy_and_verify(uint64_t position_count, size_t manifest_bytes_lost = 0) {
    size_t size = 0;
    EXPECT_EQ(kvsafe_seal_get_manifest(seal, nullptr, 0, &size, nullptr),
              KVSAFE_E_BUFFER_TOO_SMALL);
    std::vector<char> manifest(size);
    ok(kvsafe_seal_get_manifest(seal, manifest.data(), size, &size, &error));
    kvsafe_pin pin{};
    ok(kvsafe_pin_receive(destination.lease, nullptr, nullptr, &pin, &error));
    for (uint64_t at = 0; at < position_count; ++at) destination.slot(at) = source.slot(at);
    ok(kvsafe_pin_verify(pin, manifest.data(), size - manifest_bytes_lost, queue, 8, &error));
    Heard heard = await(8);
    EXPECT_TRUE(failed(check(destination, 1), KVSAFE_E_OWNERSHIP));
    EXPECT_EQ(kvsafe_pin_commit(pin, nullptr), heard.end().reason);
    kvsafe_pin_release(pin, nullptr);
    return heard;
  }

  kvsafe_code check(const Engine& engine, uint64_t position_count) {
    return kvsafe_lease_check(engine.lease, 0, engine.table.data(), engine.page_count,
                              position_count, &error);
  }

  static kvsafe_stats pool_stats(const Engine& engine) {
    kvsafe_stats stats{.struct_size = sizeof stats};
    EXPECT_EQ(kvsafe_pool_get_stats(engine.pool, &stats, nullptr), KVSAFE_OK);
    return stats;
  }

  const std::vector<uint32_t> prompt = toy::prompt(10);
  Engine source;
  Engine destination;
  kvsafe_transfer_options options{.struct_size = sizeof options};
  kvsafe_seal seal{};
  kvsafe_endpoint_info info{sizeof info};
  std::array<char, KVSAFE_TICKET_SIZE> ticket{};
  size_t ticket_size = 0;
};

TEST_F(KvLayer, PullMovesSealedPagesBetweenAdoptedMemories) {
  pull(2);
  const kvsafe_transfer offered = offer(1);
  EXPECT_TRUE(failed(check(destination, 1), KVSAFE_E_OWNERSHIP));
  compute_and_seal();
  ok(kvsafe_transfer_add_seal(offered, seal, &error));
  EXPECT_EQ(await(2).end().kv_bytes_verified, 40U);
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(check(destination, 10));
  EXPECT_EQ(destination.slot(9), 109U);
  EXPECT_EQ(destination.slot(10), 0U);
}

TEST_F(KvLayer, VerifyCatchesWhatAHostsTransportGetsWrong) {
  compute_and_seal();
  EXPECT_TRUE(
      ended_as(copy_and_verify(9), KVSAFE_STATE_FAILED, KVSAFE_E_INTEGRITY, {"position 8"}));
  EXPECT_TRUE(
      ended_as(copy_and_verify(10, 1), KVSAFE_STATE_FAILED, KVSAFE_E_INTEGRITY, {"manifest"}));
  claim(destination, "bob");
  EXPECT_TRUE(ended_as(copy_and_verify(10), KVSAFE_STATE_FAILED, KVSAFE_E_INTEGRITY));
  EXPECT_TRUE(failed(check(destination, 1), KVSAFE_E_OWNERSHIP));
  claim(destination, "alice");
  EXPECT_TRUE(ended_as(copy_and_verify(10), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(check(destination, 10));
}

TEST_F(KvLayer, ReleasingEitherSideCancelsTheOther) {
  offer(1);
  ok(kvsafe_transfer_release(pull(2), &error));
  EXPECT_TRUE(ended_as(await(2), KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED, {"destination"}));

  ok(kvsafe_ticket_create(0, ticket.data(), ticket.size(), &ticket_size, &error));
  pull(2);
  ok(kvsafe_transfer_release(offer(1), &error));
  EXPECT_TRUE(ended_as(await(2), KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED, {"source"}));
}

TEST_F(KvLayer, PullThatEndsHalfWayCountsWhatItVerifiedAndLeavesItUnreadable) {
  ok(kvsafe_pin_commit(pin_for_writing(source), &error));
  const kvsafe_region first_page{sizeof first_page, 0, kPageTokens};
  ok(kvsafe_seal_create(source.lease, &first_page, nullptr, queue, 9, &seal, &error));
  ok(kvsafe_transfer_add_seal(offer(1), seal, &error));
  const kvsafe_transfer pulled = pull(2);
  wait_until([&] {
    kvsafe_stats stats{.struct_size = sizeof stats};
    ok(kvsafe_endpoint_get_stats(destination.endpoint, &stats, &error));
    return stats.kv_bytes_verified_total > 0;
  });
  ok(kvsafe_transfer_release(pulled, &error));
  const Heard heard = await(2);
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
  EXPECT_EQ(heard.end().kv_bytes_verified, 16U);
  EXPECT_TRUE(failed(check(destination, 1), KVSAFE_E_OWNERSHIP));
  await(1);
}

TEST_F(KvLayer, HandleOfARefusedDuplicateCannotCancelTheFirstOffer) {
  const kvsafe_transfer first = offer(1);
  ok(kvsafe_transfer_release(offer(3), &error));
  EXPECT_TRUE(ended_as(await(3), KVSAFE_STATE_FAILED, KVSAFE_E_TICKET));
  compute_and_seal();
  ok(kvsafe_transfer_add_seal(first, seal, &error));
  pull(2);
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
}

TEST_F(KvLayer, OfferThatIsNeverSealedEndsBothSidesAtEitherOnesDeadline) {
  for (const bool source_is_hasty : {true, false}) {
    ok(kvsafe_ticket_create(600'000, ticket.data(), ticket.size(), &ticket_size, &error));
    options.timeout_ms = source_is_hasty ? 50 : 0;
    offer(1);
    options.timeout_ms = source_is_hasty ? 0 : 50;
    pull(2);
    EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_DEADLINE, {"50 ms"}));
    EXPECT_TRUE(ended_as(await(2), KVSAFE_STATE_FAILED, KVSAFE_E_DEADLINE, {"50 ms"}));
  }
}

TEST_F(KvLayer, RefusalReachesTheOtherSide) {
  offer(1);
  const auto refuse = [&](kvsafe_code reason) {
    return kvsafe_transfer_refuse(destination.endpoint, info.address, ticket.data(), ticket_size,
                                  reason, "no room", &error);
  };
  EXPECT_TRUE(failed(refuse(KVSAFE_OK), KVSAFE_E_INVALID_ARGUMENT));
  EXPECT_TRUE(failed(refuse(999), KVSAFE_E_UNSUPPORTED, {"999"}));
  ok(refuse(KVSAFE_E_POOL_FULL));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_POOL_FULL, {"no room"}));
}

TEST_F(KvLayer, PinKeepsTheEndedLeasesPagesFromTheNextRequest) {
  kvsafe_pin pin{};
  ok(kvsafe_pin_read(source.lease, nullptr, &pin, &error));
  const auto pinned = source.table;
  claim(source, "bob");
  EXPECT_EQ(pool_stats(source).pages_quarantined, 3U);
  EXPECT_EQ(std::count(pinned.begin(), pinned.begin() + 3, source.table[0]), 0);
  EXPECT_TRUE(
      failed(kvsafe_lease_check(source.lease, 0, pinned.data(), 3, 0, &error), KVSAFE_E_OWNERSHIP));
  EXPECT_TRUE(failed(kvsafe_pin_commit(pin, &error), KVSAFE_E_INVALID_ARGUMENT, {"reading"}));
  ok(kvsafe_pin_release(pin, &error));
}

TEST_F(KvLayer, BadArgumentsAreNamed) {
  kvsafe_lease lease{};
  const std::vector<uint32_t> oversized = toy::prompt(17);
  EXPECT_TRUE(failed(kvsafe_lease_claim(source.pool, {}, oversized.data(), 17, &lease, &error),
                     KVSAFE_E_CONTEXT_EXCEEDED, {"17", "16"}));
  EXPECT_TRUE(failed(kvsafe_lease_check(source.lease, 1, nullptr, 0, 0, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"group 1"}));
  EXPECT_TRUE(failed(kvsafe_seal_create(source.lease, nullptr, nullptr, queue, 9, &seal, &error),
                     KVSAFE_E_INVALID_STATE, {"not written"}));
  kvsafe_pin pin{};
  EXPECT_TRUE(failed(kvsafe_pin_write(source.lease, nullptr, /*stream=*/&pin, &pin, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"no streams"}));

  kvsafe_transfer transfer{};
  const auto try_offer = [&](kvsafe_lease offered, const kvsafe_region* region, size_t size) {
    return kvsafe_transfer_offer(source.endpoint, ticket.data(), size, offered, region, nullptr,
                                 queue, 1, &transfer, &error);
  };
  const kvsafe_region wrapping{sizeof wrapping, 4, UINT64_MAX};
  EXPECT_TRUE(failed(try_offer(source.lease, &wrapping, ticket_size), KVSAFE_E_INVALID_ARGUMENT));
  EXPECT_TRUE(failed(try_offer(source.lease, nullptr, 5), KVSAFE_E_INVALID_ARGUMENT, {"ticket"}));
  EXPECT_TRUE(failed(try_offer(destination.lease, nullptr, ticket_size), KVSAFE_E_INVALID_HANDLE));
}

TEST_F(KvLayer, HandlesMayBeReleasedInAnyOrder) {
  const std::vector<kvsafe_plane> planes = toy::planes();
  const kvsafe_layout layout = toy::layout_of(planes, kPageTokens);
  const auto ends = cli::Queue::create(kvsafe_queue_create);
  const kvsafe_pool_config config{.struct_size = sizeof config,
                                  .layout = &layout,
                                  .model_id = "m",
                                  .context_tokens = 16,
                                  .end_queue = ends.get(),
                                  .end_user_data = 7};
  const kvsafe_endpoint_config network{.struct_size = sizeof network, .network = &listening};
  std::array<int, 5> order = {0, 1, 2, 3, 4};
  do {
    Engine engine;
    std::map<uint64_t, Heard> heard;
    kvsafe_transfer transfer{};
    ok(kvsafe_pool_create(&config, &engine.pool, &error));
    ok(kvsafe_endpoint_create(engine.pool, &network, &engine.endpoint, &error));
    ok(kvsafe_ticket_create(0, ticket.data(), ticket.size(), &ticket_size, &error));
    claim(engine, "alice");
    ok(kvsafe_pin_commit(pin_for_writing(engine), &error));
    ok(kvsafe_seal_create(engine.lease, nullptr, nullptr, queue, 9, &seal, &error));
    ok(kvsafe_transfer_offer(engine.endpoint, ticket.data(), ticket_size, engine.lease, nullptr,
                             nullptr, queue, 1, &transfer, &error));
    ok(kvsafe_transfer_add_seal(transfer, seal, &error));
    for (const int which : order) {
      kvsafe_event event{};
      size_t count = 0;
      ok(kvsafe_queue_poll(ends.get(), &event, 1, sizeof event, &count, 0, &error));
      // Only a transfer that has ended keeps nothing of its pool.
      if (count != 0) {
        EXPECT_EQ(which, 4);
        heard[event.user_data].events.push_back(event);
      }
      if (which == 0) ok(kvsafe_pool_release(engine.pool, &error));
      if (which == 1) ok(kvsafe_endpoint_release(engine.endpoint, &error));
      if (which == 2) ok(kvsafe_lease_release(engine.lease, &error));
      if (which == 3) ok(kvsafe_seal_release(seal, &error));
      if (which == 4) ok(kvsafe_transfer_release(transfer, &error));
    }
    EXPECT_TRUE(ended_as(await_end(ends.get(), heard, 7), KVSAFE_STATE_FINISHED, KVSAFE_OK));
    await(9);
    EXPECT_NE(await(1).end().state, KVSAFE_STATE_FINISHED);
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(KvLayer, ShortPoolReportsItsTrueLimit) {
  const std::vector<kvsafe_plane> planes = toy::planes();
  const kvsafe_layout layout = toy::layout_of(planes, kPageTokens, kPageCount);
  for (const auto& [asked, limit] : {std::pair<uint64_t, uint64_t>(10, 10), {100, 32}}) {
    const kvsafe_pool_config config{.struct_size = sizeof config,
                                    .layout = &layout,
                                    .model_id = "m",
                                    .context_tokens = asked,
                                    .allow_short_pool = 1};
    kvsafe_pool pool{};
    ok(kvsafe_pool_create(&config, &pool, &error));
    kvsafe_pool_info limits{.struct_size = sizeof limits};
    ok(kvsafe_pool_get_info(pool, &limits, &error));
    EXPECT_EQ(limits.context_tokens, limit);
    EXPECT_EQ(limits.pool_tokens, kPageTokens * kPageCount);
    ok(kvsafe_pool_release(pool, &error));
  }
}

}  // namespace
}  // namespace kvsafe::host
