// Fails each of the host allocations of the calls that only a pool on a GPU has.

#include "tests/gpu/pool_rig.h"
#include "tests/support/failing_allocator.h"

namespace kvsafe::on_gpu {
namespace {

class Allocations : public PoolRig {
 protected:
  // The double's own allocations stand for the driver's, which never throw.
  void SetUp() override {
    KVSAFE_NEEDS_DOUBLE();
    watch_driver([](bool is_inside) {
      thread_local std::optional<Exposure> shelter;
      is_inside ? void(shelter.emplace(nullptr)) : shelter.reset();
    });
  }

  // Gives how many allocations failed before the call got through.
  template <typename Function, typename... Arguments>
  uint64_t sweep(Function function, Arguments... arguments) {
    for (uint64_t nth = 1;; ++nth) {
      AllocationFault fault;
      fault.arm(nth, AllocationFault::Lasting::kUntilDisarmed);
      const kvsafe_code code = [&] {
        const Exposure exposed(&fault);
        return function(arguments..., &error);
      }();
      if (code == KVSAFE_E_OUT_OF_MEMORY && fault.struck()) continue;
      ok(code);
      return nth - 1;
    }
  }
};

TEST_F(Allocations, ACallThatRunsOutCanBeRepeatedAndReleasingNeverDoes) {
  const kvsafe_lease lease = claim(6);
  kvsafe_pin pin{};
  EXPECT_GT(sweep(kvsafe_pin_write, lease, nullptr, nullptr, &pin), 0U);
  sweep(kvsafe_pin_commit, pin);
  EXPECT_GT(sweep(kvsafe_pin_read, lease, nullptr, &pin), 0U);
  EXPECT_EQ(sweep(kvsafe_pin_release, pin), 0U);
  kvsafe_seal seal{};
  EXPECT_GT(sweep(kvsafe_seal_create, lease, nullptr, nullptr, queue, 1, &seal), 0U);
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(kvsafe_seal_release(seal, &error));

  kvsafe_batch batch{};
  const kvsafe_row row{sizeof row, lease, 6};
  EXPECT_GT(sweep(kvsafe_batch_create, pool, 1, &batch), 0U);
  EXPECT_GT(sweep(kvsafe_batch_begin, batch, &row, 1, sizeof row, nullptr), 0U);
  const std::array tables = {DeviceArray(pages_of(lease, 0)), DeviceArray(pages_of(lease, 1))};
  for (const uint32_t group : {0, 1}) {
    sweep(kvsafe_batch_check, batch, group, tables[group].get(), 2, nullptr);
  }
  EXPECT_GT(sweep(kvsafe_batch_end, batch, queue, 2), 0U);
  EXPECT_TRUE(ended_as(await(2), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  kvsafe_code verdict = -1;
  size_t count = 0;
  sweep(kvsafe_batch_take_verdicts, batch, &verdict, 1, &count);
  EXPECT_EQ(verdict, KVSAFE_OK);
  ok(kvsafe_batch_begin(batch, &row, 1, sizeof row, nullptr, &error));
  EXPECT_EQ(sweep(kvsafe_batch_release, batch), 0U);
}

}  // namespace
}  // namespace kvsafe::on_gpu
