#pragma once

#include <gmock/gmock.h>

#include <thread>

#include "tests/gpu/driver.h"
#include "tests/support/host.h"

namespace kvsafe::on_gpu {

// A host of the KV layer, with a poisoned pool on a GPU and two streams. Its two planes are in two
// groups.
class PoolRig : public host::Host {
 protected:
  static constexpr uint32_t kPageTokens = 4;
  static constexpr uint32_t kPageCount = 12;
  static constexpr uint32_t kTokenBytes = 64;
  static constexpr size_t kPageBytes = size_t{kPageTokens} * kTokenBytes;

  PoolRig() {
    use_gpu();
    ok(kvsafe_pool_create(&config, &pool, &error));
    for (size_t index = 0; index < planes.size(); ++index) {
      ok(kvsafe_pool_get_plane(pool, index, &placed[index], &error));
      const std::vector<uint8_t> poison(kPageCount * kPageBytes, 0xa5);
      copy_now(placed[index].base, poison.data(), poison.size());
    }
  }

  void TearDown() override {
    stream.resume();
    other_stream.resume();
    for (const kvsafe_lease lease : leases) kvsafe_lease_release(lease, nullptr);
    await_pages_in_use(0);
    ok(kvsafe_pool_release(pool, &error));
  }

  kvsafe_lease claim(size_t token_count, uint32_t seed = 1) {
    const std::vector<uint32_t> tokens = toy::prompt(token_count, seed);
    ok(kvsafe_lease_claim(pool, {}, tokens.data(), tokens.size(), &leases.emplace_back(), &error));
    return leases.back();
  }

  std::vector<uint32_t> pages_of(kvsafe_lease lease, uint32_t group = 0) {
    std::vector<uint32_t> pages(kPageCount);
    size_t count = 0;
    ok(kvsafe_lease_get_pages(lease, group, pages.data(), pages.size(), &count, &error));
    pages.resize(count);
    return pages;
  }

  std::byte* page_at(uint32_t plane, uint32_t page) const {
    return static_cast<std::byte*>(placed[plane].base) + page * kPageBytes;
  }

  std::vector<uint8_t> read_page(uint32_t plane, uint32_t page) const {
    std::vector<uint8_t> bytes(kPageBytes);
    copy_now(bytes.data(), page_at(plane, page), bytes.size());
    return bytes;
  }

  // Stands in for a kernel that writes a prompt's KV, and leaves its pin open.
  kvsafe_pin enqueue_write(kvsafe_lease lease, size_t token_count, uint8_t value, CUstream on,
                           decltype(&kvsafe_pin_write) reserve = kvsafe_pin_write) {
    kvsafe_pin pin{};
    ok(reserve(lease, nullptr, on, &pin, &error));
    for (uint32_t plane = 0; plane < planes.size(); ++plane) {
      const std::vector<uint32_t> pages = pages_of(lease, plane);
      for (size_t at = 0; at < token_count; at += kPageTokens) {
        cu(cuMemsetD8Async(std::bit_cast<CUdeviceptr>(page_at(plane, pages[at / kPageTokens])),
                           value, std::min<size_t>(kPageTokens, token_count - at) * kTokenBytes,
                           on));
      }
    }
    return pin;
  }

  kvsafe_lease claim_and_write(size_t token_count) {
    const kvsafe_lease lease = claim(token_count);
    ok(kvsafe_pin_commit(enqueue_write(lease, token_count, 1, stream.get()), &error));
    return lease;
  }

  kvsafe_stats pool_stats() {
    kvsafe_stats stats{.struct_size = sizeof stats};
    ok(kvsafe_pool_get_stats(pool, &stats, &error));
    return stats;
  }

  void await_pages_in_use(uint64_t count) {
    wait_until([&] { return pool_stats().pages_in_use == count; });
  }

  // By its end, the library has looked at every stream, and has seen a later event on one.
  void let_library_look() {
    const uint64_t in_use = pool_stats().pages_in_use;
    const kvsafe_lease lease = claim(1);
    kvsafe_pin pin{};
    ok(kvsafe_pin_read(lease, other_stream.get(), &pin, &error));
    ok(kvsafe_pin_release(pin, &error));
    ok(kvsafe_lease_release(lease, &error));
    wait_until([&] { return pool_stats().pages_in_use <= in_use; });
  }

  std::vector<kvsafe_plane> planes = {
      {.struct_size = sizeof(kvsafe_plane), .dtype = KVSAFE_DTYPE_U8, .head_size = kTokenBytes},
      {.struct_size = sizeof(kvsafe_plane),
       .dtype = KVSAFE_DTYPE_U8,
       .head_size = kTokenBytes,
       .group = 1}};
  std::vector<kvsafe_plane> placed = planes;
  kvsafe_layout layout = toy::layout_of(planes, kPageTokens, kPageCount);
  kvsafe_pool_config config{sizeof config, &layout, "model", 32, "cuda:0"};
  kvsafe_pool pool{};
  std::vector<kvsafe_lease> leases;
  HostStream stream;
  HostStream other_stream;
};

}  // namespace kvsafe::on_gpu
