// The CUDA module. It uses the driver's API, so it brings no second runtime into the host.

#include <cuda.h>

#include <bit>
#include <climits>
#include <cstring>

#include "gpu/cuda_module.h"

// The kernels, compiled for every architecture of this build.
asm(".pushsection .nv_fatbin, \"a\"\n"
    ".balign 16\n"
    "kvsafe_fatbin: .incbin \"" KVSAFE_FATBIN
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char kvsafe_fatbin[];

namespace kvsafe::cuda {
namespace {

Outcome<> outcome_of(CUresult result) {
  if (result == CUDA_SUCCESS) return {};
  Fault fault{Fault::Kind::kOther, nullptr};
  if (result == CUDA_ERROR_OUT_OF_MEMORY) fault.kind = Fault::Kind::kOutOfMemory;
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
      result == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
    fault.kind = Fault::Kind::kCapturing;
  }
  if (cuGetErrorName(result, &fault.name) != CUDA_SUCCESS) fault.name = "an unknown CUDA error";
  return tl::unexpected(fault);
}

CUdeviceptr address_of(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }
std::byte* pointer_to(CUdeviceptr address) { return std::bit_cast<std::byte*>(address); }
CUevent native(Event event) { return std::bit_cast<CUevent>(event); }
CUstream native(Stream stream) { return static_cast<CUstream>(stream); }

class PrimaryContext final : public Device {
 public:
  ~PrimaryContext() override {
    if (kernels_) call(cuModuleUnload, kernels_);
    if (context_) cuDevicePrimaryCtxRelease(device_);
  }

  Outcome<> open(int ordinal) {
    std::array<char, 256> name{};
    CUresult result = cuDeviceGet(&device_, ordinal);
    const auto then = [&](auto function, auto... arguments) {
      if (result == CUDA_SUCCESS) result = function(arguments...);
    };
    then(cuDeviceGetName, name.data(), int{name.size() - 1}, device_);
    then(cuDeviceGetAttribute, &properties_.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
         device_);
    then(cuDeviceGetAttribute, &properties_.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
         device_);
    then(cuDevicePrimaryCtxRetain, &context_, device_);
    if (result != CUDA_SUCCESS) return outcome_of(result);
    properties_.name = name.data();
    // Finding a function loads it. Left to its first launch, that could wait for the whole device.
    return call([&] {
      then(cuModuleLoadData, &kernels_, +kvsafe_fatbin);
      for (size_t index = 0; index < functions_.size(); ++index) {
        then(cuModuleGetFunction, &functions_[index], kernels_, kKernelNames[index]);
      }
      return result;
    });
  }

  const Properties& properties() const override { return properties_; }

  Outcome<> bind_thread() override {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    return outcome_of(cuCtxSetCurrent(context_));
  }

  Outcome<std::byte*> allocate(Place place, uint64_t size_bytes) override {
    if (place == Place::kDevice) return get<CUdeviceptr>(cuMemAlloc, size_bytes).map(pointer_to);
    return get<void*>(cuMemHostAlloc, size_bytes,
                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
        .map([](void* memory) { return static_cast<std::byte*>(memory); });
  }

  void free(Place place, std::byte* memory) noexcept override {
    place == Place::kDevice ? call(cuMemFree, address_of(memory)) : call(cuMemFreeHost, memory);
  }

  Outcome<std::byte*> pin(std::span<std::byte> memory) override {
    return call(cuMemHostRegister, memory.data(), memory.size(), CU_MEMHOSTREGISTER_DEVICEMAP)
        .and_then([&] {
          const auto mapped = get<CUdeviceptr>(cuMemHostGetDevicePointer, memory.data(), 0);
          if (!mapped) unpin(memory.data());
          return mapped.map(pointer_to);
        });
  }

  void unpin(std::byte* memory) noexcept override { call(cuMemHostUnregister, memory); }

  bool can_reach(const void* address) override {
    return get<CUdeviceptr>(cuPointerGetAttribute, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                            address_of(address)) == address_of(address);
  }

  Outcome<int> export_dma_buf(std::span<std::byte> range) override {
    return get<int>(cuMemGetHandleForAddressRange, address_of(range.data()), range.size(),
                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
  }

  Outcome<IpcHandle> export_ipc(std::byte* allocation) override {
    return get<CUipcMemHandle>(cuIpcGetMemHandle, address_of(allocation))
        .map([](const CUipcMemHandle& handle) { return std::bit_cast<IpcHandle>(handle); });
  }

  Outcome<std::span<std::byte>> open_ipc(const IpcHandle& handle) override {
    return get<CUdeviceptr>(cuIpcOpenMemHandle, std::bit_cast<CUipcMemHandle>(handle),
                            CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        .and_then([&](CUdeviceptr base) {
          size_t size_bytes = 0;
          const Outcome<> measured = call(cuMemGetAddressRange, nullptr, &size_bytes, base);
          if (!measured) close_ipc(pointer_to(base));
          return measured.map([&] { return std::span(pointer_to(base), size_bytes); });
        });
  }

  void close_ipc(std::byte* allocation) noexcept override {
    call(cuIpcCloseMemHandle, address_of(allocation));
  }

  Outcome<Stream> create_stream() override {
    return get<CUstream>(cuStreamCreate, CU_STREAM_NON_BLOCKING);
  }
  void destroy(Stream stream) noexcept override { call(cuStreamDestroy, native(stream)); }
  Stream default_stream() const override { return CU_STREAM_LEGACY; }
  Stream per_thread_stream() const override { return CU_STREAM_PER_THREAD; }

  Outcome<bool> owns(Stream stream) override {
    CUcontext owner = nullptr;
    return call(cuStreamGetCtx, native(stream), &owner).map([&] { return owner == context_; });
  }

  Outcome<bool> is_capturing(Stream stream) override {
    CUstreamCaptureStatus status{};
    return call(cuStreamIsCapturing, native(stream), &status).map([&] {
      return status != CU_STREAM_CAPTURE_STATUS_NONE;
    });
  }

  Outcome<Event> create_event() override {
    return get<CUevent>(cuEventCreate, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)
        .map([](CUevent event) { return std::bit_cast<Event>(event); });
  }
  void destroy(Event event) noexcept override { call(cuEventDestroy, native(event)); }

  Outcome<> record(Event event, Stream stream) override {
    return call(cuEventRecord, native(event), native(stream));
  }

  Outcome<bool> has_happened(Event event) override {
    bool is_pending = false;
    return call([&] {
             const CUresult result = cuEventQuery(native(event));
             is_pending = result == CUDA_ERROR_NOT_READY;
             return is_pending ? CUDA_SUCCESS : result;
           })
        .map([&] { return !is_pending; });
  }

  Outcome<> follow(Event event, Stream stream) override {
    return call(cuStreamWaitEvent, native(stream), native(event), 0);
  }
  Outcome<> await(Event event) override { return call(cuEventSynchronize, native(event)); }
  Outcome<> await_all() override { return call(cuCtxSynchronize); }

  Outcome<> copy(void* to, const void* from, uint64_t size_bytes, Stream stream) override {
    return call(cuMemcpyAsync, address_of(to), address_of(from), size_bytes, native(stream));
  }

  Outcome<> zero(void* memory, uint64_t size_bytes, Stream stream) override {
    return call(cuMemsetD8Async, address_of(memory), 0, size_bytes, native(stream));
  }

  Outcome<> launch(const Launch& launch, const void* job, Stream stream) override {
    if (launch.block_count > INT_MAX) return outcome_of(CUDA_ERROR_INVALID_VALUE);
    void* argument = const_cast<void*>(job);
    return call(cuLaunchKernel, functions_[static_cast<size_t>(launch.kernel)], launch.block_count,
                1, 1, kThreads, 1, 1, launch.shared_bytes, native(stream), &argument, nullptr);
  }

 private:
  // In the default mode, a capture on any thread would forbid these calls, and be spoilt by them.
  template <typename Function, typename... Arguments>
  Outcome<> call(Function function, Arguments... arguments) const {
    CUresult result = cuCtxPushCurrent(context_);
    if (result != CUDA_SUCCESS) return outcome_of(result);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    result = function(arguments...);
    cuThreadExchangeStreamCaptureMode(&mode);
    CUcontext popped = nullptr;
    cuCtxPopCurrent(&popped);
    return outcome_of(result);
  }

  // For a function whose first argument receives its result.
  template <typename T, typename Function, typename... Arguments>
  Outcome<T> get(Function function, Arguments... arguments) const {
    T value{};
    return call(function, &value, arguments...).map([&] { return value; });
  }

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  CUmodule kernels_ = nullptr;
  std::array<CUfunction, kKernelNames.size()> functions_{};
  Properties properties_;
};

class RealDriver final : public Driver {
 public:
  Outcome<int> device_count() override {
    int count = 0;
    return outcome_of(cuInit(0))
        .and_then([&] { return outcome_of(cuDeviceGetCount(&count)); })
        .map([&] { return count; });
  }

  Outcome<std::unique_ptr<Device>> open(int ordinal) override {
    auto device = std::make_unique<PrimaryContext>();
    return device->open(ordinal).map([&] { return std::unique_ptr<Device>(std::move(device)); });
  }
};

}  // namespace
}  // namespace kvsafe::cuda

extern "C" __attribute__((visibility("default"))) void* kvsafe_module(const char* version) {
  static kvsafe::cuda::RealDriver driver;
  if (std::strcmp(version, kvsafe::cuda::kModuleVersion) != 0) return nullptr;
  return static_cast<kvsafe::cuda::Driver*>(&driver);
}
