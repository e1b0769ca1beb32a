/* What the 1.0 programs share: structs that end at a guard page, a small model and its pools. */

#ifndef KVSAFE_COMPAT_HOST_H
#define KVSAFE_COMPAT_HOST_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kvsafe.h"

enum { PLANES = 2, HEADS = 2, HEAD_SIZE = 4, PAGE_TOKENS = 4, PAGES = 16, VOCAB_SIZE = 50 };
enum { CONTEXT = 32, PROMPT_TOKENS = 10, REPLY_TOKENS = 3 };
enum { SLOT_BYTES = HEADS * HEAD_SIZE, PAGE_BYTES = PAGE_TOKENS * SLOT_BYTES };
enum { PROMPT_BYTES = PLANES * PROMPT_TOKENS * SLOT_BYTES };

static const uint32_t prompt[CONTEXT] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 35};

static kvsafe_error* error;
static kvsafe_queue queue;

static inline void check_at(int holds, const char* what, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nlast error: %s\n", file, line, what,
          error ? error->message : "");
  abort();
}

#define CHECK(condition) check_at((condition) != 0, #condition, __FILE__, __LINE__)
#define GIVES(code, function, ...) CHECK(function(__VA_ARGS__, error) == (code))
#define OK(function, ...) GIVES(KVSAFE_OK, function, __VA_ARGS__)

/* Zeroed structs, each with its `struct_size`. Touching the byte after the last one faults. */
static inline void* fenced(size_t size, size_t count) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE);
  const size_t room = (size * count + page - 1) / page * page;
  char* base = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(base != MAP_FAILED && mprotect(base + room, page, PROT_NONE) == 0);
  char* first = base + room - size * count;
  for (size_t index = 0; index < count; ++index) memcpy(first + index * size, &size, sizeof size);
  return first;
}

#define NEW_ARRAY(type, count) ((type*)fenced(sizeof(type), count))
#define NEW(type) NEW_ARRAY(type, 1)

/* An element of an array of the library's, whose structs may be longer than ours. */
#define AT(type, array, stride, index) ((const type*)((const char*)(array) + (index) * (stride)))

static inline void begin(void) {
  error = NEW(kvsafe_error);
  OK(kvsafe_queue_create, &queue);
}

static inline void write_file(const char* path, const char* text) {
  FILE* file = fopen(path, "w");
  CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static inline const char* hex_of(const void* bytes, size_t size) {
  static char text[1024];
  CHECK(2 * size < sizeof text);
  for (size_t at = 0; at < size; ++at) sprintf(text + 2 * at, "%02x", ((const uint8_t*)bytes)[at]);
  return text;
}

static inline size_t read_hex(const char* text, uint8_t* bytes) {
  size_t size = 0;
  for (; text[2 * size]; ++size) {
    const char digits[] = {text[2 * size], text[2 * size + 1], 0};
    bytes[size] = (uint8_t)strtoul(digits, NULL, 16);
  }
  return size;
}

/* ---- Events ---------------------------------------------------------------------------------- */

typedef struct Heard {
  kvsafe_event end;
  uint32_t tokens[CONTEXT];
  size_t token_count;
} Heard;

/* Polls until so many operations have ended. Each one's `user_data` is its place in `heard`. */
static inline void await_ends(Heard* heard, size_t operation_count) {
  kvsafe_event* events = NEW_ARRAY(kvsafe_event, 2);
  memset(heard, 0, operation_count * sizeof *heard);
  for (size_t left = operation_count; left > 0;) {
    size_t count = 0;
    OK(kvsafe_queue_poll, queue, events, 2, sizeof *events, &count, -1);
    for (const kvsafe_event* event = events; event < events + count; ++event) {
      CHECK(event->struct_size == sizeof *event && event->user_data < operation_count);
      Heard* its = &heard[event->user_data];
      if (event->kind == KVSAFE_EVENT_TOKEN) its->tokens[its->token_count++] = event->token;
      if (event->kind != KVSAFE_EVENT_END) continue;
      its->end = *event;
      --left;
    }
  }
}

static inline Heard await_end(void) {
  Heard heard;
  await_ends(&heard, 1);
  return heard;
}

/* ---- The model ------------------------------------------------------------------------------- */

static inline uint8_t kv_byte(uint32_t token, size_t position, size_t plane, size_t byte) {
  return (uint8_t)(1 + (size_t)token * 7 + position * 13 + plane * 101 + byte * 29);
}

static inline uint8_t* kv_address(const kvsafe_plane* plane, const uint32_t* pages, size_t position,
                                  size_t byte) {
  return (uint8_t*)plane->base + pages[position / PAGE_TOKENS] * plane->page_stride +
         position % PAGE_TOKENS * plane->token_stride + byte / HEAD_SIZE * plane->head_stride +
         byte % HEAD_SIZE;
}

/* The next token is a digest of all the KV before it. This is that, with no pages. */
static inline int is_exact_reply(const Heard* heard, size_t prompt_tokens) {
  uint32_t digest = 0;
  for (size_t position = 0; position < prompt_tokens + heard->token_count; ++position) {
    const uint32_t token = position < prompt_tokens ? prompt[position] : digest % VOCAB_SIZE;
    if (position >= prompt_tokens && heard->tokens[position - prompt_tokens] != token) return 0;
    for (size_t plane = 0; plane < PLANES; ++plane) {
      for (size_t byte = 0; byte < SLOT_BYTES; ++byte) {
        digest = digest * 31 + kv_byte(token, position, plane, byte);
      }
    }
  }
  return heard->end.state == KVSAFE_STATE_FINISHED && heard->token_count == REPLY_TOKENS;
}

static inline kvsafe_plane* new_planes(void) {
  kvsafe_plane* planes = NEW_ARRAY(kvsafe_plane, PLANES);
  for (kvsafe_plane* plane = planes; plane < planes + PLANES; ++plane) {
    plane->dtype = KVSAFE_DTYPE_U8;
    plane->head_count = HEADS;
    plane->head_size = HEAD_SIZE;
  }
  return planes;
}

static inline kvsafe_layout* new_layout(const kvsafe_plane* planes) {
  kvsafe_layout* layout = NEW(kvsafe_layout);
  layout->planes = planes;
  layout->plane_count = PLANES;
  layout->plane_stride = sizeof *planes;
  layout->page_tokens = PAGE_TOKENS;
  return layout;
}

/* ---- The serving layer ----------------------------------------------------------------------- */

typedef struct Kernels {
  const kvsafe_runner_setup* setup;
  int times_released;
} Kernels;

static inline kvsafe_code attach(void* context, const kvsafe_runner_setup* setup,
                                 kvsafe_error* failure) {
  (void)failure;
  CHECK(setup->layout->plane_count == PLANES && setup->layout->page_tokens == PAGE_TOKENS);
  CHECK(setup->max_step_tokens > 0 && setup->max_step_sequences > 0);
  ((Kernels*)context)->setup = setup;
  return KVSAFE_OK;
}

static inline void run_sequence(const kvsafe_layout* layout, const kvsafe_sequence* sequence) {
  const size_t first = sequence->first_position;
  uint32_t digest = 0;
  for (size_t position = 0; position < first + sequence->token_count; ++position) {
    CHECK(position / PAGE_TOKENS < sequence->page_count);
    for (size_t index = 0; index < PLANES; ++index) {
      const kvsafe_plane* plane = AT(kvsafe_plane, layout->planes, layout->plane_stride, index);
      for (size_t byte = 0; byte < SLOT_BYTES; ++byte) {
        uint8_t* kv = kv_address(plane, sequence->page_tables[0], position, byte);
        if (position >= first) {
          *kv = kv_byte(sequence->tokens[position - first], position, index, byte);
        }
        digest = digest * 31 + *kv;
      }
    }
  }
  for (uint32_t token = 0; sequence->logits && token < VOCAB_SIZE; ++token) {
    sequence->logits[token] = token == digest % VOCAB_SIZE ? 9.0F : 0.0F;
  }
}

static inline void submit(void* context, const kvsafe_step* step) {
  for (size_t index = 0; index < step->sequence_count; ++index) {
    CHECK(step->verdicts[index] == KVSAFE_OK);
    run_sequence(((Kernels*)context)->setup->layout,
                 AT(kvsafe_sequence, step->sequences, step->sequence_stride, index));
  }
  CHECK(kvsafe_step_complete(step->id, NULL, NULL) == KVSAFE_OK);
}

static inline void release(void* context) { ++((Kernels*)context)->times_released; }

static inline kvsafe_runner* new_runner(Kernels* kernels) {
  kvsafe_runner* runner = NEW(kvsafe_runner);
  runner->context = kernels;
  runner->model_id = "frozen@1.0";
  runner->arithmetic = "integers";
  runner->layout = new_layout(new_planes());
  runner->vocab_size = VOCAB_SIZE;
  runner->context_tokens = CONTEXT;
  runner->attach = attach;
  runner->submit = submit;
  runner->release = release;
  return runner;
}

static inline kvsafe_network_config* new_network(const char* key_file, int listens) {
  kvsafe_network_config* network = NEW(kvsafe_network_config);
  network->key_file = key_file;
  network->listen_address = listens ? "127.0.0.1:0" : NULL;
  network->transport = "tcp";
  network->peer_timeout_ms = 120000;
  network->transfer_timeout_ms = 120000;
  network->transfer_threads = 1;
  return network;
}

/* One that listens prefills, and has the shorter context. */
static inline kvsafe_node_config* new_node_config(const kvsafe_network_config* network,
                                                  Kernels* kernels) {
  kvsafe_node_config* config = NEW(kvsafe_node_config);
  config->role = network->listen_address ? KVSAFE_ROLE_PREFILL : KVSAFE_ROLE_DECODE;
  config->runner = new_runner(kernels);
  config->network = network;
  config->context_tokens = network->listen_address ? CONTEXT - PAGE_TOKENS : CONTEXT;
  config->pool_tokens = (uint64_t)PAGES * PAGE_TOKENS;
  config->chunk_tokens = 8;
  return config;
}

/* ---- The KV layer ---------------------------------------------------------------------------- */

static inline kvsafe_scope new_scope(void) {
  kvsafe_scope own, shared;
  OK(kvsafe_scope_create, "alice", 5, "lora", 4, "salt", 4, &own);
  OK(kvsafe_scope_create_shared, own, "team", 4, &shared);
  OK(kvsafe_scope_release, own);
  return shared;
}

/* Each head is a shard. */
static inline kvsafe_pool_config* new_pool_config(const kvsafe_plane* planes) {
  kvsafe_group* group = NEW(kvsafe_group);
  group->shard_count = HEADS;
  kvsafe_layout* layout = new_layout(planes);
  layout->page_count = PAGES;
  layout->groups = group;
  layout->group_count = 1;
  layout->group_stride = sizeof *group;
  kvsafe_pool_config* config = NEW(kvsafe_pool_config);
  config->layout = layout;
  config->model_id = "frozen@1.0";
  config->context_tokens = CONTEXT;
  return config;
}

typedef struct Claim {
  kvsafe_pool pool;
  kvsafe_lease lease;
  uint32_t pages[PAGES];
  size_t page_count;
} Claim;

/* A new pool, and the prompt's pages in it. */
static inline Claim claim_prompt(const kvsafe_pool_config* config) {
  Claim claim;
  const kvsafe_scope scope = new_scope();
  OK(kvsafe_pool_create, config, &claim.pool);
  OK(kvsafe_lease_claim, claim.pool, scope, prompt, PROMPT_TOKENS, &claim.lease);
  OK(kvsafe_lease_get_pages, claim.lease, 0, claim.pages, PAGES, &claim.page_count);
  OK(kvsafe_scope_release, scope);
  return claim;
}

static inline void release_claim(const Claim* claim) {
  OK(kvsafe_lease_release, claim->lease);
  OK(kvsafe_pool_release, claim->pool);
}

/* Writes the prompt's KV, and returns how many bytes were not so already. */
static inline size_t put_kv(const Claim* claim) {
  kvsafe_plane* plane = NEW(kvsafe_plane);
  size_t changed_count = 0;
  for (uint32_t index = 0; index < PLANES; ++index) {
    OK(kvsafe_pool_get_plane, claim->pool, index, plane);
    for (size_t position = 0; position < PROMPT_TOKENS; ++position) {
      for (size_t byte = 0; byte < SLOT_BYTES; ++byte) {
        uint8_t* kv = kv_address(plane, claim->pages, position, byte);
        const uint8_t value = kv_byte(prompt[position], position, index, byte);
        changed_count += *kv != value;
        *kv = value;
      }
    }
  }
  return changed_count;
}

static inline void compute_prompt(const Claim* claim) {
  kvsafe_pin pin;
  OK(kvsafe_pin_write, claim->lease, NULL, NULL, &pin);
  CHECK(put_kv(claim) > 0);
  OK(kvsafe_pin_commit, pin);
}

static inline int holds_prompt(const Claim* claim) {
  OK(kvsafe_lease_check, claim->lease, 0, claim->pages, claim->page_count, PROMPT_TOKENS);
  return put_kv(claim) == 0;
}

static inline kvsafe_seal seal_positions(const Claim* claim, uint64_t first, uint64_t count) {
  kvsafe_region* region = NEW(kvsafe_region);
  region->first_position = first;
  region->position_count = count;
  kvsafe_seal seal;
  OK(kvsafe_seal_create, claim->lease, region, NULL, queue, 0, &seal);
  CHECK(await_end().end.state == KVSAFE_STATE_FINISHED);
  return seal;
}

static inline kvsafe_endpoint new_endpoint(const Claim* claim,
                                           const kvsafe_network_config* network) {
  kvsafe_endpoint_config* config = NEW(kvsafe_endpoint_config);
  config->network = network;
  kvsafe_endpoint endpoint;
  OK(kvsafe_endpoint_create, claim->pool, config, &endpoint);
  return endpoint;
}

#endif
