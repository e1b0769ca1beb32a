// A GPU hashes, copies and fills pages exactly as the host does.

#include <future>
#include <numeric>

#include "gpu/device_memory.h"
#include "tests/gpu/kernel_rig.h"
#include "tests/support/toy_model.h"

namespace kvsafe::on_gpu {
namespace {

// One layout twice, with the same random bytes in host memory and on the device.
class Pages : public Kernel {
 protected:
  struct Side {
    Layout layout;
    std::unique_ptr<Memory> memory;
  };

  // Each plane's `base` is an offset, plus one.
  void make(const std::vector<kvsafe_plane>& planes, kvsafe_layout shape, size_t size_bytes) {
    sides = {};
    on_host.resize(size_bytes);
    for (std::byte& byte : on_host) byte = static_cast<std::byte>(engine());
    on_device.emplace(on_host);
    for (size_t side = 0; side < 2; ++side) {
      std::vector<kvsafe_plane> placed = planes;
      for (kvsafe_plane& plane : placed) {
        plane.struct_size = sizeof plane;
        plane.dtype = KVSAFE_DTYPE_U8;
        plane.base = (side == 0 ? on_host.data() : on_device->get()) +
                     (std::bit_cast<uintptr_t>(plane.base) - 1);
      }
      kvsafe_layout layout = toy::layout_of(placed, shape.page_tokens, shape.page_count);
      layout.block_tokens = shape.block_tokens;
      sides[side] = {must(Layout::parse(&layout)),
                     side == 0 ? make_host_memory() : must(gpu::DeviceMemory::create(gpu))};
      must(sides[side].memory->attach(sides[side].layout));
    }
    table.resize(shape.page_count);
    std::iota(table.begin(), table.end(), 0);
    std::ranges::shuffle(table, engine);
  }

  static void* offset(uintptr_t bytes) { return std::bit_cast<void*>(bytes + 1); }

  Slots slots_of(const Side& side, const Region& region) const {
    const Layout& layout = side.layout;
    const uint64_t first = region.positions.begin / layout.page_tokens();
    const uint64_t count = divide_up(region.positions.end, layout.page_tokens()) - first;
    Slots slots{nullptr, &layout, region, PageList(layout.groups().size(), count)};
    for (size_t group = 0; group < layout.groups().size(); ++group) {
      for (size_t i = 0; i < count; ++i) {
        slots.pages[group][i] = PageIndex{table[(first + i + group) % table.size()]};
      }
    }
    return slots;
  }

  // Gives what `start` passes to its completion.
  template <typename T, typename Start>
  static T await(const Side& side, Start start) {
    Result<T> result;
    start([&](Result<T> given) { result = std::move(given); });
    side.memory->drain();
    return must(std::move(result));
  }

  std::vector<uint64_t> digests(const Side& side, const Region& region) const {
    return await<std::vector<uint64_t>>(
        side, [&](auto done) { side.memory->digest(slots_of(side, region), nullptr, done); });
  }

  Bytes gathered(const Side& side, const Region& region) const {
    const auto bytes = std::make_shared<Bytes>(side.layout.bytes_in(region));
    await<void>(side, [&](auto done) {
      side.memory->gather(slots_of(side, region), Buffer::of(bytes), nullptr, done);
    });
    return *bytes;
  }

  void expect_alike(const Region& region) {
    SCOPED_TRACE(describe(region));
    EXPECT_EQ(digests(sides[1], region), digests(sides[0], region));
    const auto bytes = std::make_shared<Bytes>(gathered(sides[0], region));
    EXPECT_TRUE(gathered(sides[1], region) == *bytes);

    for (const Side& side : sides) {
      side.memory->fill(slots_of(side, region), std::byte{0x5a}, nullptr);
      side.memory->drain();
    }
    EXPECT_TRUE(on_device->read() == on_host);
    std::ranges::reverse(*bytes);
    for (const Side& side : sides) {
      await<void>(side, [&](auto done) {
        side.memory->scatter(slots_of(side, region), Buffer::of(bytes), nullptr, done);
      });
    }
    EXPECT_TRUE(on_device->read() == on_host);
  }

  Bytes on_host;
  std::optional<DeviceArray<std::byte>> on_device;
  std::array<Side, 2> sides;
  std::vector<uint32_t> table;
};

TEST_F(Pages, Xxh3IsXxHashsOwnAtEveryLength) {
  std::vector<uint32_t> sizes(330);
  std::iota(sizes.begin(), sizes.end(), 1);
  for (const uint32_t edge : {512, 1024, 1088, 2048, 4096, 5120, 32768}) {
    for (const int step : {-64, -16, -1, 0, 1, 16, 64}) sizes.push_back(edge + step);
  }
  for (const size_t misalignment : {0, 5}) {
    std::vector<kvsafe_plane> planes;
    size_t end = 0;
    for (const uint32_t size : sizes) {
      const size_t start = round_up(end, 16) + misalignment;
      planes.push_back({.base = offset(start), .head_size = size});
      end = start + size;
    }
    make(planes, {.page_count = 1, .page_tokens = 1}, end);
    const std::vector<uint64_t> found = digests(sides[1], sides[1].layout.all_planes({0, 1}));
    for (size_t i = 0; i < sizes.size(); ++i) {
      ASSERT_EQ(found[i], hash64(sides[0].layout.span_of(i))) << sizes[i] << " bytes";
    }
  }
}

TEST_F(Pages, EveryLayoutIsHashedCopiedAndFilledAsOnTheHost) {
  constexpr uint64_t kPages = 23;
  for (const uint64_t head : {7, 48, 400}) {
    const uint64_t page = 3 * head * 8;
    const auto size = static_cast<uint32_t>(head);
    // By head, by position, with gaps, and opaque; the last two in a second group.
    make({{.base = offset(0), .head_count = 3, .head_size = size},
          {.base = offset(kPages * page),
           .token_stride = 3 * head,
           .head_stride = head,
           .head_count = 3,
           .head_size = size},
          {.base = offset(2 * kPages * page),
           .page_stride = page,
           .token_stride = 2 * head,
           .head_size = size,
           .group = 1},
          {.base = offset(3 * kPages * page),
           .head_count = 3,
           .head_size = size,
           .group = 1,
           .flags = KVSAFE_PLANE_OPAQUE}},
         {.page_count = kPages, .page_tokens = 8}, 4 * kPages * page);
    for (const Region region :
         {Region{{0, 4}, {0, 1}}, {{0, 4}, {8, 171}}, {{1, 3}, {16, 37}}, {{3, 4}, {0, 9}}}) {
      expect_alike(region);
    }
  }
}

TEST_F(Pages, BlocksMayBeSmallerThanPages) {
  make({{.base = offset(0), .head_count = 2, .head_size = 64}},
       {.page_count = 5, .page_tokens = 12, .block_tokens = 4}, size_t{5} * 12 * 128);
  for (const Range positions : {Range{4, 8}, {8, 43}, {0, 60}}) expect_alike({{0, 1}, positions});
}

TEST_F(Pages, PagesBeyondFourGibAreExact) {
  constexpr uint64_t kStride = (uint64_t{1} << 30) - 4096;
  const auto memory = allocate(5 * kStride + 1024);
  const std::vector<kvsafe_plane> planes = {{.struct_size = sizeof(kvsafe_plane),
                                             .base = memory.get(),
                                             .page_stride = kStride,
                                             .dtype = KVSAFE_DTYPE_U8,
                                             .head_size = 1024}};
  const kvsafe_layout layout = toy::layout_of(planes, 1, 6);
  Side side{must(Layout::parse(&layout)), must(gpu::DeviceMemory::create(gpu))};
  must(side.memory->attach(side.layout));
  table = {0, 1, 2, 3, 4, 5};
  for (uint64_t page = 0; page < 6; ++page) {
    side.memory->fill(slots_of(side, {{0, 1}, {page, page + 1}}), std::byte(page + 1), nullptr);
  }
  const std::vector<uint64_t> found = digests(side, {{0, 1}, {0, 6}});
  for (uint64_t page = 0; page < 6; ++page) {
    Bytes bytes(1024);
    copy_now(bytes.data(), static_cast<std::byte*>(memory.get()) + page * kStride, bytes.size());
    EXPECT_EQ(bytes, Bytes(1024, std::byte(page + 1)));
    EXPECT_EQ(found[page], hash64(bytes));
  }
}

TEST_F(Pages, APinOnTheNullStreamEndsWithThePoolsOwnWork) {
  const auto memory = must(gpu::DeviceMemory::create(gpu));
  const Pin lease = std::make_shared<int>();
  memory->note_write(lease, nullptr);
  memory->extend(lease, nullptr).reset();
  memory->drain();
  EXPECT_EQ(lease.use_count(), 1);
}

}  // namespace
}  // namespace kvsafe::on_gpu
