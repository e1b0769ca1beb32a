#pragma once

#include <tl/expected.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "kernels/cuda/kernels.h"

// What the CUDA module does for the core: the driver's calls that it needs, in types of its own,
// and the kernels. The module decides nothing, and words no message.

namespace kvsafe::cuda {

// Raise the number with every change to this file, or to a kernel's arguments.
inline constexpr char kModuleVersion[] = KVSAFE_MODULE_FOLDER "/cuda-2";

struct Fault {
  enum class Kind : uint8_t { kOther, kOutOfMemory, kCapturing, kMisuse };

  Kind kind;
  const char* name;  // The driver's or NCCL's. Static.
};

template <typename T = void>
using Outcome = tl::expected<T, Fault>;

using Stream = void*;
enum class Event : uintptr_t { kNone };
using IpcHandle = std::array<std::byte, 64>;

enum class Place : uint8_t {
  kDevice,
  kPinned,  // Host memory that the device reaches at the same address.
};

struct Properties {
  std::string name;
  int major = 0;
  int minor = 0;
};

// A device's primary context, which it shares with the host. Thread-safe. No call changes the
// thread's current device, or disturbs a graph that the host is capturing.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Properties& properties() const = 0;
  // For a thread of our own that calls another library: makes this its current device for good.
  virtual Outcome<> bind_thread() = 0;

  virtual Outcome<std::byte*> allocate(Place place, uint64_t size_bytes) = 0;
  // This, unpin() and close_ipc() may wait for all of the device's work.
  virtual void free(Place place, std::byte* memory) noexcept = 0;
  // Gives the address at which the device reaches that host memory.
  virtual Outcome<std::byte*> pin(std::span<std::byte> memory) = 0;
  virtual void unpin(std::byte* memory) noexcept = 0;
  // Whether a kernel can use this address.
  virtual bool can_reach(const void* address) = 0;
  // A descriptor that starts with `range`, for a network card.
  virtual Outcome<int> export_dma_buf(std::span<std::byte> range) = 0;

  virtual Outcome<IpcHandle> export_ipc(std::byte* allocation) = 0;
  virtual Outcome<std::span<std::byte>> open_ipc(const IpcHandle& handle) = 0;
  virtual void close_ipc(std::byte* allocation) noexcept = 0;

  // It never waits for the default stream.
  virtual Outcome<Stream> create_stream() = 0;
  virtual void destroy(Stream stream) noexcept = 0;
  virtual Stream default_stream() const = 0;
  virtual Stream per_thread_stream() const = 0;
  virtual Outcome<bool> owns(Stream stream) = 0;
  virtual Outcome<bool> is_capturing(Stream stream) = 0;

  virtual Outcome<Event> create_event() = 0;
  virtual void destroy(Event event) noexcept = 0;
  virtual Outcome<> record(Event event, Stream stream) = 0;
  virtual Outcome<bool> has_happened(Event event) = 0;
  // Makes the stream wait.
  virtual Outcome<> follow(Event event, Stream stream) = 0;
  // These block the thread.
  virtual Outcome<> await(Event event) = 0;
  virtual Outcome<> await_all() = 0;

  virtual Outcome<> copy(void* to, const void* from, uint64_t size_bytes, Stream stream) = 0;
  virtual Outcome<> zero(void* memory, uint64_t size_bytes, Stream stream) = 0;
  virtual Outcome<> launch(const Launch& launch, const void* job, Stream stream) = 0;
};

// The module's table. Thread-safe.
class Driver {
 public:
  virtual Outcome<int> device_count() = 0;
  // Loads the kernels too.
  virtual Outcome<std::unique_ptr<Device>> open(int ordinal) = 0;

 protected:
  ~Driver() = default;
};

}  // namespace kvsafe::cuda
