// A batch over pages that the host picks: shared ones, a window, and groups that overlay.

#include <random>

#include "tests/embedding/guest.h"
#include "tests/gpu/driver.h"

namespace kvsafe::embedding {
namespace {

TEST(PickedBatch, TheDeviceAgreesWithTheHostWhateverSlipsInATable) {
  Guest guest({.tensors = {{0}, {1}},
               .groups = {{}, {.window_tokens = 5}},
               .context_tokens = 16,
               .is_overlaid = true});
  Request& writer = guest.claim(count_up(11));
  Guest::add(writer, {1, 2, 3}, 0);
  Guest::add(writer, {4, 5, 6}, 1);
  guest.compute(writer, 11);
  Request& reader = guest.claim(count_up(10));
  Guest::share(reader, {1, 2}, 0);
  Guest::share(reader, {KVSAFE_NO_PAGE, 5}, 1);
  for (const uint32_t group : {0, 1}) Guest::add(reader, {7 + group}, group);
  reader.computed = 8;
  guest.compute(reader, 2);

  const auto batch =
      cli::Owned<kvsafe_batch, kvsafe_batch_release>::create(kvsafe_batch_create, guest.pool(), 2);
  EXPECT_TRUE(guest.is_filled(0, {}, 0) && guest.is_filled(0, {}, 1));
  std::minstd_rand random(7);
  std::array<int, 2> seen{};
  for (int round = 0; round < 40; ++round) {
    std::vector<kvsafe_batch_row> rows;
    std::vector<kvsafe_code> expected;
    std::array<Pages, 2> tables;
    for (Request* request : {&writer, &reader}) {
      const std::vector<Pages> right = request->tables;
      const uint64_t readable = request->computed + (random() % 8 == 0 ? 1 : 0);
      Pages& slipping = request->tables[random() % 2];
      if (uint32_t& entry = slipping[random() % 3]; random() % 2 == 0) entry = random() % 10;
      rows.push_back({sizeof(kvsafe_batch_row), request->lease.get(), readable});
      const bool passes = guest.is_readable(*request, readable);
      expected.push_back(passes ? KVSAFE_OK : KVSAFE_E_OWNERSHIP);
      ++seen[passes ? 1 : 0];
      for (const uint32_t group : {0, 1}) {
        std::ranges::copy(request->tables[group], std::back_inserter(tables[group]));
      }
      request->tables = right;
    }
    const std::array on_device = {on_gpu::DeviceArray(tables[0]), on_gpu::DeviceArray(tables[1])};
    cli::call(kvsafe_batch_begin, batch.get(), rows.data(), rows.size(), sizeof rows[0], nullptr);
    for (const uint32_t group : {0, 1}) {
      cli::call(kvsafe_batch_check, batch.get(), group, on_device[group].get(), 3, nullptr);
    }
    const uint64_t operation = guest.next_operation();
    cli::call(kvsafe_batch_end, batch.get(), guest.queue(), operation);
    guest.await(operation);
    std::vector<kvsafe_code> verdicts(2);
    size_t count = 0;
    cli::call(kvsafe_batch_take_verdicts, batch.get(), verdicts.data(), verdicts.size(), &count);
    ASSERT_EQ(verdicts, expected) << "round " << round;
  }
  EXPECT_GT(std::ranges::min(seen), 20);
}

}  // namespace
}  // namespace kvsafe::embedding
