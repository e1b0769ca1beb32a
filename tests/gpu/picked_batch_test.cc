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
    std::vector<kvsafe_row> rows;
    std::vector<kvsafe_code> expected;
    std::array<Pages, 2> tables;
    for (Request* request : {&writer, &reader}) {
      const std::vector<Pages> right = request->tables;
      const uint64_t readable = request->computed + (random() % 8 == 0 ? 1 : 0);
      Pages& slipping = request->tables[random() % 2];
      if (uint32_t& entry = slipping[random() % 3]; random() % 2 == 0) entry = random() % 10;
      rows.push_back({sizeof(kvsafe_row), request->lease.get(), readable});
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

TEST(PickedBatch, AStateMustHaveTheRowsLength) {
  Guest guest({.groups = {{.flags = KVSAFE_GROUP_STATE}}});
  const kvsafe_row row{sizeof row, guest.prefill(count_up(6), {1}).lease.get(), 5, 1};
  const auto batch =
      cli::Owned<kvsafe_batch, kvsafe_batch_release>::create(kvsafe_batch_create, guest.pool(), 1);
  EXPECT_REFUSED(cli::call(kvsafe_batch_begin, batch.get(), &row, 1, sizeof row, nullptr),
                 KVSAFE_E_OWNERSHIP, "after 6 tokens, not 5");
}

TEST(PickedPages, ASealOfSharedPagesWaitsForTheirWritersStream) {
  Guest guest({});
  Request& writer = guest.claim(count_up(4));
  Guest::add(writer, {1});
  on_gpu::HostStream stream;
  stream.stall();
  cli::call(kvsafe_pin_commit,
            Pin::create(kvsafe_pin_write, writer.lease.get(), nullptr, stream.get()).get());
  Request& reader = guest.claim(count_up(4));
  Guest::share(reader, {1});
  const Seal seal =
      Seal::create(kvsafe_seal_create, reader.lease.get(), nullptr, nullptr, guest.queue(), 1);
  kvsafe_event event{};
  size_t count = 0;
  cli::call(kvsafe_queue_poll, guest.queue(), &event, 1, sizeof event, &count, 100);
  stream.resume();
  ASSERT_EQ(count, 0U);
  EXPECT_TRUE(ended_as(guest.await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
}

}  // namespace
}  // namespace kvsafe::embedding
