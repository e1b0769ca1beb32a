#ifndef KVSAFE_H
#define KVSAFE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define KVSAFE_API __attribute__((visibility("default")))
#else
#define KVSAFE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define KVSAFE_VERSION_MAJOR 1
#define KVSAFE_VERSION_MINOR 0
#define KVSAFE_VERSION_PATCH 0

#define KVSAFE_VERSION_NUMBER \
  (KVSAFE_VERSION_MAJOR * 1000000 + KVSAFE_VERSION_MINOR * 1000 + KVSAFE_VERSION_PATCH)

KVSAFE_API const char* kvsafe_version(void);

KVSAFE_API uint32_t kvsafe_version_number(void);

typedef int32_t kvsafe_code;

enum {
  KVSAFE_OK = 0,
  KVSAFE_STOP = 1,
  KVSAFE_LENGTH = 2,

  KVSAFE_E_INVALID_ARGUMENT = 10,
  KVSAFE_E_INVALID_HANDLE = 11,
  KVSAFE_E_INVALID_STATE = 12,
  KVSAFE_E_BUFFER_TOO_SMALL = 13,
  KVSAFE_E_UNSUPPORTED = 14,
  KVSAFE_E_OUT_OF_MEMORY = 15,
  KVSAFE_E_IO = 16,
  KVSAFE_E_CHECKPOINT = 17,
  KVSAFE_E_INTERNAL = 18,

  KVSAFE_E_INVALID_PROMPT = 30,
  KVSAFE_E_CONTEXT_EXCEEDED = 31,
  KVSAFE_E_POOL_TOO_SMALL = 32,
  KVSAFE_E_POOL_FULL = 33,
  KVSAFE_E_OVERLOADED = 34,
  KVSAFE_E_SHUTTING_DOWN = 35,
  KVSAFE_E_QUOTA_EXCEEDED = 36,

  KVSAFE_E_CANCELLED = 50,
  KVSAFE_E_DEADLINE = 51,
  KVSAFE_E_OWNERSHIP = 52,
  KVSAFE_E_INTEGRITY = 53,
  KVSAFE_E_RUNNER = 54,
  KVSAFE_E_TICKET = 55,
  KVSAFE_E_GRAMMAR = 56,

  KVSAFE_E_PEER_UNAVAILABLE = 70,
  KVSAFE_E_AUTHENTICATION = 71,
  KVSAFE_E_MISMATCH = 72,
  KVSAFE_E_PROTOCOL = 73
};

enum {
  KVSAFE_MESSAGE_SIZE = 512,
  KVSAFE_ADDRESS_SIZE = 64,
  KVSAFE_TEXT_SIZE = 128,
  KVSAFE_TICKET_SIZE = 64,
  KVSAFE_NAME_SIZE = 32,
  KVSAFE_TRACE_ID_SIZE = 16,
  KVSAFE_MAX_TOP_LOGPROBS = 20,
  KVSAFE_MAX_PHASES = 12
};

typedef struct kvsafe_error {
  size_t struct_size;
  kvsafe_code code;
  uint32_t retryable;
  char message[KVSAFE_MESSAGE_SIZE];
} kvsafe_error;

KVSAFE_API const char* kvsafe_code_name(kvsafe_code code);

KVSAFE_API kvsafe_code kvsafe_feature_check(const char* name, kvsafe_error* error);

typedef struct kvsafe_queue { uint64_t id; } kvsafe_queue;
typedef struct kvsafe_scope { uint64_t id; } kvsafe_scope;
typedef struct kvsafe_tokenizer { uint64_t id; } kvsafe_tokenizer;
typedef struct kvsafe_node { uint64_t id; } kvsafe_node;
typedef struct kvsafe_bias { uint64_t id; } kvsafe_bias;
typedef struct kvsafe_stops { uint64_t id; } kvsafe_stops;
typedef struct kvsafe_request { uint64_t id; } kvsafe_request;
typedef struct kvsafe_preflight { uint64_t id; } kvsafe_preflight;
typedef struct kvsafe_step_id { uint64_t id; } kvsafe_step_id;
typedef struct kvsafe_pool { uint64_t id; } kvsafe_pool;
typedef struct kvsafe_lease { uint64_t id; } kvsafe_lease;
typedef struct kvsafe_pin { uint64_t id; } kvsafe_pin;
typedef struct kvsafe_seal { uint64_t id; } kvsafe_seal;
typedef struct kvsafe_batch { uint64_t id; } kvsafe_batch;
typedef struct kvsafe_endpoint { uint64_t id; } kvsafe_endpoint;
typedef struct kvsafe_transfer { uint64_t id; } kvsafe_transfer;

enum {
  KVSAFE_STATE_PENDING = 1,
  KVSAFE_STATE_ACCEPTED = 2,
  KVSAFE_STATE_REJECTED = 3,
  KVSAFE_STATE_FINISHED = 4,
  KVSAFE_STATE_FAILED = 5,
  KVSAFE_STATE_CANCELLED = 6
};

KVSAFE_API const char* kvsafe_state_name(uint32_t state);

enum {
  KVSAFE_EVENT_ACCEPTED = 1,
  KVSAFE_EVENT_PROGRESS = 2,
  KVSAFE_EVENT_TOKEN = 3,
  KVSAFE_EVENT_TEXT = 4,
  KVSAFE_EVENT_END = 5,

  KVSAFE_EVENT_PAGE_STORED = 6,
  KVSAFE_EVENT_PAGE_REMOVED = 7,
  KVSAFE_EVENT_AUDIT = 8
};

enum {
  KVSAFE_PHASE_ADMISSION = 0,
  KVSAFE_PHASE_QUEUE = 1,
  KVSAFE_PHASE_RESTORE = 2,
  KVSAFE_PHASE_HANDOFF = 3,
  KVSAFE_PHASE_PREFILL = 4,
  KVSAFE_PHASE_DECODE = 5,
  KVSAFE_PHASE_PREEMPTED = 6,
  KVSAFE_PHASE_MASK = 7
};

KVSAFE_API const char* kvsafe_phase_name(uint32_t phase);

typedef struct kvsafe_event {
  size_t struct_size;
  uint64_t user_data;
  uint32_t kind;
  uint32_t state;

  uint32_t token;
  float logprob;
  size_t text_size;
  char text[KVSAFE_TEXT_SIZE];
  uint32_t top_count;
  uint32_t top_tokens[KVSAFE_MAX_TOP_LOGPROBS];
  float top_logprobs[KVSAFE_MAX_TOP_LOGPROBS];

  kvsafe_code reason;
  uint32_t retryable;
  uint32_t stop_string;
  char message[KVSAFE_MESSAGE_SIZE];
  uint64_t cached_tokens;
  uint64_t kv_bytes_verified;
  char transport[KVSAFE_NAME_SIZE];
  uint64_t request_id;
  uint8_t trace_id[KVSAFE_TRACE_ID_SIZE];
  uint64_t phase_ns[KVSAFE_MAX_PHASES];
  uint32_t preemption_count;
  uint32_t retry_count;

  uint64_t progress;
  uint64_t progress_total;

  uint64_t sequence;
  uint64_t page_hash;
  uint64_t parent_hash;
} kvsafe_event;

KVSAFE_API kvsafe_code kvsafe_queue_create(kvsafe_queue* queue, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_queue_poll(kvsafe_queue queue, kvsafe_event* events, size_t capacity,
                                         size_t stride, size_t* count, int32_t timeout_ms,
                                         kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_queue_get_fd(kvsafe_queue queue, int* fd, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_queue_release(kvsafe_queue queue, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_scope_create(const char* tenant, size_t tenant_size,
                                           const char* adapter, size_t adapter_size,
                                           const char* salt, size_t salt_size, kvsafe_scope* scope,
                                           kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_scope_create_shared(kvsafe_scope base, const char* group,
                                                  size_t group_size, kvsafe_scope* scope,
                                                  kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_scope_hash_pages(kvsafe_scope scope, const uint32_t* tokens,
                                               size_t token_count, uint32_t page_tokens,
                                               uint64_t* hashes, size_t capacity, size_t* count,
                                               kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_scope_release(kvsafe_scope scope, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_key_generate(const char* path, kvsafe_error* error);

enum {
  KVSAFE_LOG_ERROR = 1,
  KVSAFE_LOG_WARNING = 2,
  KVSAFE_LOG_INFO = 3
};

typedef void (*kvsafe_log_sink)(void* context, uint32_t level, const char* message);

typedef struct kvsafe_network_config {
  size_t struct_size;
  const char* key_file;
  const char* listen_address;
  const char* transport;
  uint64_t peer_timeout_ms;
  uint64_t transfer_timeout_ms;
  uint32_t trusted_fabric;
  uint32_t transfer_threads;
  const char* rdma_devices;
  uint32_t rdma_traffic_class;
  uint32_t rdma_service_level;
} kvsafe_network_config;

enum {
  KVSAFE_DTYPE_F32 = 1,
  KVSAFE_DTYPE_F16 = 2,
  KVSAFE_DTYPE_BF16 = 3,
  KVSAFE_DTYPE_U8 = 4,
  KVSAFE_DTYPE_F8_E4M3 = 5,
  KVSAFE_DTYPE_F8_E5M2 = 6
};

enum {
  KVSAFE_PLANE_OPAQUE = 1,
  KVSAFE_PLANE_ELSEWHERE = 2
};

typedef struct kvsafe_plane {
  size_t struct_size;
  void* base;
  uint64_t page_stride;
  uint64_t token_stride;
  uint64_t head_stride;
  uint32_t dtype;
  uint32_t head_count;
  uint32_t head_size;
  uint32_t group;
  uint64_t flags;
  uint64_t size_bytes;
} kvsafe_plane;

enum {
  KVSAFE_GROUP_STATE = 1
};

typedef struct kvsafe_group {
  size_t struct_size;
  uint64_t page_count;
  uint64_t window_tokens;
  uint32_t page_tokens;
  uint32_t block_tokens;
  uint32_t shard_count;
  uint32_t flags;
} kvsafe_group;

enum {
  KVSAFE_LAYOUT_OVERLAID = 1
};

typedef struct kvsafe_layout {
  size_t struct_size;
  const kvsafe_plane* planes;
  size_t plane_count;
  size_t plane_stride;
  uint64_t page_count;
  uint32_t page_tokens;
  uint32_t block_tokens;

  const kvsafe_group* groups;
  size_t group_count;
  size_t group_stride;
  uint32_t tensor_rank;
  uint32_t tensor_ranks;
  uint64_t flags;
} kvsafe_layout;

typedef struct kvsafe_stats {
  size_t struct_size;
  uint64_t pages_total;
  uint64_t pages_in_use;
  uint64_t pages_quarantined;
  uint64_t pages_allocated_total;
  uint64_t kv_bytes_sent_total;
  uint64_t kv_bytes_verified_total;
  uint64_t requests_active;
  uint64_t requests_finished_total;
  uint64_t requests_rejected_total;
  uint64_t requests_failed_total;
  uint64_t requests_cancelled_total;
  uint64_t peers_connected;
  uint64_t peers_unlike;
  uint64_t pages_cached;
  uint64_t pages_offloaded;
  uint64_t cached_tokens_total;
  uint64_t preemptions_total;
} kvsafe_stats;

KVSAFE_API kvsafe_code kvsafe_tokenizer_create(const char* model_path, kvsafe_tokenizer* tokenizer,
                                               kvsafe_error* error);

enum {
  KVSAFE_ENCODE_BARE = 1,
  KVSAFE_ENCODE_LITERAL = 2
};

KVSAFE_API kvsafe_code kvsafe_tokenizer_encode(kvsafe_tokenizer tokenizer, const char* text,
                                               size_t text_size, uint32_t flags, uint32_t* tokens,
                                               size_t capacity, size_t* count, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_tokenizer_decode(kvsafe_tokenizer tokenizer, const uint32_t* tokens,
                                               size_t token_count, char* text, size_t capacity,
                                               size_t* size, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_tokenizer_release(kvsafe_tokenizer tokenizer, kvsafe_error* error);

typedef struct kvsafe_sequence {
  size_t struct_size;
  const uint32_t* tokens;
  uint64_t token_count;
  uint64_t first_position;
  const uint32_t* const* page_tables;
  uint64_t page_count;
  float* logits;
} kvsafe_sequence;

typedef struct kvsafe_step {
  size_t struct_size;
  kvsafe_step_id id;
  const kvsafe_sequence* sequences;
  size_t sequence_count;
  size_t sequence_stride;
  kvsafe_code* verdicts;
} kvsafe_step;

typedef struct kvsafe_runner_setup {
  size_t struct_size;
  const kvsafe_layout* layout;
  uint64_t context_tokens;
  uint64_t max_step_tokens;
  uint64_t max_step_sequences;
} kvsafe_runner_setup;

typedef struct kvsafe_runner {
  size_t struct_size;
  void* context;
  const char* model_id;
  const char* arithmetic;
  const kvsafe_layout* layout;
  uint64_t vocab_size;
  uint64_t context_tokens;
  const uint32_t*
      stop_tokens;
  size_t stop_token_count;

  kvsafe_code (*attach)(void* context, const kvsafe_runner_setup* setup, kvsafe_error* error);
  void (*submit)(void* context, const kvsafe_step* step);
  void (*release)(void* context);
} kvsafe_runner;

KVSAFE_API kvsafe_code kvsafe_step_complete(kvsafe_step_id step, const char* failure,
                                            kvsafe_error* error);

enum {
  KVSAFE_ROLE_DECODE = 0,
  KVSAFE_ROLE_PREFILL = 1
};

typedef struct kvsafe_node_config {
  size_t struct_size;
  uint32_t role;
  uint32_t allow_short_pool;

  const char* model_path;
  const kvsafe_runner* runner;
  kvsafe_tokenizer tokenizer;
  const kvsafe_network_config* network;
  const char* device;

  uint64_t context_tokens;
  uint64_t pool_tokens;
  uint64_t offload_tokens;
  uint32_t no_prefix_cache;
  uint32_t chunk_tokens;
  uint32_t max_running;
  uint32_t max_requests;
  uint64_t tenant_pool_tokens;
  uint64_t tenant_max_requests;
  uint64_t step_timeout_ms;

  uint32_t threads;
  uint32_t kv_dtype;
  uint32_t page_tokens;
  uint32_t activation_dtype;
  kvsafe_queue progress_queue;

  kvsafe_queue event_queue;
  uint64_t event_user_data;
  kvsafe_log_sink log;
  void* log_context;
} kvsafe_node_config;

typedef struct kvsafe_quota {
  size_t struct_size;
  uint64_t pool_tokens;
  uint64_t max_requests;
} kvsafe_quota;

typedef struct kvsafe_load {
  size_t struct_size;
  uint32_t connected;
  uint32_t ready;
  uint64_t context_tokens;
  uint64_t page_tokens;
  uint64_t pages_free;
  uint64_t requests_waiting;
  uint64_t requests_running;
  uint64_t prompt_tokens;
  uint64_t age_ms;
} kvsafe_load;

typedef struct kvsafe_health {
  size_t struct_size;
  uint32_t live;
  uint32_t ready;
  char message[KVSAFE_MESSAGE_SIZE];
} kvsafe_health;

typedef struct kvsafe_node_info {
  size_t struct_size;
  uint64_t context_tokens;
  uint64_t pool_tokens;
  uint64_t page_tokens;
  uint64_t vocab_size;
  char address[KVSAFE_ADDRESS_SIZE];
} kvsafe_node_info;

typedef struct kvsafe_plan {
  size_t struct_size;
  uint64_t context_tokens;
  uint64_t concurrency;
  uint64_t pool_tokens;
  uint64_t model_context_tokens;
  uint64_t token_bytes;
  uint64_t pool_bytes;
  uint64_t weight_bytes;
  uint64_t working_bytes;
  uint64_t total_bytes;
} kvsafe_plan;

KVSAFE_API kvsafe_code kvsafe_node_plan(const kvsafe_node_config* config, uint64_t concurrency,
                                        uint64_t memory_bytes, kvsafe_plan* plan,
                                        kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_create(const kvsafe_node_config* config, kvsafe_node* node,
                                          kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_add_prefill(kvsafe_node node, const char* address,
                                               uint32_t* prefill, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_remove_prefill(kvsafe_node node, uint32_t prefill,
                                                  kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_get_load(kvsafe_node node, uint32_t prefill, kvsafe_load* load,
                                            kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_set_quota(kvsafe_node node, const char* tenant,
                                             size_t tenant_size, const kvsafe_quota* quota,
                                             kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_purge(kvsafe_node node, const char* tenant, size_t tenant_size,
                                         uint32_t* unreached, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_reload_keys(kvsafe_node node, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_get_health(kvsafe_node node, kvsafe_health* health,
                                              kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_get_metrics(kvsafe_node node, char* text, size_t capacity,
                                               size_t* size, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_get_info(kvsafe_node node, kvsafe_node_info* info,
                                            kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_get_stats(kvsafe_node node, kvsafe_stats* stats,
                                             kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_drain(kvsafe_node node, uint64_t timeout_ms,
                                         kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_node_release(kvsafe_node node, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_bias_create(const uint32_t* tokens, const float* values, size_t count,
                                          kvsafe_bias* bias, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_bias_release(kvsafe_bias bias, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_stops_create(const uint32_t* tokens, size_t token_count,
                                           const char* strings, const size_t* string_sizes,
                                           size_t string_count, kvsafe_stops* stops,
                                           kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_stops_release(kvsafe_stops stops, kvsafe_error* error);

#define KVSAFE_PREFILL_LOCAL UINT32_MAX

typedef struct kvsafe_request_options {
  size_t struct_size;
  kvsafe_scope scope;
  uint64_t max_tokens;
  uint64_t timeout_ms;
  uint32_t prefill;
  int32_t priority;
  uint8_t trace_id[KVSAFE_TRACE_ID_SIZE];

  uint64_t seed;
  float temperature;
  uint32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float frequency_penalty;
  float presence_penalty;
  uint32_t use_masks;
  uint64_t mask_timeout_ms;
  kvsafe_bias bias;

  kvsafe_stops stops;
  uint32_t ignore_eos;
  uint32_t top_logprobs;
  uint64_t keep_logits;
} kvsafe_request_options;

KVSAFE_API kvsafe_code kvsafe_request_submit(kvsafe_node node, const uint32_t* tokens,
                                             size_t token_count,
                                             const kvsafe_request_options* options,
                                             kvsafe_queue queue, uint64_t user_data,
                                             kvsafe_request* request, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_request_submit_text(kvsafe_node node, const char* text,
                                                  size_t text_size,
                                                  const kvsafe_request_options* options,
                                                  kvsafe_queue queue, uint64_t user_data,
                                                  kvsafe_request* request, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_request_cancel(kvsafe_request request, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_request_set_mask(kvsafe_request request, const uint32_t* mask,
                                               size_t word_count, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_request_fail_mask(kvsafe_request request, const char* message,
                                                kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_request_get_logits(kvsafe_request request, size_t index,
                                                 float* logits, size_t capacity, size_t* count,
                                                 kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_request_release(kvsafe_request request, kvsafe_error* error);

enum {
  KVSAFE_PREFLIGHT_LINK = 1
};

typedef struct kvsafe_preflight_options {
  size_t struct_size;
  uint32_t prefill;
  uint32_t flags;
} kvsafe_preflight_options;

typedef struct kvsafe_check {
  size_t struct_size;
  kvsafe_code result;
  uint32_t prefill;
  uint64_t duration_ms;
  char name[KVSAFE_NAME_SIZE];
  char message[KVSAFE_MESSAGE_SIZE];

  char transport[KVSAFE_NAME_SIZE];
  uint64_t round_trip_ns;
  uint64_t bytes_per_second;
} kvsafe_check;

KVSAFE_API kvsafe_code kvsafe_preflight_start(kvsafe_node node,
                                              const kvsafe_preflight_options* options,
                                              kvsafe_queue queue, uint64_t user_data,
                                              kvsafe_preflight* preflight, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_preflight_get_checks(kvsafe_preflight preflight, kvsafe_check* checks,
                                                   size_t capacity, size_t stride, size_t* count,
                                                   kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_preflight_release(kvsafe_preflight preflight, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_network_inspect(const kvsafe_network_config* config,
                                              kvsafe_check* checks, size_t capacity, size_t stride,
                                              size_t* count, kvsafe_error* error);

typedef struct kvsafe_pool_config {
  size_t struct_size;
  const kvsafe_layout* layout;
  const char* model_id;
  uint64_t context_tokens;
  const char* device;
  uint32_t allow_short_pool;
  uint32_t host_picks_pages;
  uint64_t reserved_pages;
  kvsafe_queue end_queue;
  uint64_t end_user_data;
} kvsafe_pool_config;

KVSAFE_API kvsafe_code kvsafe_pool_create(const kvsafe_pool_config* config, kvsafe_pool* pool,
                                          kvsafe_error* error);

typedef struct kvsafe_pool_info {
  size_t struct_size;
  uint64_t context_tokens;
  uint64_t pool_tokens;
} kvsafe_pool_info;

KVSAFE_API kvsafe_code kvsafe_pool_get_info(kvsafe_pool pool, kvsafe_pool_info* info,
                                            kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pool_get_plane(kvsafe_pool pool, uint32_t index, kvsafe_plane* plane,
                                             kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pool_get_stats(kvsafe_pool pool, kvsafe_stats* stats,
                                             kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pool_release(kvsafe_pool pool, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_claim(kvsafe_pool pool, kvsafe_scope scope,
                                          const uint32_t* tokens, size_t token_count,
                                          kvsafe_lease* lease, kvsafe_error* error);

enum {
  KVSAFE_PROBE_FILL = 1
};

KVSAFE_API kvsafe_code kvsafe_lease_claim_probe(kvsafe_pool pool, uint64_t token_count,
                                                uint32_t flags, void* stream, kvsafe_lease* lease,
                                                kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_grow(kvsafe_lease lease, uint64_t position_count,
                                         kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_truncate(kvsafe_lease lease, uint64_t position_count,
                                             kvsafe_error* error);

#define KVSAFE_NO_PAGE UINT32_MAX

KVSAFE_API kvsafe_code kvsafe_lease_get_pages(kvsafe_lease lease, uint32_t group, uint32_t* pages,
                                              size_t capacity, size_t* count, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_check(kvsafe_lease lease, uint32_t group, const uint32_t* pages,
                                          size_t page_count, uint64_t position_count,
                                          kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_get_pin_count(kvsafe_lease lease, uint64_t* count,
                                                  kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_release(kvsafe_lease lease, kvsafe_error* error);

enum {
  KVSAFE_PAGES_INCOMING = 1
};

KVSAFE_API kvsafe_code kvsafe_lease_add_pages(kvsafe_lease lease, uint32_t group,
                                              const uint32_t* pages, size_t page_count,
                                              uint32_t flags, void* stream, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_share_pages(kvsafe_lease lease, uint32_t group,
                                                const uint32_t* pages, size_t page_count,
                                                kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_trim_pages(kvsafe_lease lease, uint32_t group,
                                               size_t first_page, size_t end_page,
                                               kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_lease_add_tokens(kvsafe_lease lease, const uint32_t* tokens,
                                               size_t token_count, kvsafe_error* error);

typedef struct kvsafe_region {
  size_t struct_size;
  uint64_t first_position;
  uint64_t position_count;
  uint32_t first_plane;
  uint32_t plane_count;
  uint32_t first_shard;
  uint32_t shard_count;
} kvsafe_region;

KVSAFE_API kvsafe_code kvsafe_pin_read(kvsafe_lease lease, void* stream, kvsafe_pin* pin,
                                       kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_write(kvsafe_lease lease, const kvsafe_region* region,
                                        void* stream, kvsafe_pin* pin, kvsafe_error* error);

typedef struct kvsafe_row {
  size_t struct_size;
  kvsafe_lease lease;
  uint64_t position_count;
  uint64_t token_count;
  uint64_t page_count;
} kvsafe_row;

typedef struct kvsafe_step_tables {
  size_t struct_size;
  const uint32_t* pages;
  size_t row_entries;
  const int64_t* slots;
  size_t slot_count;
} kvsafe_step_tables;

KVSAFE_API kvsafe_code kvsafe_pin_step(kvsafe_pool pool, const kvsafe_row* rows, size_t row_count,
                                       size_t row_stride, const kvsafe_step_tables* tables,
                                       size_t group_count, size_t tables_stride, void* stream,
                                       kvsafe_code* verdicts, kvsafe_pin* pin, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_advance(kvsafe_pin pin, uint32_t first_plane,
                                          uint32_t plane_count, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_receive(kvsafe_lease lease, const kvsafe_region* region,
                                          void* stream, kvsafe_pin* pin, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_verify(kvsafe_pin pin, const void* manifest, size_t manifest_size,
                                         kvsafe_queue queue, uint64_t user_data,
                                         kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_get_verdict(kvsafe_pin pin, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_commit(kvsafe_pin pin, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_pin_release(kvsafe_pin pin, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_seal_create(kvsafe_lease lease, const kvsafe_region* region,
                                          void* stream, kvsafe_queue queue, uint64_t user_data,
                                          kvsafe_seal* seal, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_seal_get_manifest(kvsafe_seal seal, void* manifest, size_t capacity,
                                                size_t* size, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_seal_release(kvsafe_seal seal, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_batch_create(kvsafe_pool pool, size_t max_rows, kvsafe_batch* batch,
                                           kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_batch_begin(kvsafe_batch batch, const kvsafe_row* rows,
                                          size_t row_count, size_t row_stride, void* stream,
                                          kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_batch_check(kvsafe_batch batch, uint32_t group, uint32_t* tables,
                                          size_t row_entries, void* stream, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_batch_end(kvsafe_batch batch, kvsafe_queue queue, uint64_t user_data,
                                        kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_batch_take_verdicts(kvsafe_batch batch, kvsafe_code* verdicts,
                                                  size_t capacity, size_t* count,
                                                  kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_batch_release(kvsafe_batch batch, kvsafe_error* error);

typedef struct kvsafe_endpoint_config {
  size_t struct_size;
  const kvsafe_network_config* network;
  kvsafe_log_sink log;
  void* log_context;
} kvsafe_endpoint_config;

KVSAFE_API kvsafe_code kvsafe_endpoint_create(kvsafe_pool pool,
                                              const kvsafe_endpoint_config* config,
                                              kvsafe_endpoint* endpoint, kvsafe_error* error);

typedef struct kvsafe_endpoint_info {
  size_t struct_size;
  char address[KVSAFE_ADDRESS_SIZE];
} kvsafe_endpoint_info;

KVSAFE_API kvsafe_code kvsafe_endpoint_get_info(kvsafe_endpoint endpoint,
                                                kvsafe_endpoint_info* info, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_endpoint_get_stats(kvsafe_endpoint endpoint, kvsafe_stats* stats,
                                                 kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_endpoint_reload_keys(kvsafe_endpoint endpoint, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_endpoint_release(kvsafe_endpoint endpoint, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_ticket_create(uint64_t lifetime_ms, void* ticket, size_t capacity,
                                            size_t* size, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_ticket_derive(const void* ticket, size_t ticket_size, uint64_t index,
                                            void* derived, size_t capacity, size_t* size,
                                            kvsafe_error* error);

typedef struct kvsafe_route {
  size_t struct_size;
  uint32_t source_rank;
  uint32_t destination_rank;
  uint32_t first_shard;
  uint32_t shard_count;
} kvsafe_route;

KVSAFE_API kvsafe_code kvsafe_route_list(uint32_t shard_count, uint32_t source_ranks,
                                         uint32_t destination_ranks, kvsafe_route* routes,
                                         size_t capacity, size_t stride, size_t* count,
                                         kvsafe_error* error);

typedef struct kvsafe_transfer_options {
  size_t struct_size;
  uint64_t timeout_ms;
  kvsafe_pin into;
} kvsafe_transfer_options;

KVSAFE_API kvsafe_code kvsafe_transfer_offer(kvsafe_endpoint endpoint, const void* ticket,
                                             size_t ticket_size, kvsafe_lease lease,
                                             const kvsafe_region* region,
                                             const kvsafe_transfer_options* options,
                                             kvsafe_queue queue, uint64_t user_data,
                                             kvsafe_transfer* transfer, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_transfer_add_seal(kvsafe_transfer transfer, kvsafe_seal seal,
                                                kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_transfer_pull(kvsafe_endpoint endpoint, const char* address,
                                            const void* ticket, size_t ticket_size,
                                            kvsafe_lease lease, const kvsafe_region* region,
                                            const kvsafe_transfer_options* options,
                                            kvsafe_queue queue, uint64_t user_data,
                                            kvsafe_transfer* transfer, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_transfer_refuse(kvsafe_endpoint endpoint, const char* address,
                                              const void* ticket, size_t ticket_size,
                                              kvsafe_code reason, const char* message,
                                              kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_transfer_cancel(kvsafe_transfer transfer, kvsafe_error* error);

KVSAFE_API kvsafe_code kvsafe_transfer_release(kvsafe_transfer transfer, kvsafe_error* error);

#ifdef __cplusplus
}
#endif

#endif
