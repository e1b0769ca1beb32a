#include "guest.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void* guest;

static const char* library_path;
static const char* model_path;
static const char* key_file;

kvsafe_error* thread_error(void) {
  static __thread kvsafe_error error = {sizeof error};
  return &error;
}

void check(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s (%s)\n", what, thread_error()->message);
  abort();
}

void check_code(kvsafe_code code, kvsafe_code expected, const char* what) {
  check(code == expected, what);
}

void* find_function(const char* name) {
  void* function = dlsym(guest, name);
  check(function != NULL, name);
  return function;
}

const char* read_arguments(int argc, char** argv) {
  check(argc >= 4, "the arguments are LIBRARY MODEL_FOLDER KEY_FILE");
  library_path = argv[1];
  model_path = argv[2];
  key_file = argv[3];
  return argv[4];
}

void load_guest(int flags) {
  guest = dlopen(library_path, RTLD_NOW | flags);
  check(guest != NULL, "the library loads");
  if (access(key_file, F_OK) != 0) CALL(kvsafe_key_generate, key_file);
}

void unload_guest(void) {
  check(dlclose(guest) == 0, "the library closes");
  check(dlopen(library_path, RTLD_NOW | RTLD_NOLOAD) == NULL, "the library is unloaded");
}

kvsafe_code try_to_start_node(uint32_t role, const char* device, const char* transport,
                              kvsafe_node* node) {
  const kvsafe_network_config network = {
      .struct_size = sizeof network,
      .key_file = key_file,
      .listen_address = role == KVSAFE_ROLE_PREFILL ? "127.0.0.1:0" : NULL,
      .transport = transport,
      .peer_timeout_ms = 120000,
      .transfer_threads = 1};
  const kvsafe_node_config config = {.struct_size = sizeof config,
                                     .role = role,
                                     .model_path = model_path,
                                     .network = &network,
                                     .device = device,
                                     .pool_tokens = 128,
                                     .threads = 2};
  return TRY(kvsafe_node_create, &config, node);
}

Pair start_pair(const char* device, const char* transport) {
  Pair pair;
  check(try_to_start_node(KVSAFE_ROLE_PREFILL, device, transport, &pair.prefill) == KVSAFE_OK &&
            try_to_start_node(KVSAFE_ROLE_DECODE, device, transport, &pair.decode) == KVSAFE_OK,
        "the nodes start");
  kvsafe_node_info info = {sizeof info};
  CALL(kvsafe_node_get_info, pair.prefill, &info);
  CALL(kvsafe_node_add_prefill, pair.decode, info.address, NULL);
  CALL(kvsafe_queue_create, &pair.queue);
  return pair;
}

uint64_t run_request(Pair pair) {
  const uint32_t prompt[] = {3, 1, 4, 1, 5, 9, 2, 6};
  const kvsafe_request_options options = {.struct_size = sizeof options, .max_tokens = 5};
  kvsafe_request request;
  CALL(kvsafe_request_submit, pair.decode, prompt, 8, &options, pair.queue, 42, &request);

  kvsafe_event event;
  int token_count = 0;
  uint64_t digest = 0;
  do {
    size_t count = 0;
    CALL(kvsafe_queue_poll, pair.queue, &event, 1, sizeof event, &count, -1);
    check(count == 1 && event.user_data == 42, "the event is the request's");
    if (event.kind != KVSAFE_EVENT_TOKEN) continue;
    ++token_count;
    digest = digest * 1000 + event.token;
  } while (event.kind != KVSAFE_EVENT_END);
  check(event.state == KVSAFE_STATE_FINISHED, event.message);
  check(token_count == 5 && event.kv_bytes_verified > 0, "five tokens came from verified KV");
  CALL(kvsafe_request_release, request);
  return digest;
}

void release_pair(Pair pair) {
  CALL(kvsafe_node_release, pair.prefill);
  CALL(kvsafe_queue_release, pair.queue);
  CALL(kvsafe_node_release, pair.decode);
}
