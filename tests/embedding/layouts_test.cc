// The KV layouts of vLLM 0.36 and SGLang 1.0, each adopted in place and handed off.

#include "tests/embedding/handoff.h"

namespace kvsafe::embedding {
namespace {

class Layouts : public Deployments {
 protected:
  testing::AssertionResult moves(const Shape& near, const Shape& far, uint32_t far_ranks = 2,
                                 size_t token_count = 10) {
    deploy(from, near);
    deploy(to, far, far_ranks);
    return Handoff(from, to, count_up(token_count)).run();
  }
};

TEST_P(Layouts, EveryOrderOfAxesMovesToAnother) {
  // vLLM's six, which include SGLang's NHD and HND; then its host tier's page_first and page_head.
  const std::vector<std::string> orders = {"LBHN", "LBNH", "LHBN", "BLHN",
                                           "BLNH", "BHLN", "BNLH", "BHNL"};
  for (size_t index = 0; index < orders.size(); ++index) {
    const std::string& next = orders[(index + 1) % orders.size()];
    EXPECT_TRUE(moves({.order = orders[index]}, {.order = next})) << orders[index] << " " << next;
  }
}

TEST_P(Layouts, TransposedKeysMoveWholeAndFp8WithItsScales) {
  const Shape shape{
      .tensors = {{.head_bytes = 64, .dtype = KVSAFE_DTYPE_F8_E4M3, .is_opaque = true},
                  {.head_bytes = 64, .dtype = KVSAFE_DTYPE_F8_E4M3},
                  {.head_bytes = 2, .is_opaque = true},
                  {.head_bytes = 4, .dtype = KVSAFE_DTYPE_F32}}};
  EXPECT_TRUE(moves(shape, shape));

  Shape other = shape;
  other.tensors[1].dtype = KVSAFE_DTYPE_F8_E5M2;
  const std::string refusal = moves(shape, other).message();
  EXPECT_NE(refusal.find("f8_e5m2"), std::string::npos) << refusal;
}

TEST_P(Layouts, Glm5InBf16AndInFp8) {
  // A page has all its indexer keys, and then all their scales, so that plane is opaque.
  for (const auto& [latent, indexer_count] :
       {std::pair{Tensor{0, 1, 1152, KVSAFE_DTYPE_BF16}, 78}, {Tensor{0, 1, 656}, 21}}) {
    Shape shape{.tensors = std::vector(78, latent), .groups = {{}}, .page_tokens = 2};
    shape.tensors.insert(shape.tensors.end(), indexer_count, {0, 1, 132, KVSAFE_DTYPE_U8, true});
    shape.page_count = 3;
    shape.context_tokens = 4;
    EXPECT_TRUE(moves(shape, shape, 2, 3));
  }
}

TEST_P(Layouts, AHybridMovesItsWindowAndItsStateAndThenGoesOn) {
  const Shape shape{.tensors = {{0}, {1}, {2, 4, 32}},
                    .groups = {{.shard_count = 4},
                               {.window_tokens = 5, .shard_count = 4},
                               {.shard_count = 2, .flags = KVSAFE_GROUP_STATE}},
                    .is_overlaid = true};
  deploy(from, shape);
  deploy(to, shape);
  Handoff handoff(from, to, count_up(14));
  handoff.compute();
  for (Request* request : {handoff.sources[0].request, handoff.destinations[0].request}) {
    cli::call(kvsafe_lease_trim_pages, request->lease.get(), 1, 2, SIZE_MAX);
    std::fill_n(request->tables[1].begin(), 2, KVSAFE_NO_PAGE);
  }
  handoff.receive(8);
  for (Handoff::Part& part : handoff.parts) {
    Handoff::offer(part);
    Handoff::pull(part);
    Handoff::send(part);
  }
  handoff.await_pulls();
  handoff.commit();
  EXPECT_TRUE(handoff.has_arrived());

  Request& request = *handoff.destinations[0].request;
  request.tokens.push_back(7);
  to[0].compute(request, 1);
  EXPECT_TRUE(handoff.has_arrived());
}

INSTANTIATE_TEST_SUITE_P(, Layouts, testing::ValuesIn(transports_for_guests()),
                         testing::PrintToStringParamName());

TEST(Probes, HoldJustTheWindowOnADestination) {
  const Guest guest({.groups = {{.window_tokens = 6}}});
  for (const auto& [flags, page_count] : {std::pair{0U, 2U}, {KVSAFE_PROBE_FILL, 8U}}) {
    const auto probe = Lease::create(kvsafe_lease_claim_probe, guest.pool(), 0, flags, nullptr);
    EXPECT_EQ(guest.stats().pages_in_use, page_count);
  }
}

TEST(Capacity, CountsReservedPagesWindowsAndEveryOverlaidGroup) {
  Shape shape{.tensors = {{0}, {1}}, .groups = {{}, {.window_tokens = 6}}, .is_overlaid = true};
  shape.page_count = 1 + 8 + 3;
  EXPECT_NO_THROW(Guest{shape});
  --shape.page_count;
  EXPECT_REFUSED(Guest{shape}, KVSAFE_E_POOL_TOO_SMALL, "28");
}

}  // namespace
}  // namespace kvsafe::embedding
