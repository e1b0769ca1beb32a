// Pins, seals and failures of a pool on a GPU, through the public header.

#include "tests/gpu/pool_rig.h"

namespace kvsafe::on_gpu {
namespace {

using host::ended_as;

class Lifetime : public PoolRig {
 protected:
  std::vector<std::byte> manifest_of(kvsafe_seal seal) {
    std::vector<std::byte> manifest(4096);
    size_t size = 0;
    ok(kvsafe_seal_get_manifest(seal, manifest.data(), manifest.size(), &size, &error));
    ok(kvsafe_seal_release(seal, &error));
    manifest.resize(size);
    return manifest;
  }

  kvsafe_code create_other() {
    kvsafe_pool other{};
    const kvsafe_code code = kvsafe_pool_create(&config, &other, &error);
    if (code == KVSAFE_OK) ok(kvsafe_pool_release(other, &error));
    return code;
  }
};

TEST_F(Lifetime, APageReturnsOnlyWhenItsStreamHasFinishedWithIt) {
  const std::function<void(kvsafe_lease)> uses[] = {
      [&](auto lease) { ok(kvsafe_pin_commit(enqueue_write(lease, 8, 7, stream.get()), &error)); },
      [&](auto lease) { ok(kvsafe_pin_release(enqueue_write(lease, 8, 7, stream.get()), &error)); },
      [&](auto lease) {
        kvsafe_pin pin{};
        ok(kvsafe_pin_read(lease, stream.get(), &pin, &error));
        ok(kvsafe_pin_release(pin, &error));
      }};
  for (const auto& use : uses) {
    stream.stall();
    const kvsafe_lease lease = claim(8);
    use(lease);
    ok(kvsafe_lease_release(lease, &error));
    let_library_look();
    EXPECT_EQ(pool_stats().pages_quarantined, 4U) << &use - uses;
    stream.resume();
    await_pages_in_use(0);
  }
}

TEST_F(Lifetime, ASealOnAnotherStreamWaitsForTheWriter) {
  const kvsafe_lease early = claim_and_write(10);
  kvsafe_seal seal{};
  ok(kvsafe_seal_create(early, nullptr, stream.get(), queue, 1, &seal, &error));
  ASSERT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  const std::vector<std::byte> expected = manifest_of(seal);

  stream.stall();
  ok(kvsafe_seal_create(claim_and_write(10), nullptr, nullptr, queue, 2, &seal, &error));
  let_library_look();
  size_t size = 0;
  EXPECT_TRUE(
      failed(kvsafe_seal_get_manifest(seal, nullptr, 0, &size, &error), KVSAFE_E_INVALID_STATE));
  stream.resume();
  ASSERT_TRUE(ended_as(await(2), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  EXPECT_EQ(manifest_of(seal), expected);
}

TEST_F(Lifetime, AnotherLeasesStalledWriteDelaysNoSeal) {
  other_stream.stall();
  ok(kvsafe_pin_commit(enqueue_write(claim(4), 4, 7, other_stream.get()), &error));
  kvsafe_seal seal{};
  ok(kvsafe_seal_create(claim_and_write(4), nullptr, stream.get(), queue, 1, &seal, &error));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(kvsafe_seal_release(seal, &error));
}

TEST_F(Lifetime, AWriteInsideAPageComesAfterItsZeroingOnAnotherStream) {
  const kvsafe_lease lease = claim(3);
  const uint32_t page = pages_of(lease)[0];
  stream.stall();
  for (const uint64_t position : {0, 1}) {
    CUstream on = (position == 0 ? stream : other_stream).get();
    const kvsafe_region region{sizeof region, position, 1};
    kvsafe_pin pin{};
    ok(kvsafe_pin_write(lease, &region, on, &pin, &error));
    cu(cuMemsetD8Async(std::bit_cast<CUdeviceptr>(page_at(0, page) + position * kTokenBytes), 7,
                       kTokenBytes, on));
    ok(kvsafe_pin_commit(pin, &error));
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  stream.resume();
  stream.await();
  other_stream.await();
  EXPECT_EQ(std::ranges::count(read_page(0, page), 7), 2 * kTokenBytes);
}

TEST_F(Lifetime, TheStreamThatDiffersBetweenThreadsIsRefused) {
  kvsafe_pin pin{};
  EXPECT_TRUE(failed(kvsafe_pin_read(claim(1), CU_STREAM_PER_THREAD, &pin, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"cudaStreamPerThread"}));
}

TEST_F(Lifetime, WhatAStreamWroteIsVerifiedOnIt) {
  kvsafe_seal seal{};
  ok(kvsafe_seal_create(claim_and_write(6), nullptr, stream.get(), queue, 1, &seal, &error));
  await(1);
  const std::vector<std::byte> manifest = manifest_of(seal);
  for (const uint8_t value : {2, 1}) {
    const kvsafe_lease lease = claim(6);
    const std::vector<uint32_t> pages = pages_of(lease);
    stream.stall();
    const kvsafe_pin pin = enqueue_write(lease, 6, value, stream.get(), kvsafe_pin_receive);
    ok(kvsafe_pin_verify(pin, manifest.data(), manifest.size(), queue, 10 + value, &error));
    stream.resume();
    EXPECT_EQ(await(10 + value).end().reason, value == 1 ? KVSAFE_OK : KVSAFE_E_INTEGRITY);
    if (kvsafe_pin_commit(pin, nullptr) != KVSAFE_OK) ok(kvsafe_pin_release(pin, &error));
    EXPECT_EQ(kvsafe_lease_check(lease, 0, pages.data(), pages.size(), 6, nullptr),
              value == 1 ? KVSAFE_OK : KVSAFE_E_OWNERSHIP);
  }
}

TEST_F(Lifetime, ATailIsZeroedBeforeTheHostsKernelRuns) {
  const kvsafe_lease lease = claim_and_write(5);
  stream.await();
  std::vector<uint8_t> expected(kPageBytes);
  std::fill_n(expected.begin(), kTokenBytes, 1);
  for (const uint32_t plane : {0, 1}) {
    EXPECT_EQ(read_page(plane, pages_of(lease, plane)[1]), expected);
  }
}

TEST_F(Lifetime, ThePoolOutlivesItsHandleUntilItsWorkIsDone) {
  stream.stall();
  kvsafe_seal seal{};
  const kvsafe_lease lease = claim_and_write(5);
  ok(kvsafe_seal_create(lease, nullptr, stream.get(), queue, 1, &seal, &error));
  ok(kvsafe_seal_release(seal, &error));
  ok(kvsafe_lease_release(lease, &error));
  ok(kvsafe_pool_release(pool, &error));
  stream.resume();
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(kvsafe_pool_create(&config, &pool, &error));
}

TEST_F(Lifetime, TheCurrentDeviceIsLeftAsItWas) {
  cu(cuCtxSetCurrent(nullptr));
  ok(create_other());
  kvsafe_pin pin{};
  ok(kvsafe_pin_write(claim(3), nullptr, nullptr, &pin, &error));
  ok(kvsafe_pin_commit(pin, &error));
  CUcontext current = nullptr;
  cu(cuCtxGetCurrent(&current));
  use_gpu();
  EXPECT_EQ(current, nullptr);
}

TEST_F(Lifetime, AStreamThatIsBeingCapturedIsRefusedAndItsCaptureIsUnharmed) {
  const kvsafe_lease lease = claim_and_write(4);
  kvsafe_pin held{};
  kvsafe_pin refused{};
  kvsafe_seal seal{};
  ok(kvsafe_pin_read(lease, stream.get(), &held, &error));
  stream.await();
  cu(cuStreamBeginCapture(stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_TRUE(failed(kvsafe_pin_read(lease, stream.get(), &refused, &error), KVSAFE_E_INVALID_STATE,
                     {"captured"}));
  EXPECT_TRUE(failed(kvsafe_pin_release(held, &error), KVSAFE_E_INVALID_STATE));
  let_library_look();
  CUgraph graph = nullptr;
  cu(cuStreamEndCapture(stream.get(), &graph));
  cu(cuGraphDestroy(graph));
  ok(kvsafe_pin_release(held, &error));
  ok(kvsafe_seal_create(lease, nullptr, stream.get(), queue, 1, &seal, &error));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(kvsafe_seal_release(seal, &error));
}

TEST_F(Lifetime, AStreamOfAnotherDeviceIsRefused) {
  int count = 0;
  cu(cuDeviceGetCount(&count));
  if (count < 2) GTEST_SKIP() << "it needs two GPUs";
  config.device = "cuda:1";
  ok(kvsafe_pool_release(pool, &error));
  ok(kvsafe_pool_create(&config, &pool, &error));
  kvsafe_pin pin{};
  EXPECT_TRUE(failed(kvsafe_pin_read(claim(1), stream.get(), &pin, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"cuda:1"}));
}

TEST_F(Lifetime, BadDevicesAndMemoryAreRefusedByName) {
  for (const char* name : {"cuda", "cuda:", "cuda:-1", "cuda:0x", "gpu:0", "cuda:4000"}) {
    config.device = name;
    EXPECT_TRUE(failed(create_other(), KVSAFE_E_UNSUPPORTED, {name}));
  }
  config.device = "cuda:0";
  layout.page_count = INT32_MAX;
  EXPECT_TRUE(failed(create_other(), KVSAFE_E_OUT_OF_MEMORY, {"cuda:0", "a pool of"}));

  layout.page_count = kPageCount;
  const auto on_device = allocate(kPageCount * kPageBytes);
  std::vector<std::byte> on_host(kPageCount * kPageBytes);
  planes[0].base = on_device.get();
  planes[1].base = on_host.data();
  EXPECT_TRUE(failed(create_other(), KVSAFE_E_INVALID_ARGUMENT, {"cannot reach", "plane 1"}));
  layout.plane_count = 1;
  ok(create_other());
}

TEST_F(Lifetime, ADeviceThatFaultsFailsItsWorkByNameAndEveryPageComesBack) {
  KVSAFE_NEEDS_DOUBLE();
  stream.stall();
  const kvsafe_lease lease = claim_and_write(5);
  kvsafe_seal seal{};
  ok(kvsafe_seal_create(lease, nullptr, stream.get(), queue, 1, &seal, &error));
  crash(true);
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER,
                       {"cuda:0", "CUDA_ERROR_ILLEGAL_ADDRESS"}));
  crash(false);
  kvsafe_pin pin{};
  EXPECT_TRUE(failed(kvsafe_pin_write(claim(1), nullptr, nullptr, &pin, &error), KVSAFE_E_RUNNER));
  ok(kvsafe_seal_release(seal, &error));
}

TEST_F(Lifetime, ATailThatCannotBeZeroedGivesNoPin) {
  KVSAFE_NEEDS_DOUBLE();
  fail_once("cuLaunchKernel", CUDA_ERROR_OUT_OF_MEMORY);
  kvsafe_pin pin{};
  EXPECT_TRUE(failed(kvsafe_pin_write(claim(1), nullptr, nullptr, &pin, &error), KVSAFE_E_RUNNER));
}

TEST_F(Lifetime, APinWhoseEventCannotBeRecordedWaitsForTheWholeDevice) {
  KVSAFE_NEEDS_DOUBLE();
  stream.stall();
  const kvsafe_lease lease = claim(4);
  const kvsafe_pin pin = enqueue_write(lease, 4, 7, stream.get());
  const uint32_t page = pages_of(lease)[0];
  fail_once("cuEventRecord", CUDA_ERROR_OUT_OF_MEMORY);
  ok(kvsafe_pin_release(pin, &error));
  ok(kvsafe_lease_release(lease, &error));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(pool_stats().pages_quarantined, 2U);
  stream.resume();
  await_pages_in_use(0);
  EXPECT_EQ(read_page(0, page), std::vector<uint8_t>(kPageBytes, 7));
}

}  // namespace
}  // namespace kvsafe::on_gpu
