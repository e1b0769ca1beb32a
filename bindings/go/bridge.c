/* The library's callbacks. Go exports no const parameter, and a cgo.Handle is not a pointer. */

#include "bridge.h"

#include "_cgo_export.h"

static void log_line(void* context, uint32_t level, const char* message) {
  kvsafeGoLog((uintptr_t)context, level, (char*)message);
}

static kvsafe_code attach(void* context, const kvsafe_runner_setup* setup, kvsafe_error* error) {
  return kvsafeGoAttach((uintptr_t)context, (kvsafe_runner_setup*)setup, error);
}

static void submit(void* context, const kvsafe_step* step) {
  kvsafeGoSubmit((uintptr_t)context, (kvsafe_step*)step);
}

static void release(void* context) { kvsafeGoRelease((uintptr_t)context); }

void kvsafe_go_set_node_log(kvsafe_node_config* node_config, uintptr_t handle) {
  node_config->log = log_line;
  node_config->log_context = (void*)handle;
}

void kvsafe_go_set_endpoint_log(kvsafe_endpoint_config* endpoint_config, uintptr_t handle) {
  endpoint_config->log = log_line;
  endpoint_config->log_context = (void*)handle;
}

void kvsafe_go_set_runner(kvsafe_runner* runner, uintptr_t handle) {
  runner->context = (void*)handle;
  runner->attach = attach;
  runner->submit = submit;
  runner->release = release;
}
