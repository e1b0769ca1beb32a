#include <array>
#include <functional>
#include <random>
#include <set>

#include "pool/coverage.h"
#include "tests/support/matchers.h"
#include "tests/support/test_pool.h"

namespace kvsafe {
namespace {

using Change = std::function<void(kvsafe_layout&, std::vector<kvsafe_plane>&)>;

Result<Layout> parse_changed(const Change& change) {
  std::vector<kvsafe_plane> planes = toy::planes();
  kvsafe_layout layout = toy::layout_of(planes, 4, 10);
  change(layout, planes);
  return Layout::parse(&layout);
}

TEST(Layout, DefaultsAreDenseAndHeadMajor) {
  const Layout layout = must(parse_changed([](auto&, auto&) {}));
  const Plane& plane = layout.planes()[0];
  EXPECT_EQ(std::tie(plane.token_stride, plane.head_stride, plane.page_stride),
            std::tuple(8U, 32U, 64U));
  EXPECT_EQ(layout.groups().at(0).planes, (Range{0, 2}));
  EXPECT_EQ(layout.groups().at(1).planes, (Range{2, 3}));
  EXPECT_EQ(layout.bytes_in(layout.all_planes({4, 9})), 5 * toy::kTokenBytes);
}

TEST(Layout, EachMistakeIsRefusedByName) {
  int memory = 0;
  const std::vector<std::pair<std::string, Change>> mistakes = {
      {"0 planes", [](auto& layout, auto&) { layout.planes = nullptr; }},
      {"4097 planes", [](auto& layout, auto&) { layout.plane_count = 4097; }},
      {"stride of kvsafe_plane", [](auto& layout, auto&) { layout.plane_stride = 0; }},
      {"0 pages", [](auto& layout, auto&) { layout.page_count = 0; }},
      {"2147483648 pages", [](auto& layout, auto&) { layout.page_count = uint64_t{1} << 31; }},
      {"page_tokens is 65537", [](auto& layout, auto&) { layout.page_tokens = 65537; }},
      {"must divide", [](auto& layout, auto&) { layout.block_tokens = 3; }},
      {"its array's stride", [](auto&, auto& planes) { planes[0].struct_size += 8; }},
      {"dtype is not set", [](auto&, auto& planes) { planes[1].dtype = 0; }},
      {"head_size is 0", [](auto&, auto& planes) { planes[1].head_size = 0; }},
      {"8388608", [](auto&, auto& planes) { planes[0].head_size = planes[0].head_count = ~0U; }},
      {"group 2 is out of order", [](auto&, auto& planes) { planes[1].group = 2; }},
      {"group 1 is out of order", [](auto&, auto& planes) { planes[0].group = 1; }},
      {"page_stride of 63", [](auto&, auto& planes) { planes[0].page_stride = 63; }},
      {"overlap", [](auto&, auto& planes) { planes[0].head_stride = 8; }},
      {"exceeds the limit", [](auto&, auto& planes) { planes[0].page_stride = UINT64_MAX / 2; }},
      {"every plane, or for none", [&](auto&, auto& planes) { planes[0].base = &memory; }},
      {"rank 2 of 2", [](auto& layout, auto&) { layout.tensor_rank = layout.tensor_ranks = 2; }},
      {"0 groups", [](auto& layout, auto&) { layout.group_count = 2; }},
      {"every plane is elsewhere",
       [](auto&, auto& planes) {
         for (auto& plane : planes) plane.flags = KVSAFE_PLANE_ELSEWHERE;
       }},
      {"one run",
       [](auto&, auto& planes) {
         planes[1].flags = KVSAFE_PLANE_ELSEWHERE;
         planes[2].group = 0;
       }},
      {"opaque", [](auto& layout, auto& planes) {
         layout.block_tokens = 2;
         planes[0].flags = KVSAFE_PLANE_OPAQUE;
       }}};
  for (const auto& [words, change] : mistakes) {
    EXPECT_TRUE(is_error(parse_changed(change), Code::kInvalidArgument, {words}));
  }
  EXPECT_TRUE(is_error(parse_changed([](auto&, auto& planes) { planes[0].flags = 4; }),
                       Code::kUnsupported));
  EXPECT_TRUE(is_error(parse_changed([](auto&, auto& planes) { planes[1].dtype = 9; }),
                       Code::kUnsupported, {"plane 1: dtype 9"}));
}

alignas(4096) std::array<std::byte, 32768> host_memory;

// Gives three planes of 8-byte heads the same strides, and bases `gap` bytes apart.
Result<Layout> adopt(uint64_t gap, uint64_t page_stride, uint64_t token_stride) {
  return parse_changed([&](auto&, auto& planes) {
    for (size_t index = 0; index < planes.size(); ++index) {
      planes[index].base = &host_memory[(planes.size() - index) * gap];
      planes[index].head_count = 1;
      planes[index].page_stride = page_stride;
      planes[index].token_stride = token_stride;
    }
  });
}

TEST(Layout, AdoptedPlanesMayInterleaveButNeverShareAByte) {
  EXPECT_TRUE(is_ok(adopt(320, 32, 8)));  // Layer first.
  EXPECT_TRUE(is_ok(adopt(32, 96, 8)));   // Page first.
  EXPECT_TRUE(is_ok(adopt(8, 96, 24)));   // Token first.
  for (const auto& overlapping : {adopt(0, 32, 8), adopt(319, 32, 8), adopt(32, 32, 8),
                                  adopt(32, 95, 8), adopt(7, 96, 24), adopt(9, 96, 24)}) {
    EXPECT_TRUE(is_error(overlapping, Code::kInvalidArgument, {"overlaps plane"}));
  }
}

TEST(Layout, AnAdoptedPlaneStaysWithinTheBytesThatTheHostHas) {
  const auto with_bytes = [](uint64_t size_bytes) {
    return parse_changed([&](auto& layout, auto& planes) {
      layout.plane_count = 1;
      planes[0].base = host_memory.data();
      planes[0].size_bytes = size_bytes;
    });
  };
  EXPECT_EQ(must(with_bytes(700)).export_plane(0).size_bytes, 640U);
  EXPECT_TRUE(is_ok(with_bytes(640)));
  EXPECT_TRUE(is_error(with_bytes(639), Code::kInvalidArgument, {"640", "639"}));
}

TEST(Layout, ExtentsJoinPlanesThatInterleaveOrShareAPageOfMemory) {
  using Extents = std::vector<std::pair<ptrdiff_t, size_t>>;
  const auto extents_of = [](const Result<Layout>& layout) {
    Extents found;
    for (const auto range : layout.value().extents()) {
      found.emplace_back(range.data() - host_memory.data(), range.size());
    }
    return found;
  };
  EXPECT_EQ(extents_of(adopt(8, 96, 24)), Extents({{8, 960}}));
  EXPECT_EQ(extents_of(adopt(1000, 32, 8)), Extents({{1000, 2320}}));
  EXPECT_EQ(extents_of(adopt(4096, 32, 8)), Extents({{4096, 8512}}));
  EXPECT_EQ(extents_of(adopt(4097, 32, 8)), Extents({{4097, 320}, {8194, 320}, {12291, 320}}));
}

TEST(Layout, IsByPositionOnlyIfEveryPlaneKeepsAPositionsHeadsTogether) {
  const auto by_position = [](uint32_t second_head_count) {
    return must(parse_changed([&](auto&, auto& planes) {
             planes[0].head_stride = 8;
             planes[0].token_stride = 16;
             planes[1].head_count = second_head_count;
           }))
        .is_by_position();
  };
  EXPECT_TRUE(by_position(1));
  EXPECT_FALSE(by_position(2));
}

TEST(Coverage, AgreesWithASetOfSlots) {
  std::mt19937 random(3);
  const auto random_range = [&](uint64_t limit, uint64_t longest) {
    const uint64_t begin = random() % limit;
    return Range{begin, begin + 1 + random() % longest};
  };
  for (int round = 0; round < 200; ++round) {
    Coverage coverage;
    std::set<std::array<uint64_t, 3>> slots;
    for (int added = 0; added < 40; ++added) {
      // Some rounds keep to the same planes for a while, and so stay a single region for longer.
      const bool is_steady = added < round % 5;
      const Region region{is_steady ? Range{1, 3} : random_range(4, 3), random_range(20, 6),
                          is_steady ? Range{0, 2} : random_range(2, 2)};
      uint64_t known = 0;
      const uint64_t size = region.planes.size() * region.positions.size() * region.shards.size();
      for (uint64_t at = 0; at < size; ++at) {
        const uint64_t row = at / region.positions.size();
        const std::array slot{region.positions.begin + at % region.positions.size(),
                              region.planes.begin + row % region.planes.size(),
                              region.shards.begin + row / region.planes.size()};
        known += slots.insert(slot).second ? 0 : 1;
      }
      ASSERT_EQ(coverage.overlaps(region), known > 0);
      ASSERT_EQ(coverage.covers(region), known == size);
      coverage.add(region);
      if (random() % 8 != 0) continue;
      const uint64_t cut = random() % 26;
      coverage.cut(cut);
      slots.erase(slots.lower_bound({cut, 0, 0}), slots.end());
    }
  }
}

}  // namespace
}  // namespace kvsafe
