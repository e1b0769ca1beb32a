// Hand-offs between deployments that divide a model in different ways.

#include "tests/embedding/handoff.h"

namespace kvsafe::embedding {
namespace {

class Ranks : public Deployments {
 protected:
  // Starts every part, but for one that is left out, and waits for them.
  static void move_all(Handoff& handoff, const Handoff::Part* left_out = nullptr) {
    for (Handoff::Part& part : handoff.parts) {
      if (&part == left_out) continue;
      Handoff::offer(part);
      Handoff::pull(part);
      Handoff::send(part);
    }
    handoff.await_pulls();
  }

  // No rank can read anything, and those whose own verdict is bad cannot even commit.
  static void expect_all_fail(Handoff& handoff, kvsafe_code code, std::string_view words) {
    EXPECT_EQ(handoff.verdict(), code) << handoff.complaint;
    EXPECT_NE(handoff.complaint.find(words), std::string::npos) << handoff.complaint;
    EXPECT_FALSE(handoff.is_any_readable());
    EXPECT_REFUSED(cli::call(kvsafe_pin_commit, handoff.destinations[0].pins[0].get()), code,
                   words);
    for (Handoff::Member& destination : handoff.destinations) destination.pins.clear();
    EXPECT_FALSE(handoff.is_any_readable());
  }

  const Tokens prompt = count_up(10);
};

TEST_P(Ranks, EachGetsItsOwnHeads) {
  struct Case {
    uint32_t head_count;
    uint32_t source_ranks;
    uint32_t destination_ranks;
  };
  // With one head, every rank holds all, as with MLA.
  for (const auto [heads, near, far] :
       {Case{8, 1, 4}, {4, 4, 2}, {2, 4, 1}, {2, 1, 4}, {1, 2, 3}}) {
    const Shape shape{.tensors = {{.head_count = heads}, {.head_count = heads}},
                      .groups = {{.shard_count = std::min(heads, 4U)}}};
    deploy(from, shape, near);
    deploy(to, shape, far);
    EXPECT_TRUE(Handoff(from, to, prompt).run()) << heads << " heads, " << near << " to " << far;
  }
}

TEST_P(Ranks, StagesPageSizesAndOrdersMayAllDifferAtOnce) {
  const std::vector<Tensor> tensors(6);
  deploy(from, {.tensors = tensors, .order = "LBNH", .page_tokens = 6, .block_tokens = 2}, 1,
         {2, 6});
  deploy(to, {.tensors = tensors, .order = "BLHN", .block_tokens = 2}, 2, {4, 6});
  EXPECT_TRUE(Handoff(from, to, count_up(15)).run());
}

TEST_P(Ranks, AShardThatIsMissingDoubledOrOfTheWrongHeadFailsEveryRank) {
  deploy(from, {}, 4);
  deploy(to, {}, 2);
  for (const std::string_view fault : {"missing", "doubled", "wrong head"}) {
    SCOPED_TRACE(fault);
    Handoff handoff(from, to, prompt);
    handoff.compute();
    handoff.receive();
    Handoff::Part& second = handoff.parts[1];
    ASSERT_EQ(second.destination, &handoff.destinations[0]);
    if (fault == "missing") {
      move_all(handoff, &second);
      expect_all_fail(handoff, KVSAFE_E_INTEGRITY, "never arrived");
    } else if (fault == "doubled") {
      second.source = handoff.parts[0].source;
      second.region = handoff.parts[0].region;
      move_all(handoff);
      expect_all_fail(handoff, KVSAFE_E_INTEGRITY, "come twice");
    } else {
      // The source offers its own head, under the ticket that the destination expects another by.
      second.source = handoff.parts[0].source;
      second.region.first_shard = 0;
      Handoff::offer(second);
      Handoff::send(second);
      second.region.first_shard = 1;
      Handoff::pull(second);
      move_all(handoff, &second);
      EXPECT_NE(handoff.verdict(), KVSAFE_OK);
      expect_all_fail(handoff, handoff.verdict(), "shards");
    }
  }
  EXPECT_TRUE(Handoff(from, to, prompt).run());
}

TEST_P(Ranks, AVerdictAwaitsAPullFromTheCallThatStartsIt) {
  deploy(from, {});
  deploy(to, {});
  for (int turn = 0; turn < 5; ++turn) {  // As many as the pools hold.
    Handoff handoff(from, to, prompt);
    handoff.compute();
    handoff.receive();
    Handoff::Part& part = handoff.parts.at(0);
    Handoff::pull(part);
    ASSERT_EQ(handoff.verdict(), KVSAFE_E_INVALID_STATE) << handoff.complaint;
    Handoff::offer(part);
    Handoff::send(part);
    handoff.await_pulls();
    ASSERT_EQ(handoff.verdict(), KVSAFE_OK) << handoff.complaint;
    handoff.commit();
  }
}

TEST_P(Ranks, ASourceThatGoesAwayFailsEveryRankAndLeavesNoOtherScopesBytes) {
  deploy(from, {}, 4);
  deploy(to, {}, 2);
  Handoff handoff(from, to, prompt);
  handoff.compute();
  handoff.receive();
  Handoff::Part& first = handoff.parts[0];
  Handoff::offer(first);
  Handoff::pull(first);
  from[0].go_offline();
  move_all(handoff, &first);
  EXPECT_NE(handoff.verdict(), KVSAFE_OK);
  expect_all_fail(handoff, handoff.verdict(), "a part did not arrive");
  for (const auto& [guest, request, pins] : handoff.destinations) {
    Guest::await_pin_count(*request);
    for (const uint32_t page : request->tables[0]) EXPECT_TRUE(guest->is_filled(page, {}));
    guest->compute(*request, prompt.size());
  }
  EXPECT_TRUE(handoff.has_arrived());
}

TEST_P(Ranks, ALayerMovesWhileTheNextIsStillUnwritten) {
  deploy(from, {});
  deploy(to, {}, 2);
  Handoff handoff(from, to, prompt);
  handoff.receive();
  for (Handoff::Part& part : handoff.parts) {
    Handoff::offer(part);
    Handoff::pull(part);
  }
  Step step = from[0].plan({{handoff.sources[0].request, prompt.size()}});
  from[0].pin(step);
  for (const uint32_t plane : {0, 1}) {
    EXPECT_REFUSED(Handoff::send(handoff.parts[0], plane, 1), KVSAFE_E_INVALID_STATE,
                   "not written");
    EXPECT_NE(handoff.verdict(), KVSAFE_OK);
    from[0].run(step, plane, plane + 1);
    cli::call(kvsafe_pin_advance, step.pin.get(), plane, 1);
    for (Handoff::Part& part : handoff.parts) Handoff::send(part, plane, 1);
    wait_until([&] {
      auto stats = cli::defaults<kvsafe_stats>();
      cli::call(kvsafe_endpoint_get_stats, to[1].endpoint(), &stats);
      return stats.kv_bytes_verified_total == (plane + 1) * prompt.size() * 2 * 8;
    });
  }
  Guest::commit(step);
  handoff.await_pulls();
  handoff.commit();
  EXPECT_TRUE(handoff.has_arrived());
}

TEST_P(Ranks, AProbeOfTheWholeContextIsSealedMovedAndVerified) {
  deploy(from, {}, 2);
  deploy(to, {});
  Handoff handoff(from, to, prompt);
  for (auto* side : {&handoff.sources, &handoff.destinations}) {
    for (auto& [guest, request, pins] : *side) {
      guest->release(*request);
      request->lease = Lease::create(kvsafe_lease_claim_probe, guest->pool(), 0,
                                     side == &handoff.sources ? KVSAFE_PROBE_FILL : 0, nullptr);
      EXPECT_EQ(guest->stats().pages_in_use, 8U);
    }
  }
  handoff.receive();
  move_all(handoff);
  EXPECT_EQ(handoff.verdict(), KVSAFE_OK) << handoff.complaint;
  EXPECT_REFUSED(Lease::create(kvsafe_lease_claim_probe, to[0].pool(), 33, 0, nullptr),
                 KVSAFE_E_CONTEXT_EXCEEDED, "33");
  EXPECT_REFUSED(Lease::create(kvsafe_lease_claim_probe, to[0].pool(), 0, 0, nullptr),
                 KVSAFE_E_POOL_FULL, "7 are free");
}

INSTANTIATE_TEST_SUITE_P(, Ranks, testing::ValuesIn(transports_for_guests()),
                         testing::PrintToStringParamName());

TEST(Manifests, BindEachBlockToItsShard) {
  Guest source({.ranks = 4});
  Guest destination({.rank = 1, .ranks = 4});
  const Seal seal = source.seal(source.prefill(count_up(4), {1}));
  std::vector<char> manifest(1024);
  size_t size = 0;
  cli::call(kvsafe_seal_get_manifest, seal.get(), manifest.data(), manifest.size(), &size);

  // The host's transport brings the first head, and calls it the second.
  Request& request = destination.claim(count_up(4));
  Guest::add(request, {1});
  const Pin pin = Pin::create(kvsafe_pin_receive, request.lease.get(), nullptr, nullptr);
  for (uint32_t at = 0; at < 2 * 4; ++at) {
    std::copy_n(source.bytes_of(at / 4, 4 + at % 4, 0)[0], 8,
                destination.bytes_of(at / 4, 4 + at % 4, 0)[0]);
  }
  // As it was sent, it is of nothing that this rank waits for.
  cli::call(kvsafe_pin_verify, pin.get(), manifest.data(), size, destination.queue(), 1);
  EXPECT_TRUE(ended_as(destination.await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  EXPECT_REFUSED(cli::call(kvsafe_pin_commit, pin.get()), KVSAFE_E_INTEGRITY, "never arrived");

  constexpr size_t kShardsAt = 56;
  ASSERT_EQ(std::pair(manifest[kShardsAt], manifest[kShardsAt + 8]), std::pair('\0', '\1'));
  ++manifest[kShardsAt];
  ++manifest[kShardsAt + 8];
  cli::call(kvsafe_pin_verify, pin.get(), manifest.data(), size, destination.queue(), 1);
  EXPECT_TRUE(ended_as(destination.await(1), KVSAFE_STATE_FAILED, KVSAFE_E_INTEGRITY, {"shard 1"}));
}

TEST(Routes, GiveEachDestinationEachOfItsShardsOnceFromARankThatHoldsIt) {
  const auto holds = [](uint32_t shards, uint32_t rank, uint32_t ranks, uint32_t shard) {
    return ranks <= shards ? shard / (shards / ranks) == rank : rank / (ranks / shards) == shard;
  };
  constexpr uint32_t kShards = 6;
  for (const uint32_t near : {1, 2, 3, 6, 12, 18}) {
    for (const uint32_t far : {1, 2, 3, 6, 12, 18}) {
      std::vector<kvsafe_route> routes(256);
      size_t count = 0;
      cli::call(kvsafe_route_list, kShards, near, far, routes.data(), routes.size(),
                sizeof routes[0], &count);
      std::map<std::pair<uint32_t, uint32_t>, int> times;
      for (const kvsafe_route& route : std::span(routes).first(count)) {
        for (uint32_t at = route.first_shard; at < route.first_shard + route.shard_count; ++at) {
          EXPECT_TRUE(holds(kShards, route.source_rank, near, at));
          EXPECT_TRUE(holds(kShards, route.destination_rank, far, at));
          EXPECT_EQ(++times[std::pair(route.destination_rank, at)], 1);
        }
      }
      EXPECT_EQ(times.size(), std::max(kShards, far));
    }
  }
  size_t count = 0;
  EXPECT_REFUSED(cli::call(kvsafe_route_list, 6, 4, 1, nullptr, 0, sizeof(kvsafe_route), &count),
                 KVSAFE_E_INVALID_ARGUMENT, "4 ranks cannot hold 6 shards");
}

}  // namespace
}  // namespace kvsafe::embedding
