// Runs the conformance suite on pools that are on a GPU. They adopt pinned host memory, so that the
// suite can look at their bytes.

#include "tests/gpu/driver.h"
#include "tests/transports/platform.h"
#include "tests/transports/rig.h"

namespace kvsafe::conformance {

using on_gpu::cu;

std::vector<Transport> every_transport() {
  return {kTcp,
          {"cuda_ipc", "shm", "cuda-ipc", false, true},
          {"nccl", "nccl", "nccl", false, true},
          kVerbs};
}

std::string why_untestable(const Transport& transport) {
  on_gpu::use_gpu();
  if (on_gpu::is_double() || transport.reported != std::string_view("nccl")) return {};
  return "NCCL refuses two ranks of one process on one GPU; the Python tests use two processes";
}

bool can_count_resources() { return on_gpu::is_double(); }
const char* pool_device() { return "cuda:0"; }

std::shared_ptr<std::byte> allocate_to_adopt(size_t size_bytes) {
  on_gpu::use_gpu();
  void* memory = nullptr;
  cu(cuMemHostAlloc(&memory, size_bytes, CU_MEMHOSTALLOC_DEVICEMAP));
  return {static_cast<std::byte*>(memory), cuMemFreeHost};
}

void await_default_stream() {
  on_gpu::use_gpu();
  cu(cuStreamSynchronize(nullptr));
}

}  // namespace kvsafe::conformance
