#include "tests/gpu/driver.h"

#include <dlfcn.h>

#include <atomic>
#include <stdexcept>
#include <string>

#include "tests/gpu/doubles/controls.h"

namespace kvsafe::on_gpu {
namespace {

template <typename Function>
Function* control(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

}  // namespace

void cu(CUresult result, const std::source_location& where) {
  if (result == CUDA_SUCCESS) return;
  throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) +
                           ": CUDA error " + std::to_string(result));
}

void use_gpu() {
  static CUcontext context = [] {
    CUcontext retained = nullptr;
    cu(cuInit(0));
    cu(cuDevicePrimaryCtxRetain(&retained, 0));
    return retained;
  }();
  cu(cuCtxSetCurrent(context));
}

bool is_double() { return control<void()>("kvsafe_double_crash") != nullptr; }

void fail_once(const char* function, CUresult result) {
  control<decltype(kvsafe_double_fail_once)>("kvsafe_double_fail_once")(function, result);
}

void crash(bool is_crashed) {
  control<decltype(kvsafe_double_crash)>("kvsafe_double_crash")(is_crashed);
}

void watch_driver(void (*watch)(bool)) {
  control<decltype(kvsafe_double_watch)>("kvsafe_double_watch")(watch);
}

HostStream::HostStream() {
  use_gpu();
  cu(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING));
  void* word = nullptr;
  cu(cuMemHostAlloc(&word, sizeof *resumed_count_, CU_MEMHOSTALLOC_DEVICEMAP));
  resumed_count_ = new (word) uint32_t{0};
}

HostStream::~HostStream() {
  resume();
  cuStreamSynchronize(stream_);
  cuStreamDestroy(stream_);
  cuMemFreeHost(resumed_count_);
}

void HostStream::stall() {
  cu(cuStreamWaitValue32(stream_, std::bit_cast<CUdeviceptr>(resumed_count_), ++stall_count_,
                         CU_STREAM_WAIT_VALUE_GEQ));
}

void HostStream::resume() { std::atomic_ref(*resumed_count_).store(stall_count_); }

std::shared_ptr<void> allocate(size_t size_bytes) {
  use_gpu();
  CUdeviceptr address = 0;
  cu(cuMemAlloc(&address, size_bytes));
  return {std::bit_cast<void*>(address),
          [](void* memory) { cuMemFree(std::bit_cast<CUdeviceptr>(memory)); }};
}

void copy_now(void* to, const void* from, size_t size_bytes) {
  use_gpu();
  cu(cuMemcpyAsync(std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from), size_bytes,
                   nullptr));
  cu(cuStreamSynchronize(nullptr));
}

}  // namespace kvsafe::on_gpu

// A watcher that frees its own pool cannot join its thread. The next such one does, or dlclose(),
// as compat.dlopen_gpu checks; so one that has ended may be left at exit.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((visibility("default"))) const char* __tsan_default_suppressions() {
  return "thread:kvsafe::gpu::Watcher::create";
}
