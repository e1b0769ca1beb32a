/* SPDX-License-Identifier: Apache-2.0 */

/**
 * @file kvsafe.h
 * Safe disaggregated LLM inference.
 *
 * The *serving layer* (nodes, requests, runners) turns prompts into tokens. The *KV layer* (pools,
 * leases, seals, transfers) guards and moves KV pages, and also works alone under another engine.
 *
 * These rules hold for every function:
 *
 * - **Errors.** A call returns KVSAFE_OK or a KVSAFE_E_* code, and on failure fills `error`, which
 *   may be NULL. A call that failed has changed nothing and will post no event, though a node that
 *   failed to load may have reported progress. Completing a step, cancelling and releasing never
 *   fail for want of memory. If a node's or an endpoint's own thread runs out, even in the course
 *   of a call, it stops with KVSAFE_E_INTERNAL.
 * - **Handles** hold a checked id; zero is no handle. A stale, foreign or twice-released handle
 *   gives KVSAFE_E_INVALID_HANDLE. Release handles in any order.
 * - **Threads.** Call anything from any thread, except from inside a log sink. Only functions
 *   that say "Blocks" can take long; others at most wait their turn on a node's own thread.
 * - **Structs** start with `struct_size`. Zero the struct, set `struct_size` to its `sizeof`, then
 *   set the fields you need: zero means the default. A field that this library does not know must
 *   be zero. An array of structs comes with its stride in bytes.
 * - **Inputs** are copied before the call returns. Strings are UTF-8 and end with a NUL, unless a
 *   size comes with them.
 * - **Output arrays** come with a capacity. The full count is always stored; if it exceeds the
 *   capacity, the call writes no element and gives KVSAFE_E_BUFFER_TOO_SMALL.
 * - **Operations** that finish later take a queue and a `user_data` value. Each posts exactly one
 *   KVSAFE_EVENT_END, which is its last event.
 */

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

/* ---- Codes and errors ------------------------------------------------------------------------ */

/** The result of a call, or the reason why an operation ended. Later releases may add codes. */
typedef int32_t kvsafe_code;

enum {
  KVSAFE_OK = 0,
  KVSAFE_STOP = 1,   /**< A request finished on a stop token or a stop string. */
  KVSAFE_LENGTH = 2, /**< A request finished at `max_tokens`, or with its context full. */

  KVSAFE_E_INVALID_ARGUMENT = 10,
  KVSAFE_E_INVALID_HANDLE = 11,
  KVSAFE_E_INVALID_STATE = 12, /**< The call is valid, but not now. */
  KVSAFE_E_BUFFER_TOO_SMALL = 13,
  KVSAFE_E_UNSUPPORTED = 14,
  KVSAFE_E_OUT_OF_MEMORY = 15,
  KVSAFE_E_IO = 16,         /**< The system refused: a missing file, a port in use. */
  KVSAFE_E_CHECKPOINT = 17, /**< A checkpoint's file is damaged or inconsistent. */
  KVSAFE_E_INTERNAL = 18,   /**< A bug, or a node or endpoint that has stopped for good. */

  KVSAFE_E_INVALID_PROMPT = 30,   /**< Empty, not UTF-8, or a token id out of range. */
  KVSAFE_E_CONTEXT_EXCEEDED = 31, /**< The prompt is longer than a node's context. */
  KVSAFE_E_POOL_TOO_SMALL = 32,   /**< The pool could not hold it, even when empty. */
  KVSAFE_E_POOL_FULL = 33,        /**< The pool cannot hold it now. */
  KVSAFE_E_OVERLOADED = 34,       /**< A queue is at its limit. */
  KVSAFE_E_SHUTTING_DOWN = 35,
  KVSAFE_E_QUOTA_EXCEEDED = 36, /**< The prompt is longer than its tenant may hold. */

  KVSAFE_E_CANCELLED = 50,
  KVSAFE_E_DEADLINE = 51,
  KVSAFE_E_OWNERSHIP = 52, /**< A page's tag does not match the request that would read it. */
  KVSAFE_E_INTEGRITY = 53, /**< KV is missing, or does not match its checksum. */
  KVSAFE_E_RUNNER = 54,    /**< The runner has failed, or the device that the pool is on. */
  KVSAFE_E_TICKET = 55,    /**< The ticket is used, expired, or for another request. */
  KVSAFE_E_GRAMMAR = 56,   /**< A token mask allowed nothing, did not come, or could not be made. */

  KVSAFE_E_PEER_UNAVAILABLE = 70, /**< The peer cannot be reached, died or fell silent. */
  KVSAFE_E_AUTHENTICATION = 71,   /**< The peer does not hold the cluster key. */
  KVSAFE_E_MISMATCH = 72,         /**< The peer has another model, KV format or protocol. */
  KVSAFE_E_PROTOCOL = 73          /**< The peer sent something that makes no sense. */
};

enum {
  KVSAFE_MESSAGE_SIZE = 512,  /**< Bytes in a message, with its NUL. Longer ones are cut. */
  KVSAFE_ADDRESS_SIZE = 64,   /**< Bytes that hold any numeric HOST:PORT, with its NUL. */
  KVSAFE_TEXT_SIZE = 128,     /**< Bytes of text in one event, with its NUL. */
  KVSAFE_TICKET_SIZE = 64,    /**< Bytes that hold any ticket. */
  KVSAFE_NAME_SIZE = 32,      /**< Bytes in a check's or a transport's name, with its NUL. */
  KVSAFE_TOP_SIZE = 20,       /**< The most top log-probabilities in one event. */
  KVSAFE_TRACE_SIZE = 16,     /**< Bytes in a trace id, as in W3C Trace Context. */
  KVSAFE_PHASE_SIZE = 12,     /**< Room for the KVSAFE_PHASE_* values, with later releases' too. */
  KVSAFE_METRICS_SIZE = 65536 /**< Bytes that hold a node's metrics. */
};

/** Why a call failed. The caller owns it, and sets `struct_size`. */
typedef struct kvsafe_error {
  size_t struct_size;
  kvsafe_code code;
  uint32_t retryable; /**< 1 if the same call may succeed later. */
  char message[KVSAFE_MESSAGE_SIZE];
} kvsafe_error;

/** The library's version, such as "1.2.3". The string is static. */
KVSAFE_API const char* kvsafe_version(void);

/** A code's name in lower case, such as "context_exceeded", or "unknown". The string is static. */
KVSAFE_API const char* kvsafe_code_name(kvsafe_code code);

/* ---- Handles --------------------------------------------------------------------------------- */

/* clang-format off */
typedef struct kvsafe_queue { uint64_t id; } kvsafe_queue;         /**< Where events arrive. */
typedef struct kvsafe_scope { uint64_t id; } kvsafe_scope;         /**< Who may share KV. */
typedef struct kvsafe_tokenizer { uint64_t id; } kvsafe_tokenizer; /**< Text to tokens and back. */
typedef struct kvsafe_node { uint64_t id; } kvsafe_node;           /**< Prefills, or decodes. */
typedef struct kvsafe_bias { uint64_t id; } kvsafe_bias;           /**< Changes to logits. */
typedef struct kvsafe_stops { uint64_t id; } kvsafe_stops;         /**< What ends a reply. */
typedef struct kvsafe_request { uint64_t id; } kvsafe_request;     /**< A prompt and its reply. */
typedef struct kvsafe_preflight { uint64_t id; } kvsafe_preflight; /**< A check of a deployment. */
typedef struct kvsafe_step_id { uint64_t id; } kvsafe_step_id;     /**< A step not yet complete. */
typedef struct kvsafe_pool { uint64_t id; } kvsafe_pool;           /**< Pages and their tags. */
typedef struct kvsafe_lease { uint64_t id; } kvsafe_lease;         /**< One request's pages. */
typedef struct kvsafe_pin { uint64_t id; } kvsafe_pin;             /**< Keeps pages from reuse. */
typedef struct kvsafe_seal { uint64_t id; } kvsafe_seal;           /**< Checksummed slots. */
typedef struct kvsafe_batch { uint64_t id; } kvsafe_batch;         /**< Tag checks on a GPU. */
typedef struct kvsafe_endpoint { uint64_t id; } kvsafe_endpoint;   /**< A pool on the network. */
typedef struct kvsafe_transfer { uint64_t id; } kvsafe_transfer;   /**< An offer, or a pull. */
/* clang-format on */

/* ---- Events ---------------------------------------------------------------------------------- */

/**
 * The states of a request. Zero is not a state.
 *
 *     PENDING -+-> REJECTED                 never held a page
 *              +-> CANCELLED
 *              +-> ACCEPTED -+-> FINISHED   complete and verified
 *                            +-> FAILED     the tokens so far are exact, but there are no more
 *                            +-> CANCELLED
 *
 * The KV layer's operations start as ACCEPTED.
 */
enum {
  KVSAFE_STATE_PENDING = 1,
  KVSAFE_STATE_ACCEPTED = 2,
  KVSAFE_STATE_REJECTED = 3,
  KVSAFE_STATE_FINISHED = 4,
  KVSAFE_STATE_FAILED = 5,
  KVSAFE_STATE_CANCELLED = 6
};

/** A state's name in lower case, such as "rejected", or "unknown". The string is static. */
KVSAFE_API const char* kvsafe_state_name(uint32_t state);

/** The kinds of event. Skip kinds that you do not know. */
enum {
  KVSAFE_EVENT_ACCEPTED = 1, /**< Both nodes have admitted the request. */
  KVSAFE_EVENT_PROGRESS = 2, /**< `progress` of `progress_total` is ready. */
  KVSAFE_EVENT_TOKEN = 3,    /**< `token`, `logprob`, `text` and the `top_` fields. */
  KVSAFE_EVENT_TEXT = 4,     /**< More `text` of a token, queued at once and just after it. */
  KVSAFE_EVENT_END = 5,      /**< The end `state`, with `reason`, `message` and the totals. */

  /* These are a node's own, and go to its `event_queue`. Their `state` is zero. */
  KVSAFE_EVENT_BLOCK_STORED = 6,  /**< The cache now has `block_hash`, in one tier or the other. */
  KVSAFE_EVENT_BLOCK_REMOVED = 7, /**< It has it in neither. */
  /** A guard has tripped: `reason`, `message`, `request_id` and `trace_id`. Never any content. */
  KVSAFE_EVENT_AUDIT = 8
};

/** Where a request's time went. It is in one phase at a time, and may return to one. */
enum {
  KVSAFE_PHASE_ADMISSION = 0, /**< Waiting for a prefill node to agree. */
  KVSAFE_PHASE_QUEUE = 1,     /**< Waiting for its first pages. */
  KVSAFE_PHASE_RESTORE = 2,   /**< Its pages are coming back from the offload tier. */
  KVSAFE_PHASE_HANDOFF = 3,   /**< A prefill node is queueing, computing or sending its prompt. */
  KVSAFE_PHASE_PREFILL = 4,   /**< This node is computing its prompt, or what it has lost. */
  KVSAFE_PHASE_DECODE = 5,
  KVSAFE_PHASE_PREEMPTED = 6, /**< It has started, and waits for pages again. */
  KVSAFE_PHASE_MASK = 7       /**< Its logits wait for the host's token mask. */
};

/** A phase's name in lower case, such as "queue", or "unknown". The string is static. */
KVSAFE_API const char* kvsafe_phase_name(uint32_t phase);

/** Something that happened to an operation. Fields that its kind does not use are zero. */
typedef struct kvsafe_event {
  size_t struct_size; /**< Set by the library. */
  uint64_t user_data; /**< The value that the operation was started with. */
  uint32_t kind;      /**< KVSAFE_EVENT_*. */
  uint32_t state;     /**< KVSAFE_STATE_*, after this event. */

  uint32_t token;
  float logprob; /**< The token's natural log-probability, which no sampling option changes. */

  uint64_t progress;       /**< Bytes for loading and transfers; otherwise prompt tokens. */
  uint64_t progress_total; /**< In the same unit. */

  kvsafe_code reason;
  uint32_t retryable;         /**< 1 if submitting the same again may succeed. */
  uint64_t cached_tokens;     /**< Prompt tokens that neither node had to compute. */
  uint64_t kv_bytes_verified; /**< KV bytes that arrived and matched their checksums. */
  /** What carried them: "cuda-ipc", "shm", "nccl", "verbs", "tcp-plain", "tcp" or a later name. */
  char transport[KVSAFE_NAME_SIZE];

  uint32_t stop_string; /**< The stop string that finished the request, counting from 1. */

  /** The request's `top_logprobs`, or fewer if the model allows fewer tokens. */
  uint32_t top_count;
  uint32_t top_tokens[KVSAFE_TOP_SIZE]; /**< Likeliest first; among equals, lowest id first. */
  float top_logprobs[KVSAFE_TOP_SIZE];  /**< Theirs, in the sense of `logprob`. */

  size_t text_size;            /**< Bytes in `text` before its final NUL; it may hold others. */
  char text[KVSAFE_TEXT_SIZE]; /**< Whole UTF-8 characters, to append to the reply. */
  char message[KVSAFE_MESSAGE_SIZE];

  uint64_t request_id; /**< The node's number for the request, as in its log and audit records. */
  uint8_t trace_id[KVSAFE_TRACE_SIZE];
  uint64_t phase_ns[KVSAFE_PHASE_SIZE]; /**< By KVSAFE_PHASE_*. They add up to its whole time. */
  uint32_t preemption_count;
  uint32_t retry_count; /**< How often it lost its prefill node, and asked another. */

  uint64_t sequence;    /**< Counts a node's own events from 1. A gap means that some were lost. */
  uint64_t block_hash;  /**< As from kvsafe_prefix_hashes(). */
  uint64_t parent_hash; /**< That of the block before it, or 0 for a prompt's first. */
} kvsafe_event;

/**
 * Makes a queue. Any number of nodes, pools and threads may use it.
 *
 * It serves at most 65,536 operations whose end has not been polled; starting one more gives
 * KVSAFE_E_OVERLOADED. While 1,048,576 events wait in it, a request that makes a token fails.
 */
KVSAFE_API kvsafe_code kvsafe_queue_create(kvsafe_queue* queue, kvsafe_error* error);

/**
 * Moves up to `capacity` events into `events`, oldest first, and stores how many in `count`.
 * Blocks until there is one, or for `timeout_ms` (negative: without limit). A timeout is not an
 * error: `count` is 0. If the queue is released meanwhile, gives KVSAFE_E_INVALID_HANDLE.
 */
KVSAFE_API kvsafe_code kvsafe_queue_poll(kvsafe_queue queue, kvsafe_event* events, size_t capacity,
                                         size_t stride, size_t* count, int32_t timeout_ms,
                                         kvsafe_error* error);

/**
 * Stores a descriptor that is readable while events wait, for poll(2) or epoll. The queue owns
 * it: do not read or close it, and stop watching it before you release the queue.
 */
KVSAFE_API kvsafe_code kvsafe_queue_fd(kvsafe_queue queue, int* fd, kvsafe_error* error);

/** Releases a queue, and discards its present and future events. */
KVSAFE_API kvsafe_code kvsafe_queue_release(kvsafe_queue queue, kvsafe_error* error);

/* ---- What both layers share ------------------------------------------------------------------ */

/**
 * Makes a scope, which is bound into every lease and checksum made with it. Each field is any
 * bytes, at most 1,024, and may be empty. The pool adds its model. Where a scope is asked for, a
 * zero handle means that all three are empty.
 *
 * Requests share cached KV only if all three fields are the same. One with no tenant shares with
 * nobody.
 */
KVSAFE_API kvsafe_code kvsafe_scope_create(const char* tenant, size_t tenant_size,
                                           const char* adapter, size_t adapter_size,
                                           const char* salt, size_t salt_size, kvsafe_scope* scope,
                                           kvsafe_error* error);

/**
 * Makes a copy of `base`, which has a tenant, that shares cached KV with every tenant in `group`
 * (1 to 1,024 bytes) that has the same adapter and salt. Each of them can then tell which prompts
 * the others have sent. Quotas and purges still go by tenant.
 */
KVSAFE_API kvsafe_code kvsafe_scope_create_shared(kvsafe_scope base, const char* group,
                                                  size_t group_size, kvsafe_scope* scope,
                                                  kvsafe_error* error);

/**
 * For a router: the `block_hash` of each full page of a prompt, on nodes with these `page_tokens`.
 * There are none for a scope without a tenant. They are hints only: a cache hit compares tokens.
 */
KVSAFE_API kvsafe_code kvsafe_prefix_hashes(kvsafe_scope scope, const uint32_t* tokens,
                                            size_t token_count, uint32_t page_tokens,
                                            uint64_t* hashes, size_t capacity, size_t* count,
                                            kvsafe_error* error);

/** Releases a scope. Requests and leases made with it keep their copy. */
KVSAFE_API kvsafe_code kvsafe_scope_release(kvsafe_scope scope, kvsafe_error* error);

/** Writes a new random cluster key to `path`, readable by its owner alone. Never overwrites. */
KVSAFE_API kvsafe_code kvsafe_key_generate(const char* path, kvsafe_error* error);

enum { KVSAFE_LOG_ERROR = 1, KVSAFE_LOG_WARNING = 2, KVSAFE_LOG_INFO = 3 };

/**
 * Receives a line of the log, which never holds prompt text, tokens or keys. It is called on the
 * library's threads until its node or endpoint is released. It must return quickly, and must not
 * call this library.
 */
typedef void (*kvsafe_log_sink)(void* context, uint32_t level, const char* message);

/** How a node or an endpoint reaches its peers. */
typedef struct kvsafe_network_config {
  size_t struct_size;
  /**
   * Required: the cluster key, from kvsafe_key_generate(). While it is being changed the file holds
   * up to four, a line each. The first is offered, and all are accepted.
   */
  const char* key_file;
  const char* listen_address; /**< HOST:PORT or [IPv6]:PORT; port 0 picks one. NULL: only dial. */
  /**
   * How KV moves: "tcp", "shm" (shared memory, or CUDA IPC between GPUs), "verbs" (RDMA), or
   * "auto", the default, which takes the best of those that works between each pair of peers; or
   * "nccl". A peer that cannot use the one named here is refused with KVSAFE_E_MISMATCH.
   */
  const char* transport;
  /** A peer that is silent for this long is dead. Default 5,000; at least 100. */
  uint32_t peer_timeout_ms;
  /** A transfer that could move, and does not for this long, fails. Default 30,000. */
  uint32_t transfer_timeout_ms;
  /**
   * 1: no stranger can read or inject traffic between this node and its peers. If a peer says so
   * too, KV may cross between their hosts unencrypted, by any transport. It is still verified.
   */
  uint32_t trusted_fabric;
  /**
   * Threads that move and hash KV, each with a TCP stream or a queue pair to every peer. They start
   * when first needed. Default: the processors that this process may use, up to 4; at most 64.
   */
  uint32_t transfer_threads;
  /**
   * The RDMA ports to use, as DEVICE[:PORT[:GID_INDEX]] with commas between, such as
   * "mlx5_0,mlx5_1:1:3"; at most 16. Default: every active port.
   */
  const char* rdma_devices;
  /** For RoCE, the IP header's DSCP and ECN byte, which selects a lossless class; up to 255. */
  uint32_t rdma_traffic_class;
  uint32_t rdma_service_level; /**< For InfiniBand, or a VLAN's priority; up to 15. */
} kvsafe_network_config;

/** Element types. The KV layer only needs their sizes, and that both peers name the same one. */
enum {
  KVSAFE_DTYPE_F32 = 1,
  KVSAFE_DTYPE_F16 = 2,
  KVSAFE_DTYPE_BF16 = 3,
  KVSAFE_DTYPE_U8 = 4, /**< Also for any packed format, such as FP8 with its scales inline. */
  KVSAFE_DTYPE_F8_E4M3 = 5,
  KVSAFE_DTYPE_F8_E5M2 = 6
};

enum {
  /**
   * A page's bytes are contiguous, head after head, and within a head in an order that only the
   * kernels know. A partly written page is zeroed first, and moves whole. Token and head strides
   * are ignored.
   */
  KVSAFE_PLANE_OPAQUE = 1,
  /**
   * Another pipeline stage holds it, so it has no base or strides. Every stage lists all of the
   * model's planes, and holds one run of each group's, or none.
   */
  KVSAFE_PLANE_ELSEWHERE = 2
};

/**
 * One tensor of the KV cache, such as a layer's keys. The `head_size` elements of one head of one
 * slot are contiguous, at `base + page * page_stride + slot * token_stride + head * head_stride`.
 */
typedef struct kvsafe_plane {
  size_t struct_size;
  void* base;            /**< Memory to adopt. NULL in every plane: the pool allocates. */
  uint64_t page_stride;  /**< Bytes. Default: the size of a page. */
  uint64_t token_stride; /**< Bytes. Default: `head_size` elements. */
  uint64_t head_stride;  /**< Bytes. Default: `head_size` elements for each slot of a page. */
  uint32_t dtype;        /**< Required: KVSAFE_DTYPE_*. */
  uint32_t head_count;   /**< Those that this rank holds. Default 1. */
  uint32_t head_size;    /**< Required: elements. */
  uint32_t group;        /**< Planes of a group share a page table. List group 0 first, then 1. */
  uint64_t flags;        /**< KVSAFE_PLANE_*. */
  /**
   * The bytes at `base` that the host has; a plane that would reach further is refused. Default:
   * enough. From the library, it is how far the plane reaches.
   */
  uint64_t size_bytes;
} kvsafe_plane;

enum {
  /**
   * A request has one page, with one slot, which every step rewrites: a recurrent layer's state.
   * Positions `[0, n)` of it are the state after `n` tokens. It is never shared or truncated.
   */
  KVSAFE_GROUP_STATE = 1
};

/** The planes that share a page table. */
typedef struct kvsafe_group {
  size_t struct_size;
  uint64_t page_count; /**< Default: the layout's. */
  /**
   * A token attends to this many positions, its own included, and the pages behind them can be
   * given up. Default: all. Only for a pool whose host picks the pages.
   */
  uint64_t window_tokens;
  uint32_t page_tokens;  /**< Default: the layout's. */
  uint32_t block_tokens; /**< Default: the layout's if that is set, or else `page_tokens`. */
  /**
   * The model's heads in these planes form so many equal *shards*, each with its own checksums; at
   * most 256, and the same on every node. Every `tensor_ranks` in use must divide it, or be a
   * multiple of it: the number of KV heads always serves. Default 1: every rank holds all of them,
   * as with MLA.
   */
  uint32_t shard_count;
  uint32_t flags; /**< KVSAFE_GROUP_*. */
} kvsafe_group;

enum {
  /**
   * The groups lie in the same memory and share one set of page numbers, so that a page serves one
   * of them at a time. Only for a pool whose host picks the pages.
   */
  KVSAFE_LAYOUT_OVERLAID = 1
};

/**
 * The shape of a pool. Peers may differ in strides, `page_count`, ranks and pipeline stage, and in
 * `page_tokens` too if they set the same `block_tokens`. Adopted planes lie apart, or interleave
 * with equal strides. A runner's layout has no `groups`, ranks, flags or planes elsewhere.
 */
typedef struct kvsafe_layout {
  size_t struct_size;
  const kvsafe_plane* planes;
  size_t plane_count;   /**< 1 to 4,096. */
  size_t plane_stride;  /**< `sizeof(kvsafe_plane)`. */
  uint64_t page_count;  /**< Pages in each group; less than 2^31. */
  uint32_t page_tokens; /**< Slots in a page. Default 16; at most 65,536. */
  /**
   * Positions under one checksum: a divisor of `page_tokens`, and by default equal to it. A block
   * of one shard of one plane holds at most 8 MiB.
   */
  uint32_t block_tokens;

  const kvsafe_group* groups; /**< Optional. One for each group that the planes name. */
  size_t group_count;
  size_t group_stride; /**< `sizeof(kvsafe_group)`. */
  /**
   * This pool's place in tensor parallelism. The ranks hold equal runs of each group's shards, in
   * order. Where they outnumber the shards, neighbouring ranks hold copies of one.
   */
  uint32_t tensor_rank;
  uint32_t tensor_ranks; /**< Default 1; at most 256. */
  uint64_t flags;        /**< KVSAFE_LAYOUT_*. */
} kvsafe_layout;

/** Gauges and totals of a node, a pool or an endpoint. Those that do not apply are zero. */
typedef struct kvsafe_stats {
  size_t struct_size;
  uint64_t pages_total;
  uint64_t pages_in_use;      /**< Neither free nor merely cached; the quarantined ones too. */
  uint64_t pages_quarantined; /**< Their request has ended, but a pin still holds them. */
  uint64_t pages_allocated_total;
  uint64_t kv_bytes_sent_total;
  uint64_t kv_bytes_verified_total;
  uint64_t requests_active;
  uint64_t requests_finished_total;
  uint64_t requests_rejected_total;
  uint64_t requests_failed_total;
  uint64_t requests_cancelled_total;
  uint64_t peers_connected;
  /** Connected peers whose arithmetic differs, so that output can differ from a local run's. */
  uint64_t peers_unlike;
  uint64_t pages_cached;        /**< Only the prefix cache holds them, and they go when needed. */
  uint64_t pages_offloaded;     /**< In the offload tier. */
  uint64_t cached_tokens_total; /**< The sum of the ended requests' `cached_tokens`. */
  uint64_t preemptions_total;
} kvsafe_stats;

/* ---- Serving layer: tokenizer ---------------------------------------------------------------- */

/**
 * Loads `tokenizer.json` from a Hugging Face checkpoint folder. Blocks while it reads.
 * Gives KVSAFE_E_IO if there is no such file.
 */
KVSAFE_API kvsafe_code kvsafe_tokenizer_open(const char* model_path, kvsafe_tokenizer* tokenizer,
                                             kvsafe_error* error);

enum {
  /** Leave out the tokens, such as a beginning-of-sequence token, that the tokenizer adds. */
  KVSAFE_TOKENIZE_BARE = 1,
  /** Treat a special token's spelling as ordinary text. Use this for text from end users. */
  KVSAFE_TOKENIZE_LITERAL = 2
};

/**
 * Turns at most 64 MiB of text into tokens. `flags` are KVSAFE_TOKENIZE_*. Invalid UTF-8 gives
 * KVSAFE_E_INVALID_PROMPT. As in the model's training, a byte that its vocabulary lacks gives no
 * token.
 */
KVSAFE_API kvsafe_code kvsafe_tokenize(kvsafe_tokenizer tokenizer, const char* text,
                                       size_t text_size, uint32_t flags, uint32_t* tokens,
                                       size_t capacity, size_t* count, kvsafe_error* error);

/**
 * Turns tokens into valid UTF-8, with no NUL after it, exactly as a request's events would. Special
 * tokens give no text, and bytes that form no character give U+FFFD. The tokens are taken to
 * continue a text, so the first keeps its leading space.
 */
KVSAFE_API kvsafe_code kvsafe_detokenize(kvsafe_tokenizer tokenizer, const uint32_t* tokens,
                                         size_t token_count, char* text, size_t capacity,
                                         size_t* size, kvsafe_error* error);

/** Releases a tokenizer. A node that was given it keeps it. */
KVSAFE_API kvsafe_code kvsafe_tokenizer_release(kvsafe_tokenizer tokenizer, kvsafe_error* error);

/* ---- Serving layer: runners ------------------------------------------------------------------ */

/**
 * One request's part of a step. The runner writes the KV of `tokens` to the positions from
 * `first_position` on, and may read the positions before them. Position `p` is slot
 * `p % page_tokens` of page `page_tables[group][p / page_tokens]`.
 *
 * The tag of every page here has been checked against the request. The slots after the last token
 * in its page must not affect the result. They are zero, or in a preflight some other finite value,
 * so a kernel may mask them by multiplying with zero.
 */
typedef struct kvsafe_sequence {
  size_t struct_size;
  const uint32_t* tokens;
  uint64_t token_count;
  uint64_t first_position;
  const uint32_t* const* page_tables; /**< One table for each group. */
  uint64_t page_count;                /**< Entries in each table. */
  float* logits;  /**< Receives the last token's `vocab_size` logits. NULL: not wanted. */
  void* internal; /**< For the library's own runners. */
} kvsafe_sequence;

/** A batch to run. All that it points to stays valid until kvsafe_step_complete(). */
typedef struct kvsafe_step {
  size_t struct_size;
  kvsafe_step_id id;
  const kvsafe_sequence* sequences;
  size_t sequence_count;
  size_t sequence_stride;
  kvsafe_code* verdicts; /**< One for each sequence, all KVSAFE_OK. Set one to fail it alone. */
} kvsafe_step;

/** What a node tells its runner before the first step. Valid until the runner is released. */
typedef struct kvsafe_runner_setup {
  size_t struct_size;
  const kvsafe_layout* layout; /**< The runner's layout, with every default and base filled in. */
  uint64_t context_tokens;     /**< No position reaches this. */
  uint64_t max_step_tokens;
  uint64_t max_step_sequences;
} kvsafe_runner_setup;

/**
 * A model's kernels. The built-in runners are such tables too.
 *
 * If the node's `device` is a GPU, the planes are in its memory, and all else is in the host's. The
 * library's work on a step's pages is over before `submit` is called, so any stream may be used.
 *
 * For a request's output to be independent of its neighbours, a position's arithmetic must not
 * depend on the batch or on how the prompt was cut into steps.
 */
typedef struct kvsafe_runner {
  size_t struct_size;
  void* context; /**< Passed to each function. */
  /** Required: names the model and its weights, in at most 1,024 bytes. Peers must match. */
  const char* model_id;
  /** Names the kernels and the processor. Peers that differ work together, and report it. */
  const char* arithmetic;
  /** Required. With adopted memory set `page_count`; otherwise the node derives it. */
  const kvsafe_layout* layout;
  uint64_t vocab_size;     /**< Required; at most 2^24. */
  uint64_t context_tokens; /**< Required: the longest context that the model supports. */
  const uint32_t* stop_tokens;
  size_t stop_token_count; /**< At most 256. */

  /** Optional. Called once, inside kvsafe_node_create(), which fails if this does. */
  kvsafe_code (*attach)(void* context, const kvsafe_runner_setup* setup, kvsafe_error* error);
  /**
   * Required. Starts a step, and sees to it that kvsafe_step_complete() is called, before it
   * returns or later. It runs on a thread that the node keeps for it, and may block. The next
   * step is submitted once this one is complete.
   */
  void (*submit)(void* context, const kvsafe_step* step);
  /**
   * Called last, once, unless kvsafe_node_create() failed. It must not return while a step can
   * still touch its pages. It may be NULL if `submit` completes every step before it returns.
   */
  void (*release)(void* context);
} kvsafe_runner;

/**
 * Reports that nothing of a step will touch its pages or buffers again. A `failure` other than
 * NULL is a message, and fails every request in the step with KVSAFE_E_RUNNER.
 */
KVSAFE_API kvsafe_code kvsafe_step_complete(kvsafe_step_id step, const char* failure,
                                            kvsafe_error* error);

/* ---- Serving layer: nodes -------------------------------------------------------------------- */

enum {
  KVSAFE_ROLE_DECODE = 0, /**< Takes requests. Prefills them itself, or asks a prefill node. */
  KVSAFE_ROLE_PREFILL = 1 /**< Computes prompts for decode nodes. */
};

/** How to make a node. Set exactly one of `model_path` and `runner`. */
typedef struct kvsafe_node_config {
  size_t struct_size;
  uint32_t role; /**< KVSAFE_ROLE_*. */
  /** 1: start even if the pool is smaller than the context, and enforce the smaller limit. */
  uint32_t allow_short_pool;

  const char* model_path;      /**< A Hugging Face checkpoint folder, for the built-in runner. */
  const kvsafe_runner* runner; /**< The host's own kernels. */
  kvsafe_tokenizer tokenizer;  /**< Gives events their `text`. Optional. */
  /** A prefill node needs this, with a `listen_address`; a decode node, to use prefill nodes. */
  const kvsafe_network_config* network;

  uint64_t context_tokens; /**< The advertised context. Default: the model's. */
  /** Default: all of the adopted memory, or else the context but at least 16,384. */
  uint64_t pool_tokens;
  uint32_t chunk_tokens; /**< Prompt tokens in one step. Default 512; at most 65,536. */
  uint32_t max_running;  /**< Requests that hold pages. Default 256; at most 4,096. */
  uint32_t max_requests; /**< Running and waiting together. Default 4,096; at most 65,536. */

  /* For the built-in runner only. */
  uint32_t threads;     /**< Default: the processors that this process may use; at most 1,024. */
  uint32_t kv_dtype;    /**< KVSAFE_DTYPE_F16 (the default) or _BF16; on the CPU, _F32 too. */
  uint32_t page_tokens; /**< Default 16. */
  /**
   * What linear layers round their inputs to: KVSAFE_DTYPE_F32, the default, or _BF16. That is
   * faster and less precise, and needs BF16 weights, and a GPU or AVX512-BF16.
   */
  uint32_t activation_dtype;
  uint32_t reserved; /**< Zero. */

  /** Where the pool is, and the built-in runner runs: "cpu", the default, or "cuda:N". */
  const char* device;
  /** Optional. Gets KVSAFE_EVENT_PROGRESS, with `user_data` 0, while the weights load. */
  kvsafe_queue progress_queue;

  kvsafe_log_sink log;
  void* log_context;

  /**
   * While a step has run for longer than this, the node fails its requests and rejects new ones.
   * The step's pages stay quarantined. Default 600,000.
   */
  uint64_t step_timeout_ms;

  /** Host memory, in tokens, for the pages that are evicted or preempted. Default: none. */
  uint64_t offload_tokens;
  uint64_t tenant_pool_tokens;  /**< Each tenant's `pool_tokens` in kvsafe_quota. */
  uint32_t tenant_max_requests; /**< Each tenant's `max_requests` there. */
  uint32_t no_prefix_cache;     /**< 1: no request reuses another's pages on this node. */
  /** Optional. Gets the node's own events. While it is full they are lost. */
  kvsafe_queue event_queue;
  uint64_t event_user_data;
} kvsafe_node_config;

/** What one tenant may take of a node. Requests without a tenant count as one tenant's. */
typedef struct kvsafe_quota {
  size_t struct_size;
  /**
   * The pages that its requests hold at once, in tokens. A longer prompt is REJECTED, and a reply
   * ends there as it would at the context's end. Default: the whole pool.
   */
  uint64_t pool_tokens;
  uint64_t max_requests; /**< Running and waiting together. Default: the node's. */
} kvsafe_quota;

/** How busy a node is, for a router. */
typedef struct kvsafe_load {
  size_t struct_size;
  uint32_t connected;      /**< If 0, so is all the rest. */
  uint32_t ready;          /**< 1 if it takes requests. */
  uint64_t context_tokens; /**< The true limit on a prompt. */
  uint64_t page_tokens;
  uint64_t pages_free;       /**< In each group, counting those that are merely cached. */
  uint64_t requests_waiting; /**< Admitted, and holding no pages. */
  uint64_t requests_running;
  uint64_t prompt_tokens; /**< On a prefill node, of all those requests. */
  uint64_t age_ms;        /**< How long ago the node said so. */
} kvsafe_load;

/** Whether to restart a node, and whether to send it requests. */
typedef struct kvsafe_health {
  size_t struct_size;
  uint32_t live; /**< If 0, it will not recover: release it, and make another. */
  uint32_t ready;
  char message[KVSAFE_MESSAGE_SIZE]; /**< Why it is not ready. */
} kvsafe_health;

/** What a node enforces. */
typedef struct kvsafe_node_info {
  size_t struct_size;
  /** The true limit on a prompt: lower than asked if the pool is short. */
  uint64_t context_tokens;
  uint64_t pool_tokens;
  uint64_t page_tokens;
  uint64_t vocab_size;
  char address[KVSAFE_ADDRESS_SIZE]; /**< Where it listens, or empty. */
} kvsafe_node_info;

/** The memory that a node with the built-in runner needs. */
typedef struct kvsafe_plan {
  size_t struct_size;
  uint64_t context_tokens;
  uint64_t concurrency;          /**< Requests of the full context that hold pages at once. */
  uint64_t pool_tokens;          /**< What to set in kvsafe_node_config. */
  uint64_t model_context_tokens; /**< The longest context that the model supports. */
  uint64_t token_bytes;          /**< The KV of one position. */
  uint64_t pool_bytes;           /**< The pages, with their tags. */
  uint64_t weight_bytes;         /**< In the type that config.json names. */
  uint64_t working_bytes;        /**< Activations and logits. */
  uint64_t total_bytes;          /**< The sum of those three. */
} kvsafe_plan;

/**
 * Sizes a node from config.json alone; `config->model_path` names that file, or its folder. Blocks
 * while it reads. Fields of `config` that do not bear on memory are ignored, as is `pool_tokens`.
 * Each request takes whole pages, and there are never more than `max_running` or `max_requests`.
 * The total leaves out the program, the tokenizer, prompts and network buffers. For a GPU it is of
 * the GPU's memory alone, and leaves out the driver's.
 *
 * With `memory_bytes` 0, it gives the memory for `concurrency` (0: one) requests of the context.
 * Otherwise it gives what fits in that memory: with `concurrency` 0, the most requests of the
 * context; or else the longest context, up to the configured one, for that many requests. Gives
 * KVSAFE_E_POOL_TOO_SMALL if nothing fits.
 *
 * For GLM-5, which no built-in runner computes, it sizes one rank's pool alone, and `weight_bytes`
 * is 0. Then `kv_dtype` may also be KVSAFE_DTYPE_F8_E4M3, with its scales.
 */
KVSAFE_API kvsafe_code kvsafe_node_plan(const kvsafe_node_config* config, uint64_t concurrency,
                                        uint64_t memory_bytes, kvsafe_plan* plan,
                                        kvsafe_error* error);

/**
 * Starts a node. Blocks while the model loads. Gives KVSAFE_E_POOL_TOO_SMALL if the pool cannot
 * hold one request of the full context.
 */
KVSAFE_API kvsafe_code kvsafe_node_create(const kvsafe_node_config* config, kvsafe_node* node,
                                          kvsafe_error* error);

/**
 * Tells a decode node of a prefill node at HOST:PORT; at most 1,024. It connects in the
 * background, and after a loss, when a request next needs it. `prefill`, which may be NULL,
 * receives the number for kvsafe_request_options. An address keeps its number until it is removed,
 * and no number is used again.
 */
KVSAFE_API kvsafe_code kvsafe_node_add_prefill(kvsafe_node node, const char* address,
                                               uint32_t* prefill, kvsafe_error* error);

/** Gives a prefill node no more requests. Its connection closes once those that it has are over. */
KVSAFE_API kvsafe_code kvsafe_node_remove_prefill(kvsafe_node node, uint32_t prefill,
                                                  kvsafe_error* error);

/**
 * Reads the load of one of a decode node's prefill nodes, as of its last heartbeat; or, with
 * KVSAFE_PREFILL_LOCAL, the present load of any node itself.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_load(kvsafe_node node, uint32_t prefill, kvsafe_load* load,
                                            kvsafe_error* error);

/**
 * Gives one tenant, which may be empty, a quota of its own; at most 65,536 have one. NULL takes it
 * away. Requests that were admitted under a larger quota still finish.
 */
KVSAFE_API kvsafe_code kvsafe_node_set_quota(kvsafe_node node, const char* tenant,
                                             size_t tenant_size, const kvsafe_quota* quota,
                                             kvsafe_error* error);

/**
 * Takes a tenant's pages out of the prefix cache and the offload tier. Blocks until they are
 * zeroed; one that a request still reads is zeroed when that ends. A decode node has its prefill
 * nodes do the same. It stores in `unreached`, which may be NULL, how many of them were not
 * connected or did not confirm it within 30 seconds.
 */
KVSAFE_API kvsafe_code kvsafe_node_purge(kvsafe_node node, const char* tenant, size_t tenant_size,
                                         uint32_t* unreached, kvsafe_error* error);

/** Reads the key file again, for later connections. Those that exist go on. Blocks to read. */
KVSAFE_API kvsafe_code kvsafe_node_reload_keys(kvsafe_node node, kvsafe_error* error);

/**
 * Reads a node's health. It is not ready while it drains, while a step is overdue, or if it has
 * prefill nodes and none is connected. It is not live once it has stopped or its GPU has failed,
 * or once these calls have found over half of its pool in quarantine for `step_timeout_ms`.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_health(kvsafe_node node, kvsafe_health* health,
                                              kvsafe_error* error);

/** Copies a node's metrics, in Prometheus's text format 0.0.4, with no NUL after them. */
KVSAFE_API kvsafe_code kvsafe_node_get_metrics(kvsafe_node node, char* text, size_t capacity,
                                               size_t* size, kvsafe_error* error);

/** Reads a node's limits and address. */
KVSAFE_API kvsafe_code kvsafe_node_get_info(kvsafe_node node, kvsafe_node_info* info,
                                            kvsafe_error* error);

/** Reads a node's gauges and totals. */
KVSAFE_API kvsafe_code kvsafe_node_get_stats(kvsafe_node node, kvsafe_stats* stats,
                                             kvsafe_error* error);

/**
 * Makes a node reject new requests, for good. Blocks until the others have ended and every page
 * is back. After `timeout_ms` it fails those that are left, and gives KVSAFE_E_DEADLINE.
 */
KVSAFE_API kvsafe_code kvsafe_node_drain(kvsafe_node node, uint32_t timeout_ms,
                                         kvsafe_error* error);

/**
 * Stops a node, and ends its requests with KVSAFE_E_SHUTTING_DOWN. Blocks until its runner is
 * released and its threads are gone, so a runner's own functions cannot call it.
 */
KVSAFE_API kvsafe_code kvsafe_node_release(kvsafe_node node, kvsafe_error* error);

/* ---- Serving layer: requests ----------------------------------------------------------------- */

/**
 * Makes a bias, which adds `values[i]` to the logit of `tokens[i]`, for at most 65,536 different
 * tokens. A value is from -100 to 100, or minus infinity, which bans its token. Any number of
 * requests, on any nodes, may use it.
 */
KVSAFE_API kvsafe_code kvsafe_bias_create(const uint32_t* tokens, const float* values, size_t count,
                                          kvsafe_bias* bias, kvsafe_error* error);

/** Releases a bias. Requests made with it keep it. */
KVSAFE_API kvsafe_code kvsafe_bias_release(kvsafe_bias bias, kvsafe_error* error);

/**
 * Makes a set of at most 256 stop tokens and 64 stop strings. The strings lie end to end in
 * `strings`, and each is 1 to 256 bytes of UTF-8. Any number of requests, on any nodes, may use it.
 *
 * A request finishes on the token that completes a stop string, and its text ends before that
 * string: the first to be complete, or the longest of those that end together. Text that could
 * begin one is held back until it cannot, or the request finishes. A request that fails or is
 * cancelled drops it, so that its text stays a prefix of the whole reply's.
 */
KVSAFE_API kvsafe_code kvsafe_stops_create(const uint32_t* tokens, size_t token_count,
                                           const char* strings, const size_t* string_sizes,
                                           size_t string_count, kvsafe_stops* stops,
                                           kvsafe_error* error);

/** Releases a set of stops. Requests made with it keep it. */
KVSAFE_API kvsafe_code kvsafe_stops_release(kvsafe_stops stops, kvsafe_error* error);

/** For `kvsafe_request_options.prefill`: compute the prompt on the decode node. */
#define KVSAFE_PREFILL_LOCAL UINT32_MAX

/**
 * How to generate. The logits meet a mask, `bias`, the three penalties, `temperature`, `top_k`,
 * `top_p` and `min_p`, in that order. Tokens of equal score are kept or dropped together.
 */
typedef struct kvsafe_request_options {
  size_t struct_size;
  kvsafe_scope scope;
  /** Default, and at most: what the context and the tenant's quota have room for. */
  uint64_t max_tokens;
  uint64_t seed;       /**< The same seed gives the same tokens, in any batch. */
  float temperature;   /**< 0 is greedy: the highest score wins, and then the lowest id. */
  uint32_t ignore_eos; /**< 1: do not stop on the model's stop tokens. */
  uint32_t timeout_ms; /**< From submission to the end state. Default: none. */
  /**
   * A number from kvsafe_node_add_prefill(), or KVSAFE_PREFILL_LOCAL. Default: a prefill node,
   * chosen by its load and its cache, and another if that is lost; or this node, if none was added
   * or its own cache leaves little to compute.
   */
  uint32_t prefill;
  /** Keep the logits of the first so many tokens for kvsafe_request_get_logits(); up to 1,024. */
  uint64_t keep_logits;

  kvsafe_bias bias;   /**< Optional. It must leave a token that is not banned. */
  kvsafe_stops stops; /**< Optional, and not affected by `ignore_eos`. Strings need a tokenizer. */
  /**
   * Divides the positive score, or multiplies the negative one, of each token in the prompt or the
   * reply. From 0.01 to 100; default 1.
   */
  float repetition_penalty;
  float frequency_penalty; /**< Subtracted for each time that a token is in the reply; -2 to 2. */
  float presence_penalty;  /**< Subtracted once if a token is in the reply; -2 to 2. */
  uint32_t top_k;          /**< Keep so many of the likeliest tokens. Default: all. */
  float top_p; /**< Of those, keep the fewest that hold this share. At most 1, the default. */
  float min_p; /**< Drop tokens below this share of the likeliest one's probability; up to 1. */
  uint32_t top_logprobs; /**< Report so many of the likeliest tokens; up to KVSAFE_TOP_SIZE. */
  uint32_t reserved;     /**< Zero. */

  /** From -100 to 100. A higher one gets pages first on both nodes, and may preempt a lower one. */
  int32_t priority;
  uint32_t use_masks; /**< 1: each token waits for kvsafe_request_set_mask(). */
  /** The request fails if its logits wait this long for a mask. Default 10,000. */
  uint64_t mask_timeout_ms;
  uint8_t trace_id[KVSAFE_TRACE_SIZE]; /**< Unless all zero, it is in both nodes' records. */
} kvsafe_request_options;

/**
 * Submits a prompt of at most 2^24 tokens to a decode node. `options` may be NULL. A prompt that
 * cannot be served is not an error here: its request ends as REJECTED.
 *
 * A stop token is reported like any other, and is the last. An option that is out of range, or that
 * names a token outside the node's vocabulary, gives KVSAFE_E_INVALID_ARGUMENT.
 */
KVSAFE_API kvsafe_code kvsafe_request_submit(kvsafe_node node, const uint32_t* tokens,
                                             size_t token_count,
                                             const kvsafe_request_options* options,
                                             kvsafe_queue queue, uint64_t user_data,
                                             kvsafe_request* request, kvsafe_error* error);

/** Ends a request on both nodes. Does nothing if it has already ended. */
KVSAFE_API kvsafe_code kvsafe_request_cancel(kvsafe_request request, kvsafe_error* error);

/**
 * Says which tokens may come next, for a request with `use_masks`: token `t` may if bit `t % 32` of
 * word `t / 32` is set, as xgrammar and llguidance have it. Tokens beyond the mask may not, and
 * bits beyond the vocabulary are ignored; at most 2^19 words.
 *
 * Call it once after submitting, and once after each KVSAFE_EVENT_TOKEN; any more give
 * KVSAFE_E_INVALID_STATE. The model runs meanwhile, and no other request waits. A mask that allows
 * nothing fails the request with KVSAFE_E_GRAMMAR.
 */
KVSAFE_API kvsafe_code kvsafe_request_set_mask(kvsafe_request request, const uint32_t* mask,
                                               size_t word_count, kvsafe_error* error);

/** In place of a mask: fails the request with KVSAFE_E_GRAMMAR and `message`, which may be NULL. */
KVSAFE_API kvsafe_code kvsafe_request_fail_mask(kvsafe_request request, const char* message,
                                                kvsafe_error* error);

/** Copies the model's own logits for generated token `index`; see `keep_logits`. */
KVSAFE_API kvsafe_code kvsafe_request_get_logits(kvsafe_request request, size_t index,
                                                 float* logits, size_t capacity, size_t* count,
                                                 kvsafe_error* error);

/** Releases a request, and cancels it if it has not ended. Its end event still arrives. */
KVSAFE_API kvsafe_code kvsafe_request_release(kvsafe_request request, kvsafe_error* error);

/* ---- Serving layer: preflight ---------------------------------------------------------------- */

enum {
  /** Run only "match" and "link": safe beside traffic, and with no KVSAFE_EVENT_PROGRESS. */
  KVSAFE_PREFLIGHT_LINK = 1
};

/** What to check. NULL gives the defaults. */
typedef struct kvsafe_preflight_options {
  size_t struct_size;
  /**
   * A number from kvsafe_node_add_prefill(), or KVSAFE_PREFILL_LOCAL. Default: each prefill node in
   * turn, or this node alone if none was added.
   */
  uint32_t prefill;
  uint32_t flags; /**< KVSAFE_PREFLIGHT_*. */
} kvsafe_preflight_options;

/**
 * One result of a preflight. In order, and from "match" on for each prefill node:
 *
 * - "decode_pool": the decode node's pool holds the context that it advertises.
 * - "match": the prefill node has the key, the same model and KV format, and no shorter a context.
 *   If it cannot be used at all, its other checks are left out.
 * - "prefill_pool": its pool holds that context too.
 * - "partial_pages": a short request, whose steps end inside pages, runs twice on pages filled with
 *   two different finite patterns, and gives bit-identical logits.
 * - "full_context": so does a prompt of the whole context.
 * - "one_more": a prompt that is one token longer is REJECTED by the decode node.
 *
 * Without a prefill node, the second and third are left out. Later releases may add checks.
 *
 * With KVSAFE_PREFLIGHT_LINK, which needs a prefill node, there are only "match" and "link". That
 * computes nothing, and times verified hand-offs of a pattern: of one page, and of up to 256 MiB.
 */
typedef struct kvsafe_check {
  size_t struct_size;
  kvsafe_code result; /**< KVSAFE_OK if it passed. */
  uint32_t prefill;   /**< The prefill node that it is about, or KVSAFE_PREFILL_LOCAL. */
  uint64_t duration_ms;
  char name[KVSAFE_NAME_SIZE];
  char message[KVSAFE_MESSAGE_SIZE]; /**< What was seen, with the numbers. */

  /* For "link" only. */
  char transport[KVSAFE_NAME_SIZE]; /**< As in kvsafe_event. */
  uint64_t round_trip_ns;           /**< From starting to pull one page until it is verified. */
  uint64_t bytes_per_second;        /**< Of verified KV. */
} kvsafe_check;

/**
 * Checks a decode node and its prefill nodes, through the path that requests take. It occupies a
 * whole context on both, so run it before they take traffic. Its requests count in their totals.
 *
 * It reports KVSAFE_EVENT_PROGRESS. It ends as FINISHED if every check has passed, and otherwise
 * as FAILED, with the first failure's reason, or as CANCELLED.
 */
KVSAFE_API kvsafe_code kvsafe_preflight_start(kvsafe_node node,
                                              const kvsafe_preflight_options* options,
                                              kvsafe_queue queue, uint64_t user_data,
                                              kvsafe_preflight* preflight, kvsafe_error* error);

/** Copies the checks that have ended so far. */
KVSAFE_API kvsafe_code kvsafe_preflight_get_checks(kvsafe_preflight preflight, kvsafe_check* checks,
                                                   size_t capacity, size_t stride, size_t* count,
                                                   kvsafe_error* error);

/** Releases a preflight, and cancels it if it has not ended. Its end event still arrives. */
KVSAFE_API kvsafe_code kvsafe_preflight_release(kvsafe_preflight preflight, kvsafe_error* error);

/**
 * Lists what this machine offers for moving KV under `config`, which may be NULL and needs no key.
 * The checks are "tcp", "shm" and "verbs" for the transports, "rdma_port" for each RDMA port, and
 * "memlock", "open_files", "huge_pages" and "ptrace" for the system's limits. One that fails says
 * how to mend it, and need not stop a node. Blocks while it opens the devices.
 */
KVSAFE_API kvsafe_code kvsafe_network_inspect(const kvsafe_network_config* config,
                                              kvsafe_check* checks, size_t capacity, size_t stride,
                                              size_t* count, kvsafe_error* error);

/* ---- KV layer: pools and leases -------------------------------------------------------------- */

/** How to make a pool. */
typedef struct kvsafe_pool_config {
  size_t struct_size;
  const kvsafe_layout* layout; /**< Required. */
  /** Required: names the model and its weights, in at most 1,024 bytes. Peers must match. */
  const char* model_id;
  uint64_t context_tokens; /**< Required: the longest request that the host advertises. */
  /** 1: start even if the pool is smaller than the context, and enforce the smaller limit. */
  uint64_t allow_short_pool;
  /** "cpu", the default, or "cuda:N". A GPU must be able to reach all memory that is adopted. */
  const char* device;
  /**
   * 1: the host's own allocator picks page numbers, and the pool keeps the ledger. The layout must
   * adopt memory.
   */
  uint32_t host_picks_pages;
  /** With that, so many first pages of each group are the host's padding, and no lease's. */
  uint32_t reserved_pages;
  /**
   * Optional. Makes the pool an operation, which ends as FINISHED once it is gone: nothing of the
   * library's, on any thread or device, will touch its memory again.
   */
  kvsafe_queue end_queue;
  uint64_t end_user_data;
} kvsafe_pool_config;

/**
 * Makes a pool. Gives KVSAFE_E_POOL_TOO_SMALL if it cannot hold one request of the context. Memory
 * that it allocates can be shared with peers, so a child of fork() does not inherit it, and must
 * neither use nor release the pool.
 */
KVSAFE_API kvsafe_code kvsafe_pool_create(const kvsafe_pool_config* config, kvsafe_pool* pool,
                                          kvsafe_error* error);

/** Reads plane `index`, with its base and strides filled in. */
KVSAFE_API kvsafe_code kvsafe_pool_get_plane(kvsafe_pool pool, size_t index, kvsafe_plane* plane,
                                             kvsafe_error* error);

/** Reads a pool's page counts. */
KVSAFE_API kvsafe_code kvsafe_pool_get_stats(kvsafe_pool pool, kvsafe_stats* stats,
                                             kvsafe_error* error);

/**
 * Releases a pool. It goes once its leases, pins, seals, batches, endpoints and transfers are
 * released too, and their work is over. Free what it adopted only after its `end_queue` says so.
 */
KVSAFE_API kvsafe_code kvsafe_pool_release(kvsafe_pool pool, kvsafe_error* error);

/**
 * Admits a prompt, and claims pages for all of it or for none; where the host picks the pages, it
 * starts with none. The scope and tokens are the request's identity: KV verifies only in a lease
 * that was claimed with the same ones.
 */
KVSAFE_API kvsafe_code kvsafe_lease_claim(kvsafe_pool pool, kvsafe_scope scope,
                                          const uint32_t* tokens, size_t token_count,
                                          kvsafe_lease* lease, kvsafe_error* error);

enum {
  /** Write a pattern to every position, on `stream`: this is the source. */
  KVSAFE_PROBE_FILL = 1
};

/**
 * For a preflight: claims a made-up prompt of `token_count` tokens (0: the advertised context), on
 * free pages that the pool picks, even where the host otherwise does. Do so on both sides before
 * they take traffic, and move it as a request's KV would be moved. `flags` are KVSAFE_PROBE_*.
 */
KVSAFE_API kvsafe_code kvsafe_lease_claim_probe(kvsafe_pool pool, uint64_t token_count,
                                                uint32_t flags, void* stream, kvsafe_lease* lease,
                                                kvsafe_error* error);

/**
 * Claims pages until the lease holds `position_count` positions, up to the pool's context. Not for
 * a pool whose host picks the pages.
 */
KVSAFE_API kvsafe_code kvsafe_lease_grow(kvsafe_lease lease, uint64_t position_count,
                                         kvsafe_error* error);

/**
 * Makes the positions from `position_count` on unwritten again, as for rejected speculative tokens.
 * Their pages stay. Gives KVSAFE_E_INVALID_STATE if any is shared, given up, part of a state, named
 * by kvsafe_lease_add_tokens(), or still under a seal or a pin that writes.
 */
KVSAFE_API kvsafe_code kvsafe_lease_truncate(kvsafe_lease lease, uint64_t position_count,
                                             kvsafe_error* error);

/** A table's entry for a page behind a window, which the lease does not hold. */
#define KVSAFE_NO_PAGE UINT32_MAX

/** Copies a group's page table. */
KVSAFE_API kvsafe_code kvsafe_lease_get_pages(kvsafe_lease lease, uint32_t group, uint32_t* pages,
                                              size_t capacity, size_t* count, kvsafe_error* error);

/**
 * Checks the page table that a kernel is about to use. Gives KVSAFE_E_OWNERSHIP unless every page
 * is tagged as this lease's, at that place, and the first `position_count` positions are readable.
 * Entries that are wholly behind the window of the next position are ignored.
 */
KVSAFE_API kvsafe_code kvsafe_lease_check(kvsafe_lease lease, uint32_t group, const uint32_t* pages,
                                          size_t page_count, uint64_t position_count,
                                          kvsafe_error* error);

/**
 * Counts what can still touch a lease's pages: pins, seals, reads of theirs, and work on a device.
 * At zero, releasing the lease frees its pages at once. A transfer's end event can come sooner.
 */
KVSAFE_API kvsafe_code kvsafe_lease_get_pin_count(kvsafe_lease lease, uint64_t* count,
                                                  kvsafe_error* error);

/** Ends a lease. Its pages are quarantined until its pins, seals and pulls are gone. */
KVSAFE_API kvsafe_code kvsafe_lease_release(kvsafe_lease lease, kvsafe_error* error);

/* ---- KV layer: pages that the host picks ----------------------------------------------------- */

/*
 * These are for a pool with `host_picks_pages`. Each changes one group's table, wholly or not at
 * all. A free page remembers what it held until it is next added to a lease.
 */

enum {
  /**
   * A transfer is about to fill these pages, so do not zero them now. They are zeroed if it fails,
   * or if a kernel is the first to write them.
   */
  KVSAFE_PAGES_INCOMING = 1
};

/**
 * Appends free pages to a table, and on `stream` zeroes those that last served another scope, or
 * a scope with no tenant. In a group with a window, a table may start with KVSAFE_NO_PAGE. `flags`
 * are KVSAFE_PAGES_*.
 *
 * Gives KVSAFE_E_OWNERSHIP for a page that a lease holds, or that is reserved. For one that has
 * been given up but is still pinned it gives KVSAFE_E_POOL_FULL, which may pass.
 */
KVSAFE_API kvsafe_code kvsafe_lease_add_pages(kvsafe_lease lease, uint32_t group,
                                              const uint32_t* pages, size_t count, uint32_t flags,
                                              void* stream, kvsafe_error* error);

/**
 * For a prefix-cache hit: makes these full pages the first entries of a table, to be read only.
 * Each may be another lease's, or free and not yet reused. An entry that the lease already has is
 * left alone if it is the same page, and is otherwise given up. In a group with a window, the
 * first may be KVSAFE_NO_PAGE.
 *
 * Gives KVSAFE_E_OWNERSHIP unless each was claimed for that place, in the same scope, which has a
 * tenant, and with the same tokens from position 0 to its end. A page whose writer has yet to fill
 * it can be shared, but passes no check until then.
 */
KVSAFE_API kvsafe_code kvsafe_lease_share_pages(kvsafe_lease lease, uint32_t group,
                                                const uint32_t* pages, size_t count,
                                                kvsafe_error* error);

/**
 * Gives up the entries of a table before `first_page`, which are behind the group's window, and
 * those from `end_page` on, which are unwritten and not shared. SIZE_MAX keeps the end. A page
 * stays quarantined until the pins and seals that could touch it are gone.
 */
KVSAFE_API kvsafe_code kvsafe_lease_trim_pages(kvsafe_lease lease, uint32_t group,
                                               size_t first_page, size_t end_page,
                                               kvsafe_error* error);

/**
 * Appends tokens of the reply, once they are final, and rejected drafts have been truncated. Only
 * with them can the pages that hold the reply be shared later.
 */
KVSAFE_API kvsafe_code kvsafe_lease_add_tokens(kvsafe_lease lease, const uint32_t* tokens,
                                               size_t token_count, kvsafe_error* error);

/* ---- KV layer: pins and seals ---------------------------------------------------------------- */

/*
 * On a GPU, a `stream` is a cudaStream_t of that device, but not cudaStreamPerThread; NULL is the
 * legacy default stream. The library's work follows the host's on it, and no call changes the
 * current device. None waits for the device, but the one that frees a pool.
 * A pin lasts until it is committed or released and the work that its stream has by then is done,
 * so the stream must exist until that call. While a stream is being captured, every call that would
 * use it gives KVSAFE_E_INVALID_STATE, except for kvsafe_batch_check().
 *
 * Host memory has no streams: pass NULL, and the work is done on the calling thread.
 */

/**
 * Some positions of some shards of some planes, each numbered as in the whole model. Where a region
 * is asked for, NULL means all that the pool holds of the prompt. It can span groups only if they
 * are alike in their pages, blocks and shards.
 */
typedef struct kvsafe_region {
  size_t struct_size;
  uint64_t first_position;
  uint64_t position_count; /**< Default: to the end of the prompt. */
  uint32_t first_plane;
  uint32_t plane_count; /**< Default: those that the pool holds, from `first_plane` on. */
  uint32_t first_shard;
  uint32_t shard_count; /**< Default: those that the pool holds, from `first_shard` on. */
} kvsafe_region;

/** Keeps a lease's pages from reuse while something reads them. */
KVSAFE_API kvsafe_code kvsafe_pin_read(kvsafe_lease lease, void* stream, kvsafe_pin* pin,
                                       kvsafe_error* error);

/**
 * Reserves unwritten slots for a kernel. The region starts a page, or follows a written slot. A
 * page that it starts but does not fill is zeroed first.
 */
KVSAFE_API kvsafe_code kvsafe_pin_write(kvsafe_lease lease, const kvsafe_region* region,
                                        void* stream, kvsafe_pin* pin, kvsafe_error* error);

/** One request in a step. */
typedef struct kvsafe_batch_row {
  size_t struct_size;
  kvsafe_lease lease;      /**< Zero for a row of padding, which only kvsafe_pin_step() takes. */
  uint64_t position_count; /**< Those that must be readable already. */
  uint64_t token_count;    /**< The step writes so many positions after those. */
  /** The entries of each table that a kernel may use. Default: those that hold all of these. */
  uint64_t page_count;
} kvsafe_batch_row;

/** What a step's kernels are given for one group. Both arrays are in host memory. */
typedef struct kvsafe_step_tables {
  size_t struct_size;
  const uint32_t* pages; /**< A table for each row. */
  size_t row_stride;     /**< Entries from one table to the next. */
  /**
   * The slot mapping: where each token is written, row after row, as its page times `page_tokens`
   * plus its slot. Padding goes to a negative slot or a reserved page. NULL if the kernels take it
   * from the tables, as they do for a state; padding then has reserved pages, or KVSAFE_NO_PAGE.
   */
  const int64_t* slots;
  size_t slot_count; /**< With `slots`, the sum of the rows' `token_count`. */
} kvsafe_step_tables;

/**
 * Guards one step of 1 to 65,536 rows, with one `tables` for each group. It checks every table as
 * kvsafe_lease_check() does, and that each token goes to its own lease's next slot. A row may read
 * shared pages that another row writes, since each layer writes before it attends. Then it pins the
 * leases and reserves the slots, as kvsafe_pin_read() and kvsafe_pin_write() do.
 *
 * If any row is wrong, the call fails with the first one's error and pins nothing. `verdicts`,
 * which may be NULL, then has a code for each row: end the requests whose code is not KVSAFE_OK,
 * and call again without them.
 */
KVSAFE_API kvsafe_code kvsafe_pin_step(kvsafe_pool pool, const kvsafe_batch_row* rows,
                                       size_t row_count, size_t row_stride,
                                       const kvsafe_step_tables* tables, size_t group_count,
                                       size_t tables_stride, void* stream, kvsafe_code* verdicts,
                                       kvsafe_pin* pin, kvsafe_error* error);

/**
 * Declares that the kernels have written a write pin's or a step's slots in some planes, or are on
 * the pin's stream. Those can then be sealed, and move while later layers are computed.
 */
KVSAFE_API kvsafe_code kvsafe_pin_advance(kvsafe_pin pin, uint32_t first_plane,
                                          uint32_t plane_count, kvsafe_error* error);

/**
 * Reserves unwritten slots, as kvsafe_pin_write() does, for KV from other nodes: from the host's
 * own transport, or from several ranks. The region starts a block. The host's transport starts
 * after `stream`, and the pin is held until it reports completion or a fence; a timeout is neither.
 */
KVSAFE_API kvsafe_code kvsafe_pin_receive(kvsafe_lease lease, const kvsafe_region* region,
                                          void* stream, kvsafe_pin* pin, kvsafe_error* error);

/**
 * Checks what the host's own transport has finished writing under a receive pin against a sender's
 * manifest, on the pin's stream. Blocks of the manifest that lie outside the pin are ignored. It
 * fails if a block has already arrived, and any failure spoils the pin.
 */
KVSAFE_API kvsafe_code kvsafe_pin_verify(kvsafe_pin pin, const void* manifest, size_t manifest_size,
                                         kvsafe_queue queue, uint64_t user_data,
                                         kvsafe_error* error);

/**
 * This rank's verdict on a receive pin: KVSAFE_OK if every block has arrived exactly once and been
 * verified, or else why not. Commit on all ranks if all say so, and otherwise release on all.
 */
KVSAFE_API kvsafe_code kvsafe_pin_get_verdict(kvsafe_pin pin, kvsafe_error* error);

/**
 * Makes a pin's slots readable, so that they can no longer be written, and releases it.
 *
 * For a write pin or a step, it declares that the kernels have finished, or are on the pin's
 * stream; the lease's seals and batches wait for them. For a receive pin it fails, and leaves the
 * pin, unless kvsafe_pin_get_verdict() would pass.
 */
KVSAFE_API kvsafe_code kvsafe_pin_commit(kvsafe_pin pin, kvsafe_error* error);

/**
 * Releases a pin, once nothing of the host's can use its pages. Its slots stay unreadable; if they
 * began inside a page, the next write there must reach at least as far, and a state is lost.
 */
KVSAFE_API kvsafe_code kvsafe_pin_release(kvsafe_pin pin, kvsafe_error* error);

/**
 * Checksums written slots of the prompt, and pins them until the seal is released. The region
 * starts a block. The seal can be used once the operation has ended as FINISHED; for host memory,
 * that is before this returns. No step can change a state, or an opaque page, while it is sealed.
 */
KVSAFE_API kvsafe_code kvsafe_seal_create(kvsafe_lease lease, const kvsafe_region* region,
                                          void* stream, kvsafe_queue queue, uint64_t user_data,
                                          kvsafe_seal* seal, kvsafe_error* error);

/**
 * Copies a seal's manifest, for kvsafe_pin_verify() on the other side. Keep the seal until the
 * host's transport has stopped reading.
 */
KVSAFE_API kvsafe_code kvsafe_seal_get_manifest(kvsafe_seal seal, void* manifest, size_t capacity,
                                                size_t* size, kvsafe_error* error);

/** Releases a seal. An offer that it was added to keeps it. */
KVSAFE_API kvsafe_code kvsafe_seal_release(kvsafe_seal seal, kvsafe_error* error);

/* ---- KV layer: batches ----------------------------------------------------------------------- */

/*
 * A batch does on a GPU what kvsafe_lease_check() does on the host, for the very tables that a
 * kernel will read. Each step is a round: begin it, check the tables, enqueue attention, and end
 * it. Emit no token of that step until its verdict is known.
 */

/**
 * Makes a batch of 1 to 65,536 rows, for a pool on a GPU. Blocks while it sets up. A pool's batches
 * share one page of zeros, so it needs one more than its context does. Where the host picks the
 * pages, that is the last reserved one.
 */
KVSAFE_API kvsafe_code kvsafe_batch_create(kvsafe_pool pool, size_t max_rows, kvsafe_batch* batch,
                                           kvsafe_error* error);

/**
 * Begins a round: pins the leases, and tells the device what each expects. Earlier rounds may still
 * be running, if on the same stream, but at most 16 may have verdicts that are not yet taken.
 * Shared pages that another row has yet to write belong in `token_count`, not `position_count`.
 */
KVSAFE_API kvsafe_code kvsafe_batch_begin(kvsafe_batch batch, const kvsafe_batch_row* rows,
                                          size_t row_count, size_t stride, void* stream,
                                          kvsafe_error* error);

/**
 * Enqueues one kernel, which checks a group's tables against the round that is current when it
 * runs. So it may be captured in a graph once, and replayed in each round while the batch lives.
 *
 * `tables` is on the device, and has `max_rows` rows of `row_stride` entries. Every entry of a row
 * that fails is pointed at the page of zeros, so a kernel must only read through these tables.
 */
KVSAFE_API kvsafe_code kvsafe_batch_check(kvsafe_batch batch, uint32_t group, uint32_t* tables,
                                          size_t row_stride, void* stream, kvsafe_error* error);

/**
 * Ends a round, and its pins, once the work now on its stream is done. The operation is FINISHED
 * if every row has passed in every group. One that was not checked has failed.
 */
KVSAFE_API kvsafe_code kvsafe_batch_end(kvsafe_batch batch, kvsafe_queue queue, uint64_t user_data,
                                        kvsafe_error* error);

/**
 * After a round's end event, takes its verdicts: for each row KVSAFE_OK, KVSAFE_E_OWNERSHIP, or
 * KVSAFE_E_RUNNER. Call it once for each round; the oldest comes first.
 */
KVSAFE_API kvsafe_code kvsafe_batch_take_verdicts(kvsafe_batch batch, kvsafe_code* verdicts,
                                                  size_t capacity, size_t* count,
                                                  kvsafe_error* error);

/** Releases a batch. An open round's pins end as a pin would; outside one, no graph may run it. */
KVSAFE_API kvsafe_code kvsafe_batch_release(kvsafe_batch batch, kvsafe_error* error);

/* ---- KV layer: transfers --------------------------------------------------------------------- */

/** How to make an endpoint. */
typedef struct kvsafe_endpoint_config {
  size_t struct_size;
  const kvsafe_network_config* network; /**< Required. To make offers, give a `listen_address`. */
  kvsafe_log_sink log;
  void* log_context;
} kvsafe_endpoint_config;

/** Puts a pool on the network. It runs up to 65,536 transfers at once. */
KVSAFE_API kvsafe_code kvsafe_endpoint_create(kvsafe_pool pool,
                                              const kvsafe_endpoint_config* config,
                                              kvsafe_endpoint* endpoint, kvsafe_error* error);

/** Copies the HOST:PORT that an endpoint listens on, with a NUL; it is empty if there is none. */
KVSAFE_API kvsafe_code kvsafe_endpoint_get_address(kvsafe_endpoint endpoint, char* address,
                                                   size_t capacity, kvsafe_error* error);

/** Reads the gauges and totals of an endpoint and its pool. */
KVSAFE_API kvsafe_code kvsafe_endpoint_get_stats(kvsafe_endpoint endpoint, kvsafe_stats* stats,
                                                 kvsafe_error* error);

/** As kvsafe_node_reload_keys(). */
KVSAFE_API kvsafe_code kvsafe_endpoint_reload_keys(kvsafe_endpoint endpoint, kvsafe_error* error);

/** Ends an endpoint's transfers with KVSAFE_E_SHUTTING_DOWN. Blocks until its threads are gone. */
KVSAFE_API kvsafe_code kvsafe_endpoint_release(kvsafe_endpoint endpoint, kvsafe_error* error);

/**
 * Makes a ticket, which names one transfer: give it to both sides. They must meet within
 * `lifetime_ms` (0: 30,000; at most 600,000), by the source's wall clock. Any process can make
 * one, but a source refuses tickets that are older than itself.
 */
KVSAFE_API kvsafe_code kvsafe_ticket_create(uint32_t lifetime_ms, void* ticket, size_t capacity,
                                            size_t* size, kvsafe_error* error);

/**
 * Makes ticket number `index` of a family. So one ticket from a router can name all of a request's
 * transfers, if both sides number them alike.
 */
KVSAFE_API kvsafe_code kvsafe_ticket_derive(const void* ticket, size_t ticket_size, uint64_t index,
                                            void* derived, size_t capacity, size_t* size,
                                            kvsafe_error* error);

/** The shards that one rank sends to another. */
typedef struct kvsafe_route {
  size_t struct_size;
  uint32_t source_rank;
  uint32_t destination_rank;
  uint32_t first_shard;
  uint32_t shard_count;
} kvsafe_route;

/**
 * Lists the transfers that bring each destination rank each of its shards of a group exactly once:
 * at most 256, in an order that every release keeps. Where several ranks hold copies of a shard,
 * they share the work, and some may have none.
 */
KVSAFE_API kvsafe_code kvsafe_routes(uint32_t shard_count, uint32_t source_ranks,
                                     uint32_t destination_ranks, kvsafe_route* routes,
                                     size_t capacity, size_t stride, size_t* count,
                                     kvsafe_error* error);

/** How to run one side of a transfer. NULL gives the defaults. */
typedef struct kvsafe_transfer_options {
  size_t struct_size;
  /** From this call to the end state, waiting for seals included. Default 600,000. */
  uint64_t timeout_ms;
  /**
   * For a pull: a receive pin of its lease that covers its region. The slots then become readable
   * only when that is committed. A pull that does not finish spoils the pin.
   */
  kvsafe_pin into;
} kvsafe_transfer_options;

/**
 * Offers a region of a lease's prompt under a ticket. It need not be written yet, or even have its
 * pages: only what kvsafe_transfer_add_seal() adds can move. FINISHED means that the other side has
 * verified all that it asked for.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_offer(kvsafe_endpoint endpoint, const void* ticket,
                                             size_t ticket_size, kvsafe_lease lease,
                                             const kvsafe_region* region,
                                             const kvsafe_transfer_options* options,
                                             kvsafe_queue queue, uint64_t user_data,
                                             kvsafe_transfer* transfer, kvsafe_error* error);

/**
 * Lets what a seal has of an offer move, so one seal can serve several offers. Parts do not
 * overlap, and each ends with a block or with the offer. Does nothing if the offer has ended.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_add_seal(kvsafe_transfer transfer, kvsafe_seal seal,
                                                kvsafe_error* error);

/**
 * Pulls a region of the offer at HOST:PORT into a lease. The region starts a block, and ends with a
 * block or with the offer. Its slots become readable, all at once, when the pull is FINISHED.
 * After another end they stay reserved until its reads have stopped; until then, writing them gives
 * KVSAFE_E_INVALID_STATE.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_pull(kvsafe_endpoint endpoint, const char* address,
                                            const void* ticket, size_t ticket_size,
                                            kvsafe_lease lease, const kvsafe_region* region,
                                            const kvsafe_transfer_options* options,
                                            kvsafe_queue queue, uint64_t user_data,
                                            kvsafe_transfer* transfer, kvsafe_error* error);

/**
 * Tells the other side of a ticket that this side will not take part; its transfer ends with
 * `reason`, a KVSAFE_E_* code, and `message`. A destination gives the source's `address`; a
 * source gives NULL. A peer's KVSAFE_E_INTERNAL always arrives as KVSAFE_E_PEER_UNAVAILABLE.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_refuse(kvsafe_endpoint endpoint, const char* address,
                                              const void* ticket, size_t ticket_size,
                                              kvsafe_code reason, const char* message,
                                              kvsafe_error* error);

/** Ends a transfer on both sides. Does nothing if it has already ended. */
KVSAFE_API kvsafe_code kvsafe_transfer_cancel(kvsafe_transfer transfer, kvsafe_error* error);

/** Releases a transfer, and cancels it if it has not ended. Its end event still arrives. */
KVSAFE_API kvsafe_code kvsafe_transfer_release(kvsafe_transfer transfer, kvsafe_error* error);

#ifdef __cplusplus
}
#endif

#endif /* KVSAFE_H */
