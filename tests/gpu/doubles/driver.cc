// A double of libcuda.so.1: contexts, streams, events, graphs and launches. It has two devices.

#include <array>
#include <cstring>
#include <map>

#include "tests/gpu/doubles/controls.h"
#include "tests/gpu/doubles/device.h"
#include "tests/gpu/doubles/emulator.h"

using kvsafe::doubles::Device;
using kvsafe::doubles::Work;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
struct CUctx_st {};
struct CUmod_st {};
struct CUevent_st {
  std::shared_ptr<std::atomic<bool>> reached = std::make_shared<std::atomic<bool>>(true);
};
struct CUgraph_st {
  std::vector<Work> work;
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

std::array<CUctx_st, 2> contexts;
thread_local std::array<CUcontext, 8> context_stack{};
thread_local size_t context_depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::atomic<void (*)(bool)> watcher = nullptr;
std::mutex faults_mutex;
std::map<std::string, CUresult, std::less<>> faults;

Device& gpu() { return Device::instance(); }

template <typename T, typename Value>
CUresult give(T* out, Value value) {
  *out = std::move(value);
  return CUDA_SUCCESS;
}

CUresult sticky_error() { return gpu().is_crashed() ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS; }

}  // namespace

CUresult kvsafe::doubles::admit(const char* function, bool is_unsafe) {
  if (!context_stack[context_depth]) return CUDA_ERROR_INVALID_CONTEXT;
  if (is_unsafe && gpu().has_capture() && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  const std::lock_guard lock(faults_mutex);
  const auto fault = faults.find(std::string_view(function, std::strcspn(function, "_")));
  return fault == faults.end() ? sticky_error() : faults.extract(fault).mapped();
}

void kvsafe_double_fail_once(const char* function, CUresult result) {
  const std::lock_guard lock(faults_mutex);
  faults[function] = result;
}

void kvsafe_double_watch(void (*watch)(bool)) { watcher = watch; }
void kvsafe_double_crash(bool is_crashed) { gpu().set_crashed(is_crashed); }
void kvsafe_double_enqueue(CUstream stream, Work work) { gpu().enqueue(stream, std::move(work)); }

CUresult cuInit(unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult error, const char** name) {
  if (error == CUDA_ERROR_ILLEGAL_ADDRESS) return give(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
  if (error == CUDA_ERROR_OUT_OF_MEMORY) return give(name, "CUDA_ERROR_OUT_OF_MEMORY");
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) { return give(count, contexts.size()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "Emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
  return give(value, 0);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  gpu().retain();
  return give(context, &contexts.at(device));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  gpu().release();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) { return give(context, context_stack[context_depth]); }
CUresult cuCtxSetCurrent(CUcontext context) { return give(&context_stack[context_depth], context); }
CUresult cuCtxPopCurrent(CUcontext* context) {
  if (watcher) watcher.load()(false);
  return give(context, context_stack.at(context_depth--));
}
CUresult cuCtxPushCurrent(CUcontext context) {
  if (watcher) watcher.load()(true);
  return give(&context_stack.at(++context_depth), context);
}

CUresult cuCtxSynchronize() {
  KVSAFE_ADMIT(true);
  gpu().await_all();
  return sticky_error();
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  KVSAFE_ADMIT(false);
  return give(stream, gpu().create_queue(context_stack[context_depth]));
}

CUresult cuStreamDestroy(CUstream stream) {
  gpu().destroy_queue(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  CUcontext own = gpu().context_of(stream);
  return give(context, own ? own : context_stack[context_depth]);
}

CUresult cuStreamSynchronize(CUstream stream) {
  KVSAFE_ADMIT(true);
  gpu().await(*gpu().mark(stream));
  return sticky_error();
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  KVSAFE_ADMIT(false);
  gpu().enqueue(stream, [reached = event->reached] { return reached->load(); });
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned /*flags*/) {
  KVSAFE_ADMIT(false);
  gpu().enqueue(stream,
                [=] { return std::atomic_ref(*std::bit_cast<uint32_t*>(address)) >= value; });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  KVSAFE_ADMIT(false);
  return give(event, new CUevent_st);
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  KVSAFE_ADMIT(false);
  return give(&event->reached, gpu().mark(stream));
}

CUresult cuEventQuery(CUevent event) {
  KVSAFE_ADMIT(true);
  return *event->reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  KVSAFE_ADMIT(true);
  gpu().await(*event->reached);
  return sticky_error();
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  gpu().begin_capture(stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return give(status, gpu().is_capturing(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                 : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return give(graph, new CUgraph_st{gpu().end_capture(stream)});
}

CUresult cuGraphInstantiate(CUgraphExec* ready, CUgraph graph, unsigned long long /*flags*/) {
  return give(ready, new CUgraphExec_st{*graph});
}

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  for (const Work& work : ready->work) gpu().enqueue(stream, work);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec ready) {
  delete ready;
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  constexpr uint32_t kFatBinaryMagic = 0xba55ed50;
  KVSAFE_ADMIT(false);
  if (std::memcmp(image, &kFatBinaryMagic, 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  return give(module, new CUmod_st);
}

CUresult cuModuleUnload(CUmodule module) {
  delete module;
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  *function = reinterpret_cast<CUfunction>(
      const_cast<kvsafe::emulator::Program*>(kvsafe::emulator::find_program(name)));
  return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned block_count, unsigned /*grid_y*/,
                        unsigned /*grid_z*/, unsigned /*threads*/, unsigned /*block_y*/,
                        unsigned /*block_z*/, unsigned shared_bytes, CUstream stream,
                        void** arguments, void** /*extra*/) {
  KVSAFE_ADMIT(false);
  if (block_count == 0 || shared_bytes > 48 * 1024) return CUDA_ERROR_INVALID_VALUE;
  const auto* const program = reinterpret_cast<const kvsafe::emulator::Program*>(function);
  const auto* const bytes = static_cast<const std::byte*>(arguments[0]);
  gpu().enqueue(stream, [=, job = std::vector(bytes, bytes + program->job_bytes)] {
    kvsafe::emulator::run(*program, job.data(), block_count, shared_bytes);
    return true;
  });
  return CUDA_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
