#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string_view>

#include "base/result.h"
#include "gpu/cuda_module.h"

namespace kvsafe::gpu {

using cuda::Place;
using cuda::Stream;

// The number in "cuda:N", or none for "cpu" and for no name at all.
Result<std::optional<int>> parse_device(std::string_view name);

Result<cuda::Driver*> load_driver();

// Device memory, or pinned host memory. Its last reference frees it, which may wait for the device.
using Allocation = std::shared_ptr<std::byte>;

// An open device. Thread-safe.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  // Gives kUnsupported, and says why, if this machine cannot run CUDA.
  static Result<std::shared_ptr<Gpu>> open(int ordinal);

  cuda::Device& device() const { return *device_; }
  int ordinal() const { return ordinal_; }

  // After a failure nobody knows what the device has done, so it fails all later work too.
  Status health() const noexcept;
  void note_failure(const char* static_words) noexcept;

  template <typename T>
  Result<T> check(cuda::Outcome<T> outcome) noexcept {
    if (!outcome) note_failure(outcome.error().name);
    return outcome.map_error([&](const cuda::Fault& /*fault*/) { return health().error(); });
  }

  template <typename Job>
  Status launch(const Job& job, Stream stream) noexcept {
    const cuda::Launch shape = job.launch();
    if (Status healthy = health(); !healthy || shape.block_count == 0) return healthy;
    return check(device_->launch(shape, &job, stream));
  }

  Status copy(void* to, const void* from, uint64_t size_bytes, Stream stream) noexcept {
    return health().and_then([&] { return check(device_->copy(to, from, size_bytes, stream)); });
  }

  // Blocks until what is now on the stream has stopped, whether or not this succeeds.
  Status await(Stream stream) noexcept;
  // For when no event can tell: blocks until all of the device's present work has stopped.
  void await_everything() noexcept;

  // `purpose` names the memory in the error. It may hold what the host last freed.
  Result<Allocation> allocate(Place place, uint64_t size_bytes, std::string_view purpose);
  Result<Allocation> allocate_zeroed(uint64_t size_bytes, std::string_view purpose, Stream stream);
  // Its last reference destroys it. Its work goes on.
  Result<std::shared_ptr<void>> create_stream();

 private:
  Gpu(std::unique_ptr<cuda::Device> device, int ordinal)
      : device_(std::move(device)), ordinal_(ordinal) {}

  const std::unique_ptr<cuda::Device> device_;
  const int ordinal_;
  std::atomic<const char*> failure_ = nullptr;
};

}  // namespace kvsafe::gpu
