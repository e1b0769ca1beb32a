/* SPDX-License-Identifier: Apache-2.0 */

/**
 * @file kvsafe.h
 * Safe disaggregated LLM inference.
 *
 * The *serving layer* (nodes, requests, runners) turns prompts into tokens. The *KV layer* (pools,
 * leases, seals, transfers) guards and moves KV pages, and also works alone under another engine.
 */

/**
 * @page rules Rules for every function
 *
 * Each function says what changes hands, which threads may call it, whether it blocks, and its own
 * errors. It does so in these terms:
 *
 * - **Ownership.** Inputs are copied before the call returns, and outputs go to the caller's
 *   memory. "Unchanged" means that there is no more to it.
 * - **Threads.** "Any" means any thread, beside any other call, even one on the same handle. No
 *   function may be called from inside a log sink.
 * - **Blocks.** "No" means that it waits only for brief locks. "For a turn" means that it waits for
 *   the node's or the endpoint's own thread, which never runs a model.
 * - **Errors.** A call returns KVSAFE_OK or a KVSAFE_E_* code. On failure it fills `error`, which
 *   may be NULL, unless its `struct_size` is wrong. These *common* errors are not listed again:
 *   - KVSAFE_E_INVALID_ARGUMENT: a NULL where none is allowed, a wrong `struct_size` or stride, a
 *     value that is out of range, or a node, pin or transfer of the wrong sort.
 *   - KVSAFE_E_INVALID_HANDLE: it is zero, released, or of another type, pool or process.
 *   - KVSAFE_E_UNSUPPORTED: an unknown flag, role, type, name or field, as from a later release.
 *   - KVSAFE_E_BUFFER_TOO_SMALL: an output array's capacity is less than its count.
 *   - KVSAFE_E_OUT_OF_MEMORY. Completing a step, cancelling and releasing never fail for want of
 *     memory.
 *   - KVSAFE_E_INTERNAL: a bug, or a node or an endpoint that has stopped for good. One stops if
 *     its own thread runs out of memory, even in the course of a call.
 *   - KVSAFE_E_SHUTTING_DOWN: the node or the endpoint was released while the call waited for its
 *     turn.
 *
 * And these hold throughout:
 *
 * - **A call that failed** has changed nothing and will post no event, unless it says otherwise.
 * - **Handles** hold a checked id, and zero is no handle. Release each one once, in any order.
 * - **Structs** start with `struct_size`, those that a call fills too. Zero the struct, set
 *   `struct_size` to its `sizeof`, then set the fields you need: zero means the default. An array
 *   of structs comes with its stride in bytes; in an output array, the library writes the whole
 *   stride, and sets each `struct_size`. In a struct that the library lends, as to a runner, read
 *   a later release's field only if `struct_size` covers it.
 * - **Strings** are UTF-8 and end with a NUL, unless a size comes with them.
 * - **Output arrays** come with a capacity. The full count is always stored; if it exceeds the
 *   capacity, the call writes no element. So NULL and a capacity of 0 ask for the count.
 * - **Counts of tokens**, in a prompt, a context or a window, are at most 2^24.
 * - **Durations** are in milliseconds, unless their name says otherwise. Give none of 2^32 or more.
 * - **Operations** that finish later take a queue and a `user_data` value. Each posts exactly one
 *   KVSAFE_EVENT_END, which is its last event.
 * - **Later releases** add codes, states, kinds of event and checks. Expect some that are not here.
 * - **fork().** The child inherits no handle, and releases nothing of its parent's. It may make
 *   handles of its own, but CUDA and RDMA are unusable there if the parent has used them, and a
 *   lock that OpenSSL held during the fork stays held. Until it calls exec() or exits, it keeps
 *   copies of the library's descriptors.
 * - **dlclose()**, with no call in progress, releases the handles that are left, and leaves no
 *   thread running. At exit() the library touches nothing, unless its first pool or node was made
 *   by a shared library's initialiser before main(). Then exit() acts as dlclose() does.
 */

#ifndef KVSAFE_H
#define KVSAFE_H

#include <stddef.h>
#include <stdint.h>

/**
 * @def KVSAFE_API
 * Marks the functions that the library exports.
 */
#if defined(__GNUC__)
#define KVSAFE_API __attribute__((visibility("default")))
#else
#define KVSAFE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup version Version
 * Which release this is.
 * @{
 */

#define KVSAFE_VERSION_MAJOR 1 /**< Always 1: the ABI only grows. */
#define KVSAFE_VERSION_MINOR 0 /**< Rises when the ABI grows. */
#define KVSAFE_VERSION_PATCH 0 /**< Rises when it does not. */

/** This header's version as one number: 1.2.3 is 1002003. */
#define KVSAFE_VERSION_NUMBER \
  (KVSAFE_VERSION_MAJOR * 1000000 + KVSAFE_VERSION_MINOR * 1000 + KVSAFE_VERSION_PATCH)

/**
 * The version of the library that is loaded, such as "1.2.3".
 *
 * - Ownership: the string is static.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    none.
 */
KVSAFE_API const char* kvsafe_version(void);

/**
 * The version of the library that is loaded, in the form of KVSAFE_VERSION_NUMBER.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    none.
 */
KVSAFE_API uint32_t kvsafe_version_number(void);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup errors Codes and errors
 * Why a call failed, or an operation ended.
 * @{
 */

/** The result of a call, or the reason why an operation ended. Later releases may add codes. */
typedef int32_t kvsafe_code;

/** The values of kvsafe_code. */
enum {
  KVSAFE_OK = 0,     /**< Success. */
  KVSAFE_STOP = 1,   /**< A request finished on a stop token or a stop string. */
  KVSAFE_LENGTH = 2, /**< A request finished at `max_tokens`, or with its context full. */

  KVSAFE_E_INVALID_ARGUMENT = 10, /**< An argument or a field is missing, or out of range. */
  KVSAFE_E_INVALID_HANDLE = 11,   /**< A handle is zero, released or foreign. */
  KVSAFE_E_INVALID_STATE = 12,    /**< The call is valid, but not now. */
  KVSAFE_E_BUFFER_TOO_SMALL = 13, /**< An output array is too short; its count was stored. */
  KVSAFE_E_UNSUPPORTED = 14,      /**< This release, build or machine cannot do it. */
  KVSAFE_E_OUT_OF_MEMORY = 15,    /**< The host's memory or a device's has run out. */
  KVSAFE_E_IO = 16,               /**< The system refused: a missing file, a port in use. */
  KVSAFE_E_CHECKPOINT = 17,       /**< A checkpoint's file is damaged or inconsistent. */
  KVSAFE_E_INTERNAL = 18,         /**< A bug, or a node or endpoint that has stopped for good. */

  KVSAFE_E_INVALID_PROMPT = 30,   /**< Empty, not UTF-8, or a token id out of range. */
  KVSAFE_E_CONTEXT_EXCEEDED = 31, /**< The prompt is longer than a node's context. */
  KVSAFE_E_POOL_TOO_SMALL = 32,   /**< The pool could not hold it, even when empty. */
  KVSAFE_E_POOL_FULL = 33,        /**< The pool cannot hold it now. */
  KVSAFE_E_OVERLOADED = 34,       /**< A queue is at its limit. */
  KVSAFE_E_SHUTTING_DOWN = 35,    /**< The node or endpoint is draining, or was released. */
  KVSAFE_E_QUOTA_EXCEEDED = 36,   /**< The prompt is longer than its tenant may hold. */

  KVSAFE_E_CANCELLED = 50, /**< A host cancelled or released it, on either side. */
  KVSAFE_E_DEADLINE = 51,  /**< It ran out of time. */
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

/** The sizes of fixed arrays. */
enum {
  KVSAFE_MESSAGE_SIZE = 512,    /**< Bytes in a message, with its NUL. Longer ones are cut. */
  KVSAFE_ADDRESS_SIZE = 64,     /**< Bytes that hold any numeric HOST:PORT, with its NUL. */
  KVSAFE_TEXT_SIZE = 128,       /**< Bytes of text in one event, with its NUL. */
  KVSAFE_TICKET_SIZE = 64,      /**< Bytes that hold any ticket. */
  KVSAFE_NAME_SIZE = 32,        /**< Bytes in a check's or a transport's name, with its NUL. */
  KVSAFE_TRACE_ID_SIZE = 16,    /**< Bytes in a trace id, as in W3C Trace Context. */
  KVSAFE_MAX_TOP_LOGPROBS = 20, /**< The most top log-probabilities in one event. */
  KVSAFE_MAX_PHASES = 12        /**< Room for the KVSAFE_PHASE_* values, later releases' too. */
};

/** Why a call failed. The caller sets `struct_size`. A call that succeeds leaves it alone. */
typedef struct kvsafe_error {
  size_t struct_size;                /**< Its `sizeof`. */
  kvsafe_code code;                  /**< The one that the call returned. */
  uint32_t retryable;                /**< Follows from `code`: 1 if starting afresh may succeed. */
  char message[KVSAFE_MESSAGE_SIZE]; /**< What is wrong, with the numbers and the way out. */
} kvsafe_error;

/**
 * A code's name in lower case, such as "context_exceeded", or "unknown".
 *
 * - Ownership: the string is static.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    none.
 */
KVSAFE_API const char* kvsafe_code_name(kvsafe_code code);

/**
 * Gives KVSAFE_OK if an optional part is present: "cuda", "nccl" or "verbs". That is, its module is
 * installed and loads, with the system's libraries behind it; there may still be no device.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it loads the module, which then stays loaded.
 * - Errors:    KVSAFE_E_UNSUPPORTED, which says what is missing.
 */
KVSAFE_API kvsafe_code kvsafe_feature_check(const char* name, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup handles Handles
 * Names for what the library keeps. Copy them freely, and pass them by value.
 * @{
 */

/* clang-format off */
/** Where events arrive. */
typedef struct kvsafe_queue { uint64_t id; /**< Opaque. */ } kvsafe_queue;
/** Who may share KV. */
typedef struct kvsafe_scope { uint64_t id; /**< Opaque. */ } kvsafe_scope;
/** Text to tokens and back. */
typedef struct kvsafe_tokenizer { uint64_t id; /**< Opaque. */ } kvsafe_tokenizer;
/** Prefills, or decodes. */
typedef struct kvsafe_node { uint64_t id; /**< Opaque. */ } kvsafe_node;
/** Changes to logits. */
typedef struct kvsafe_bias { uint64_t id; /**< Opaque. */ } kvsafe_bias;
/** What ends a reply. */
typedef struct kvsafe_stops { uint64_t id; /**< Opaque. */ } kvsafe_stops;
/** A prompt and its reply. */
typedef struct kvsafe_request { uint64_t id; /**< Opaque. */ } kvsafe_request;
/** A check of a deployment. */
typedef struct kvsafe_preflight { uint64_t id; /**< Opaque. */ } kvsafe_preflight;
/** A step not yet complete. */
typedef struct kvsafe_step_id { uint64_t id; /**< Opaque. */ } kvsafe_step_id;
/** Pages and their tags. */
typedef struct kvsafe_pool { uint64_t id; /**< Opaque. */ } kvsafe_pool;
/** One request's pages. */
typedef struct kvsafe_lease { uint64_t id; /**< Opaque. */ } kvsafe_lease;
/** Keeps pages from reuse. */
typedef struct kvsafe_pin { uint64_t id; /**< Opaque. */ } kvsafe_pin;
/** Checksummed slots. */
typedef struct kvsafe_seal { uint64_t id; /**< Opaque. */ } kvsafe_seal;
/** Tag checks on a GPU. */
typedef struct kvsafe_batch { uint64_t id; /**< Opaque. */ } kvsafe_batch;
/** A pool on the network. */
typedef struct kvsafe_endpoint { uint64_t id; /**< Opaque. */ } kvsafe_endpoint;
/** An offer, or a pull. */
typedef struct kvsafe_transfer { uint64_t id; /**< Opaque. */ } kvsafe_transfer;
/* clang-format on */

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup events States, events and queues
 * How operations report to the host.
 *
 * From generate.c:
 *
 * @snippet generate.c poll
 * @{
 */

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
  KVSAFE_STATE_PENDING = 1,  /**< Submitted, and not yet admitted by both nodes. */
  KVSAFE_STATE_ACCEPTED = 2, /**< Admitted: waiting for pages, or running. */
  KVSAFE_STATE_REJECTED = 3, /**< An end: it was not admitted. */
  KVSAFE_STATE_FINISHED = 4, /**< An end, and the only one that is a success. */
  KVSAFE_STATE_FAILED = 5,   /**< An end: it was admitted, and could not finish. */
  KVSAFE_STATE_CANCELLED = 6 /**< An end: a host gave it up. */
};

/**
 * A state's name in lower case, such as "rejected", or "unknown".
 *
 * - Ownership: the string is static.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    none.
 */
KVSAFE_API const char* kvsafe_state_name(uint32_t state);

/**
 * The kinds of event. Skip kinds that you do not know. The last three here are a node's own: they
 * go to its `event_queue`, and their `state` is zero.
 */
enum {
  KVSAFE_EVENT_ACCEPTED = 1, /**< Both nodes have admitted the request. */
  KVSAFE_EVENT_PROGRESS = 2, /**< `progress` of `progress_total` is ready. */
  KVSAFE_EVENT_TOKEN = 3,    /**< `token`, `logprob`, `text` and the `top_` fields. */
  KVSAFE_EVENT_TEXT = 4,     /**< More `text` of a token, queued at once and just after it. */
  KVSAFE_EVENT_END = 5,      /**< The end `state`, with `reason`, `message` and the totals. */

  KVSAFE_EVENT_PAGE_STORED = 6,  /**< The cache now has `page_hash`, in one tier or the other. */
  KVSAFE_EVENT_PAGE_REMOVED = 7, /**< It has it in neither. */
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
  KVSAFE_PHASE_DECODE = 5,    /**< It is generating tokens. */
  KVSAFE_PHASE_PREEMPTED = 6, /**< It has started, and waits for pages again. */
  KVSAFE_PHASE_MASK = 7       /**< Its logits wait for the host's token mask. */
};

/**
 * A phase's name in lower case, such as "queue", or "unknown".
 *
 * - Ownership: the string is static.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    none.
 */
KVSAFE_API const char* kvsafe_phase_name(uint32_t phase);

/** Something that happened to an operation. Fields that its kind does not use are zero. */
typedef struct kvsafe_event {
  size_t struct_size; /**< Set by the library. */
  uint64_t user_data; /**< The value that the operation was started with. */
  uint32_t kind;      /**< KVSAFE_EVENT_*. */
  uint32_t state;     /**< KVSAFE_STATE_*, after this event. */

  /* A token, or more of its text. */
  uint32_t token;   /**< The generated token's id. */
  float logprob;    /**< The token's natural log-probability, which no sampling option changes. */
  size_t text_size; /**< Bytes in `text` before its final NUL; it may hold others. */
  char text[KVSAFE_TEXT_SIZE]; /**< Whole UTF-8 characters, to append to the reply. */
  /** The request's `top_logprobs`, or fewer if the model allows fewer tokens. */
  uint32_t top_count;
  /** Likeliest first; among equals, lowest id first. */
  uint32_t top_tokens[KVSAFE_MAX_TOP_LOGPROBS];
  float top_logprobs[KVSAFE_MAX_TOP_LOGPROBS]; /**< Theirs, in the sense of `logprob`. */

  /* An end. */
  kvsafe_code reason;   /**< Why it ended. If FINISHED: KVSAFE_STOP, KVSAFE_LENGTH or KVSAFE_OK. */
  uint32_t retryable;   /**< 1 if submitting the same again may succeed. */
  uint32_t stop_string; /**< The stop string that finished the request, counting from 1. */
  char message[KVSAFE_MESSAGE_SIZE]; /**< The reason in words, for people. */
  uint64_t cached_tokens;            /**< Prompt tokens that neither node had to compute. */
  uint64_t kv_bytes_verified;        /**< KV bytes that arrived and matched their checksums. */
  /** What carried them: "cuda-ipc", "shm", "nccl", "verbs", "tcp-plain", "tcp" or a later name. */
  char transport[KVSAFE_NAME_SIZE];
  uint64_t request_id; /**< The node's number for the request, as in its log and audit records. */
  uint8_t trace_id[KVSAFE_TRACE_ID_SIZE]; /**< As in kvsafe_request_options. */
  uint64_t phase_ns[KVSAFE_MAX_PHASES];   /**< By KVSAFE_PHASE_*. They add up to its whole time. */
  uint32_t preemption_count;              /**< How often it gave up its pages to another request. */
  uint32_t retry_count; /**< How often it lost its prefill node, and asked another. */

  /* Progress. */
  uint64_t progress;       /**< Bytes for loading and transfers; otherwise prompt tokens. */
  uint64_t progress_total; /**< In the same unit. */

  /* A node's own event. */
  uint64_t sequence;    /**< Counts a node's own events from 1. A gap means that some were lost. */
  uint64_t page_hash;   /**< As from kvsafe_scope_hash_pages(). */
  uint64_t parent_hash; /**< That of the page before it, or 0 for a prompt's first. */
} kvsafe_event;

/**
 * Makes a queue. Any number of nodes, pools and threads may use it.
 *
 * It serves at most 65,536 operations whose end has not been polled; starting one more gives
 * KVSAFE_E_OVERLOADED. While 1,048,576 events wait in it, a request that makes a token fails.
 *
 * - Ownership: the caller releases `queue`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_IO if the process can open no more descriptors.
 */
KVSAFE_API kvsafe_code kvsafe_queue_create(kvsafe_queue* queue, kvsafe_error* error);

/**
 * Moves up to `capacity` events into `events`, oldest first, and stores how many in `count`. The
 * capacity is at least 1. A timeout is not an error: `count` is 0.
 *
 * - Ownership: unchanged.
 * - Threads:   any. Of several that poll one queue, one gets each event.
 * - Blocks:    until there is an event, or for `timeout_ms` (negative: without limit).
 * - Errors:    KVSAFE_E_INVALID_HANDLE if the queue is released meanwhile.
 */
KVSAFE_API kvsafe_code kvsafe_queue_poll(kvsafe_queue queue, kvsafe_event* events, size_t capacity,
                                         size_t stride, size_t* count, int32_t timeout_ms,
                                         kvsafe_error* error);

/**
 * Stores a descriptor that is readable while events wait, for poll(2) or epoll.
 *
 * - Ownership: the queue's. Do not read or close it, and stop watching it before you release the
 *              queue.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_queue_get_fd(kvsafe_queue queue, int* fd, kvsafe_error* error);

/**
 * Releases a queue, and discards its present and future events.
 *
 * - Ownership: it takes `queue`. Operations that use it go on.
 * - Threads:   any. It wakes those that poll the queue.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_queue_release(kvsafe_queue queue, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup shared What both layers share
 * Scopes, keys, logs, the network, layouts and statistics.
 * @{
 */

/**
 * Makes a scope, which is bound into every lease and checksum made with it. Each field is any
 * bytes, at most 1,024, and may be empty. The pool adds its model. Where a scope is asked for, a
 * zero handle means that all three are empty.
 *
 * Requests share cached KV only if all three fields are the same. One with no tenant shares with
 * nobody.
 *
 * - Ownership: the caller releases `scope`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_scope_create(const char* tenant, size_t tenant_size,
                                           const char* adapter, size_t adapter_size,
                                           const char* salt, size_t salt_size, kvsafe_scope* scope,
                                           kvsafe_error* error);

/**
 * Makes a copy of `base`, which has a tenant, that shares cached KV with every tenant in `group` (1
 * to 1,024 bytes) that has the same adapter and salt. Each of them can then tell which prompts the
 * others have sent. Quotas and purges still go by tenant.
 *
 * - Ownership: the caller releases `scope`, and still has `base`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_scope_create_shared(kvsafe_scope base, const char* group,
                                                  size_t group_size, kvsafe_scope* scope,
                                                  kvsafe_error* error);

/**
 * For a router: the `page_hash` of each full page of a prompt, on nodes with these `page_tokens`.
 * There are none for a scope without a tenant. They are hints only: a cache hit compares tokens.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_scope_hash_pages(kvsafe_scope scope, const uint32_t* tokens,
                                               size_t token_count, uint32_t page_tokens,
                                               uint64_t* hashes, size_t capacity, size_t* count,
                                               kvsafe_error* error);

/**
 * Releases a scope.
 *
 * - Ownership: it takes `scope`. Requests and leases made with it keep their copy.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_scope_release(kvsafe_scope scope, kvsafe_error* error);

/**
 * Writes a new random cluster key to `path`, readable by its owner alone. Never overwrites.
 *
 * - Ownership: the file is the caller's.
 * - Threads:   any.
 * - Blocks:    until the file is on disk.
 * - Errors:    KVSAFE_E_IO if it exists, or cannot be written.
 */
KVSAFE_API kvsafe_code kvsafe_key_generate(const char* path, kvsafe_error* error);

/** The levels of the log. */
enum {
  KVSAFE_LOG_ERROR = 1, /**< Something is broken: KV failed a check, say, or a node has stopped. */
  KVSAFE_LOG_WARNING = 2, /**< Something has gone wrong, such as a peer, and work goes on. */
  KVSAFE_LOG_INFO = 3     /**< Connections, choices of transport, and requests' ends. */
};

/**
 * Receives a line of the log, which never holds prompt text, tokens or keys. `level` is a
 * KVSAFE_LOG_* value, and `message` is valid until it returns.
 *
 * It may be called on any thread, and on several at once, from the start of the call that makes its
 * node or endpoint until that has been released. It must return quickly, and must not call this
 * library.
 */
typedef void (*kvsafe_log_sink)(void* context, uint32_t level, const char* message);

/** How a node or an endpoint reaches its peers. */
typedef struct kvsafe_network_config {
  size_t struct_size; /**< Its `sizeof`. */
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
  uint64_t peer_timeout_ms;
  /** A transfer that could move, and does not for this long, fails. Default 30,000. */
  uint64_t transfer_timeout_ms;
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
   * "mlx5_0,mlx5_1:1:3"; at most 16. Default: every active port. Only "verbs" and "auto" read it.
   */
  const char* rdma_devices;
  /** For RoCE, the IP header's DSCP and ECN byte, which selects a lossless class; up to 255. */
  uint32_t rdma_traffic_class;
  uint32_t rdma_service_level; /**< For InfiniBand, or a VLAN's priority; up to 15. */
} kvsafe_network_config;

/** Element types. The KV layer only needs their sizes, and that both peers name the same one. */
enum {
  KVSAFE_DTYPE_F32 = 1,     /**< IEEE 754 single precision. */
  KVSAFE_DTYPE_F16 = 2,     /**< IEEE 754 half precision. */
  KVSAFE_DTYPE_BF16 = 3,    /**< The upper half of an F32. */
  KVSAFE_DTYPE_U8 = 4,      /**< Also for any packed format, such as FP8 with its scales inline. */
  KVSAFE_DTYPE_F8_E4M3 = 5, /**< A byte, with 4 bits of exponent and 3 of mantissa. */
  KVSAFE_DTYPE_F8_E5M2 = 6  /**< A byte, with 5 bits of exponent and 2 of mantissa. */
};

/** A plane's `flags`. */
enum {
  /**
   * A page's bytes are contiguous, head after head, and within a head in an order that only the
   * kernels know. A partly written page is zeroed first, and moves whole. Token and head strides
   * are ignored.
   */
  KVSAFE_PLANE_OPAQUE = 1,
  /**
   * Another pipeline stage holds it, so it has no base, and its strides and size are ignored. Every
   * stage lists all of the model's planes, and holds one run of each group's, or none.
   */
  KVSAFE_PLANE_ELSEWHERE = 2
};

/**
 * One tensor of the KV cache, such as a layer's keys. The `head_size` elements of one head of one
 * slot are contiguous, at `base + page * page_stride + slot * token_stride + head * head_stride`.
 */
typedef struct kvsafe_plane {
  size_t struct_size;    /**< Its `sizeof`. */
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

/** A group's `flags`. */
enum {
  /**
   * A request has one page, with one slot, which every step rewrites: a recurrent layer's state.
   * Positions `[0, n)` of it are the state after `n` tokens. It is never shared or truncated.
   */
  KVSAFE_GROUP_STATE = 1
};

/** The planes that share a page table. */
typedef struct kvsafe_group {
  size_t struct_size;  /**< Its `sizeof`. */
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

/** A layout's `flags`. */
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
  size_t struct_size;         /**< Its `sizeof`. */
  const kvsafe_plane* planes; /**< Required: every plane of the model, in order. */
  size_t plane_count;         /**< 1 to 4,096. */
  size_t plane_stride;        /**< `sizeof(kvsafe_plane)`. */
  uint64_t page_count;        /**< Pages in each group; less than 2^31. */
  uint32_t page_tokens;       /**< Slots in a page. Default 16; at most 65,536. */
  /**
   * Positions under one checksum: a divisor of `page_tokens`, and by default equal to it. A block
   * of one shard of one plane holds at most 8 MiB.
   */
  uint32_t block_tokens;

  const kvsafe_group* groups; /**< Optional. One for each group that the planes name. */
  size_t group_count;         /**< Elements in `groups`. */
  size_t group_stride;        /**< `sizeof(kvsafe_group)`. */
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
  size_t struct_size;             /**< Its `sizeof`. */
  uint64_t pages_total;           /**< The pool's, over all groups. */
  uint64_t pages_in_use;          /**< Neither free nor merely cached; the quarantined ones too. */
  uint64_t pages_quarantined;     /**< Their request has ended, but a pin still holds them. */
  uint64_t pages_allocated_total; /**< Pages ever given to a lease. */
  uint64_t kv_bytes_sent_total;   /**< KV that peers have read from here. */
  uint64_t kv_bytes_verified_total;  /**< KV that was pulled, and matched its checksums. */
  uint64_t requests_active;          /**< Those that have not ended. */
  uint64_t requests_finished_total;  /**< Ended as FINISHED. */
  uint64_t requests_rejected_total;  /**< Ended as REJECTED. */
  uint64_t requests_failed_total;    /**< Ended as FAILED. */
  uint64_t requests_cancelled_total; /**< Ended as CANCELLED. */
  uint64_t peers_connected;          /**< Those that have passed the handshake. */
  /** Connected peers whose arithmetic differs, so that output can differ from a local run's. */
  uint64_t peers_unlike;
  uint64_t pages_cached;        /**< Only the prefix cache holds them, and they go when needed. */
  uint64_t pages_offloaded;     /**< In the offload tier. */
  uint64_t cached_tokens_total; /**< The sum of the ended requests' `cached_tokens`. */
  uint64_t preemptions_total;   /**< Times that a request gave up its pages to another. */
} kvsafe_stats;

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup tokenizer Serving layer: tokenizer
 * Text to tokens, and back.
 * @{
 */

/**
 * Loads `tokenizer.json` from a Hugging Face checkpoint folder.
 *
 * - Ownership: the caller releases `tokenizer`.
 * - Threads:   any.
 * - Blocks:    while it reads.
 * - Errors:    KVSAFE_E_IO if there is no such file. KVSAFE_E_CHECKPOINT if it is damaged.
 *              KVSAFE_E_UNSUPPORTED for a kind of tokenizer that this release lacks.
 */
KVSAFE_API kvsafe_code kvsafe_tokenizer_create(const char* model_path, kvsafe_tokenizer* tokenizer,
                                               kvsafe_error* error);

/** The `flags` of kvsafe_tokenizer_encode(). */
enum {
  /** Leave out the tokens, such as a beginning-of-sequence token, that the tokenizer adds. */
  KVSAFE_ENCODE_BARE = 1,
  /** Treat a special token's spelling as ordinary text. Use this for text from end users. */
  KVSAFE_ENCODE_LITERAL = 2
};

/**
 * Turns at most 64 MiB of text into tokens. `flags` are KVSAFE_ENCODE_*. As in the model's
 * training, a byte that its vocabulary lacks gives no token.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it encodes, on this thread.
 * - Errors:    KVSAFE_E_INVALID_PROMPT if the text is too long, or not UTF-8.
 */
KVSAFE_API kvsafe_code kvsafe_tokenizer_encode(kvsafe_tokenizer tokenizer, const char* text,
                                               size_t text_size, uint32_t flags, uint32_t* tokens,
                                               size_t capacity, size_t* count, kvsafe_error* error);

/**
 * Turns tokens into valid UTF-8, with no NUL after it, exactly as a request's events would. Special
 * tokens and unknown ids give no text, and bytes that form no character give U+FFFD. The tokens are
 * taken to continue a text, so the first keeps its leading space.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it decodes, on this thread.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_tokenizer_decode(kvsafe_tokenizer tokenizer, const uint32_t* tokens,
                                               size_t token_count, char* text, size_t capacity,
                                               size_t* size, kvsafe_error* error);

/**
 * Releases a tokenizer.
 *
 * - Ownership: it takes `tokenizer`. A node that was given it keeps it.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_tokenizer_release(kvsafe_tokenizer tokenizer, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup runners Serving layer: runners
 * Serving with the host's own kernels.
 * @{
 */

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
  size_t struct_size;                 /**< Set by the library. */
  const uint32_t* tokens;             /**< Those to run in this step. */
  uint64_t token_count;               /**< At least 1. */
  uint64_t first_position;            /**< That of `tokens[0]`. */
  const uint32_t* const* page_tables; /**< One table for each group. */
  uint64_t page_count;                /**< Entries in each table. */
  float* logits; /**< Receives the last token's `vocab_size` logits. NULL: not wanted. */
} kvsafe_sequence;

/** A batch to run. All that it points to stays valid until kvsafe_step_complete(). */
typedef struct kvsafe_step {
  size_t struct_size;               /**< Set by the library. */
  kvsafe_step_id id;                /**< For kvsafe_step_complete(). */
  const kvsafe_sequence* sequences; /**< One for each request in the step. */
  size_t sequence_count;            /**< At least 1. */
  size_t sequence_stride;           /**< Bytes between sequences. It may exceed their `sizeof`. */
  kvsafe_code* verdicts; /**< One for each sequence, all KVSAFE_OK. Set one to fail it alone. */
} kvsafe_step;

/** What a node tells its runner before the first step. Valid until the runner is released. */
typedef struct kvsafe_runner_setup {
  size_t struct_size;          /**< Set by the library. */
  const kvsafe_layout* layout; /**< The runner's layout, with every default and base filled in. */
  uint64_t context_tokens;     /**< No position reaches this. */
  uint64_t max_step_tokens;    /**< The most tokens in one step, over all its sequences. */
  uint64_t max_step_sequences; /**< The most sequences in one step. */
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
  size_t struct_size; /**< Its `sizeof`. */
  void* context;      /**< Passed to each function. */
  /** Required: names the model and its weights, in at most 1,024 bytes. Peers must match. */
  const char* model_id;
  /** Names the kernels and the processor. Peers that differ work together, and report it. */
  const char* arithmetic;
  /** Required. With adopted memory set `page_count`; otherwise the node derives it. */
  const kvsafe_layout* layout;
  uint64_t vocab_size;     /**< Required; at most 2^24. */
  uint64_t context_tokens; /**< Required: the longest context that the model supports. */
  /** Optional. Those that finish a reply, unless it sets `ignore_eos`. */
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
 * Reports that nothing of a step will touch its pages or buffers again. A `failure` other than NULL
 * is a message, and fails every request in the step with KVSAFE_E_RUNNER.
 *
 * - Ownership: it takes `step`, and all that the step points to.
 * - Threads:   any, inside `submit` or later.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_HANDLE if the step is already complete, or its runner has been
 *              released.
 */
KVSAFE_API kvsafe_code kvsafe_step_complete(kvsafe_step_id step, const char* failure,
                                            kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup nodes Serving layer: nodes
 * Starting, watching and stopping a prefill or a decode node.
 *
 * From generate.c:
 *
 * @snippet generate.c node
 * @{
 */

/** What a node does. */
enum {
  KVSAFE_ROLE_DECODE = 0, /**< Takes requests. Prefills them itself, or asks a prefill node. */
  KVSAFE_ROLE_PREFILL = 1 /**< Computes prompts for decode nodes. */
};

/**
 * How to make a node. Set exactly one of `model_path` and `runner`. The fields from `threads` to
 * `progress_queue` are for the built-in runner only.
 */
typedef struct kvsafe_node_config {
  size_t struct_size; /**< Its `sizeof`. */
  uint32_t role;      /**< KVSAFE_ROLE_*. */
  /** 1: start even if the pool is smaller than the context, and enforce the smaller limit. */
  uint32_t allow_short_pool;

  const char* model_path;      /**< A Hugging Face checkpoint folder, for the built-in runner. */
  const kvsafe_runner* runner; /**< The host's own kernels. */
  kvsafe_tokenizer tokenizer;  /**< Optional. Reads prompts of text, and gives events theirs. */
  /** A prefill node needs this, with a `listen_address`; a decode node, to use prefill nodes. */
  const kvsafe_network_config* network;
  /** Where the pool is, and the built-in runner runs: "cpu", the default, or "cuda:N". */
  const char* device;

  uint64_t context_tokens; /**< The advertised context. Default: the model's. */
  /** Default: all of the adopted memory, or else the context but at least 16,384. */
  uint64_t pool_tokens;
  /** Host memory, in tokens, for the pages that are evicted or preempted. Default: none. */
  uint64_t offload_tokens;
  uint32_t no_prefix_cache;     /**< 1: no request reuses another's pages on this node. */
  uint32_t chunk_tokens;        /**< Prompt tokens in one step. Default 512; at most 65,536. */
  uint32_t max_running;         /**< Requests that hold pages. Default 256; at most 4,096. */
  uint32_t max_requests;        /**< Running and waiting together. Default 4,096; at most 65,536. */
  uint64_t tenant_pool_tokens;  /**< Each tenant's `pool_tokens` in kvsafe_quota. */
  uint64_t tenant_max_requests; /**< Each tenant's `max_requests` there. */
  /**
   * While a step has run for longer than this, the node fails its requests and rejects new ones.
   * The step's pages stay quarantined. Default 600,000.
   */
  uint64_t step_timeout_ms;

  uint32_t threads;     /**< Default: the processors that this process may use; at most 1,024. */
  uint32_t kv_dtype;    /**< KVSAFE_DTYPE_F16 (the default) or _BF16; on the CPU, _F32 too. */
  uint32_t page_tokens; /**< Default 16. */
  /**
   * What linear layers round their inputs to: KVSAFE_DTYPE_F32, the default, or _BF16. That is
   * faster and less precise, and needs BF16 weights, and a GPU or AVX512-BF16.
   */
  uint32_t activation_dtype;
  /** Optional. Gets KVSAFE_EVENT_PROGRESS, with `event_user_data`, while the weights load. */
  kvsafe_queue progress_queue;

  /** Optional. Gets the node's own events. While it is full they are lost. */
  kvsafe_queue event_queue;
  uint64_t event_user_data; /**< The `user_data` of events on both queues. */
  kvsafe_log_sink log;      /**< Optional. Without it, nothing is logged. */
  void* log_context;        /**< Passed to `log`. */
} kvsafe_node_config;

/** What one tenant may take of a node. Requests without a tenant count as one tenant's. */
typedef struct kvsafe_quota {
  size_t struct_size; /**< Its `sizeof`. */
  /**
   * The pages that its requests hold at once, in tokens. A longer prompt is REJECTED, and a reply
   * ends there as it would at the context's end. Default: the whole pool.
   */
  uint64_t pool_tokens;
  /**
   * Running and waiting together. Default: the node's. The node's last eighth is always kept for
   * tenants that have fewer than that.
   */
  uint64_t max_requests;
} kvsafe_quota;

/** How busy a node is, for a router. */
typedef struct kvsafe_load {
  size_t struct_size;        /**< Its `sizeof`. */
  uint32_t connected;        /**< If 0, so is all the rest. */
  uint32_t ready;            /**< 1 if it takes requests. */
  uint64_t context_tokens;   /**< The true limit on a prompt. */
  uint64_t page_tokens;      /**< Slots in a page. */
  uint64_t pages_free;       /**< In each group, counting those that are merely cached. */
  uint64_t requests_waiting; /**< Admitted, and holding no pages. */
  uint64_t requests_running; /**< Those that hold pages. */
  uint64_t prompt_tokens;    /**< On a prefill node, of all those requests. */
  uint64_t age_ms;           /**< How long ago the node said so. */
} kvsafe_load;

/** Whether to restart a node, and whether to send it requests. */
typedef struct kvsafe_health {
  size_t struct_size;                /**< Its `sizeof`. */
  uint32_t live;                     /**< If 0, release it, and make another. */
  uint32_t ready;                    /**< 1 if it can serve a request now. */
  char message[KVSAFE_MESSAGE_SIZE]; /**< Why it is not ready. */
} kvsafe_health;

/** What a node enforces. */
typedef struct kvsafe_node_info {
  size_t struct_size; /**< Its `sizeof`. */
  /** The true limit on a prompt: lower than asked if the pool is short. */
  uint64_t context_tokens;
  uint64_t pool_tokens;              /**< The positions that its pool holds. */
  uint64_t page_tokens;              /**< Slots in a page. */
  uint64_t vocab_size;               /**< Every token id is less than this. */
  char address[KVSAFE_ADDRESS_SIZE]; /**< Where it listens, or empty. */
} kvsafe_node_info;

/** The memory that a node with the built-in runner needs. */
typedef struct kvsafe_plan {
  size_t struct_size;            /**< Its `sizeof`. */
  uint64_t context_tokens;       /**< The context that it is for. */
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
 * Sizes a node from config.json alone; `config->model_path` names that file, or its folder. Fields
 * of `config` that do not bear on memory are ignored, as is `pool_tokens`. Each request takes whole
 * pages, and there are never more than `max_running` or `max_requests`. The total leaves out the
 * program, the tokenizer, prompts, network buffers and the offload tier. For a GPU it is of the
 * GPU's memory alone, and leaves out the driver's.
 *
 * With `memory_bytes` 0, it gives the memory for `concurrency` (0: one) requests of the context.
 * Otherwise it gives what fits in that memory: with `concurrency` 0, the most requests of the
 * context; or else the longest context, up to the configured one, for that many requests.
 *
 * For GLM-5, which no built-in runner computes, it sizes one rank's pool alone, and `weight_bytes`
 * is 0. Then `kv_dtype` may also be KVSAFE_DTYPE_F8_E4M3, with its scales.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it reads.
 * - Errors:    KVSAFE_E_POOL_TOO_SMALL if nothing fits. KVSAFE_E_IO, KVSAFE_E_CHECKPOINT or
 *              KVSAFE_E_UNSUPPORTED for a file that is missing, damaged or of an unknown model.
 */
KVSAFE_API kvsafe_code kvsafe_node_plan(const kvsafe_node_config* config, uint64_t concurrency,
                                        uint64_t memory_bytes, kvsafe_plan* plan,
                                        kvsafe_error* error);

/**
 * Starts a node. One that fails to load may have reported progress.
 *
 * - Ownership: the caller releases `node`. Until then the node uses `log_context`, and the runner's
 *              `context` and adopted memory. It keeps its own hold on the tokenizer and the queues.
 * - Threads:   any. The runner's `attach` is called on this one.
 * - Blocks:    while the model loads.
 * - Errors:    KVSAFE_E_POOL_TOO_SMALL if the pool cannot hold one request of the full context.
 *              KVSAFE_E_IO for a file or an address. KVSAFE_E_CHECKPOINT for a damaged model.
 *              KVSAFE_E_UNSUPPORTED for a model, device or transport that cannot be used here.
 *              KVSAFE_E_RUNNER if the GPU has failed. Whatever `attach` gives.
 */
KVSAFE_API kvsafe_code kvsafe_node_create(const kvsafe_node_config* config, kvsafe_node* node,
                                          kvsafe_error* error);

/**
 * Tells a decode node of a prefill node at HOST:PORT; at most 1,024. It connects in the background,
 * and after a loss, when a request next needs it. `prefill`, which may be NULL, receives the number
 * for kvsafe_request_options. An address keeps its number until it is removed, and no number is
 * used again.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    KVSAFE_E_INVALID_STATE if the node has no `network`.
 */
KVSAFE_API kvsafe_code kvsafe_node_add_prefill(kvsafe_node node, const char* address,
                                               uint32_t* prefill, kvsafe_error* error);

/**
 * Gives a prefill node no more requests. Its connection closes once those that it has are over.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_remove_prefill(kvsafe_node node, uint32_t prefill,
                                                  kvsafe_error* error);

/**
 * Reads the load of one of a decode node's prefill nodes, as of its last heartbeat; or, with
 * KVSAFE_PREFILL_LOCAL, the present load of any node itself. A prefill node that is not connected
 * is dialled again, in the background.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_load(kvsafe_node node, uint32_t prefill, kvsafe_load* load,
                                            kvsafe_error* error);

/**
 * Gives one tenant, which may be empty, a quota of its own; at most 65,536 have one. NULL takes it
 * away. Requests that were admitted under a larger quota still finish.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_set_quota(kvsafe_node node, const char* tenant,
                                             size_t tenant_size, const kvsafe_quota* quota,
                                             kvsafe_error* error);

/**
 * Takes a tenant's pages out of the prefix cache and the offload tier, and zeroes them; one that a
 * request still reads is zeroed when that ends. A decode node has its prefill nodes do the same. It
 * stores in `unreached`, which may be NULL, how many of them were not connected or did not confirm
 * it within 30 seconds.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    until the pages are zeroed, and the prefill nodes have confirmed it.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_purge(kvsafe_node node, const char* tenant, size_t tenant_size,
                                         uint32_t* unreached, kvsafe_error* error);

/**
 * Reads the key file again, for later connections. Those that exist go on.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it reads, and for a turn.
 * - Errors:    KVSAFE_E_IO if the file cannot be read. KVSAFE_E_UNSUPPORTED for a later release's
 *              key. KVSAFE_E_INVALID_STATE if the node has no `network`.
 */
KVSAFE_API kvsafe_code kvsafe_node_reload_keys(kvsafe_node node, kvsafe_error* error);

/**
 * Reads a node's health. It is not ready while it drains, while a step is overdue, or if it has
 * prefill nodes and none is connected. It is not live once it has stopped or its GPU has failed, or
 * once these calls have found over half of its pool in quarantine for `step_timeout_ms`.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones, but a node that has stopped still answers.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_health(kvsafe_node node, kvsafe_health* health,
                                              kvsafe_error* error);

/**
 * Copies a node's metrics, in Prometheus's text format 0.0.4, with no NUL after them.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_metrics(kvsafe_node node, char* text, size_t capacity,
                                               size_t* size, kvsafe_error* error);

/**
 * Reads a node's limits and address.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_info(kvsafe_node node, kvsafe_node_info* info,
                                            kvsafe_error* error);

/**
 * Reads a node's gauges and totals.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones, but a node that has stopped still answers.
 */
KVSAFE_API kvsafe_code kvsafe_node_get_stats(kvsafe_node node, kvsafe_stats* stats,
                                             kvsafe_error* error);

/**
 * Makes a node reject new requests, for good, and lets the others end.
 *
 * - Ownership: unchanged.
 * - Threads:   any but the runner's, whose step it would wait for.
 * - Blocks:    until the requests have ended and every page is back, or for `timeout_ms` (0: not at
 *              all).
 * - Errors:    KVSAFE_E_DEADLINE after that time. It has then failed the requests that were left,
 *              and the node still rejects new ones.
 */
KVSAFE_API kvsafe_code kvsafe_node_drain(kvsafe_node node, uint64_t timeout_ms,
                                         kvsafe_error* error);

/**
 * Stops a node, and ends its requests with KVSAFE_E_SHUTTING_DOWN.
 *
 * - Ownership: it takes `node`, and gives back all that the node was lent. Its requests and
 *              preflights are still the caller's to release.
 * - Threads:   any but the runner's. The runner's `release` is called on this one.
 * - Blocks:    until the runner is released, and the node's threads are gone.
 * - Errors:    KVSAFE_E_INVALID_STATE on the runner's thread.
 */
KVSAFE_API kvsafe_code kvsafe_node_release(kvsafe_node node, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup requests Serving layer: requests
 * Prompts, and how their replies are drawn.
 *
 * From generate.c:
 *
 * @snippet generate.c submit
 * @{
 */

/**
 * Makes a bias, which adds `values[i]` to the logit of `tokens[i]`, for at most 65,536 different
 * tokens. A value is from -100 to 100, or minus infinity, which bans its token. Any number of
 * requests, on any nodes, may use it.
 *
 * - Ownership: the caller releases `bias`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_bias_create(const uint32_t* tokens, const float* values, size_t count,
                                          kvsafe_bias* bias, kvsafe_error* error);

/**
 * Releases a bias.
 *
 * - Ownership: it takes `bias`. Requests made with it keep it.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_bias_release(kvsafe_bias bias, kvsafe_error* error);

/**
 * Makes a set of at most 256 stop tokens and 64 stop strings. The strings lie end to end in
 * `strings`, and each is 1 to 256 bytes of UTF-8. Any number of requests, on any nodes, may use it.
 *
 * A request finishes on the token that completes a stop string, and its text ends before that
 * string: the first to be complete, or the longest of those that end together. Text that could
 * begin one is held back until it cannot, or the request finishes. A request that fails or is
 * cancelled drops it, so that its text stays a prefix of the whole reply's.
 *
 * - Ownership: the caller releases `stops`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_stops_create(const uint32_t* tokens, size_t token_count,
                                           const char* strings, const size_t* string_sizes,
                                           size_t string_count, kvsafe_stops* stops,
                                           kvsafe_error* error);

/**
 * Releases a set of stops.
 *
 * - Ownership: it takes `stops`. Requests made with it keep it.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_stops_release(kvsafe_stops stops, kvsafe_error* error);

/** For `kvsafe_request_options.prefill`: compute the prompt on the decode node. */
#define KVSAFE_PREFILL_LOCAL UINT32_MAX

/**
 * How to generate. The logits meet a mask, `bias`, the three penalties, `temperature`, `top_k`,
 * `top_p` and `min_p`, in that order. Tokens of equal score are kept or dropped together.
 */
typedef struct kvsafe_request_options {
  size_t struct_size; /**< Its `sizeof`. */
  kvsafe_scope scope; /**< Whose request it is. Default: no tenant's, so it shares no KV. */
  /** Default, and at most: what the context and the tenant's quota have room for. */
  uint64_t max_tokens;
  uint64_t timeout_ms; /**< From submission to the end state. Default: none. */
  /**
   * A number from kvsafe_node_add_prefill(), or KVSAFE_PREFILL_LOCAL. Default: a prefill node,
   * chosen by its load and its cache, and another if that is lost; or this node, if none was added
   * or its own cache leaves little to compute. With a number that is not in use, it is REJECTED.
   */
  uint32_t prefill;
  /** From -100 to 100. A higher one gets pages first on both nodes, and may preempt a lower one. */
  int32_t priority;
  uint8_t trace_id[KVSAFE_TRACE_ID_SIZE]; /**< Unless all zero, it is in both nodes' records. */

  uint64_t seed;     /**< The same seed gives the same tokens, in any batch. */
  float temperature; /**< 0 is greedy: the highest score wins, and then the lowest id. */
  uint32_t top_k;    /**< Keep so many of the likeliest tokens. Default: all. */
  float top_p;       /**< Of those, keep the fewest that hold this share. At most 1, the default. */
  float min_p; /**< Drop tokens below this share of the likeliest one's probability; up to 1. */
  /**
   * Divides the positive score, or multiplies the negative one, of each token in the prompt or the
   * reply. From 0.01 to 100; default 1.
   */
  float repetition_penalty;
  float frequency_penalty; /**< Subtracted for each time that a token is in the reply; -2 to 2. */
  float presence_penalty;  /**< Subtracted once if a token is in the reply; -2 to 2. */
  uint32_t use_masks;      /**< 1: each token waits for kvsafe_request_set_mask(). */
  /** The request fails if its logits wait this long for a mask. Default 10,000. */
  uint64_t mask_timeout_ms;
  kvsafe_bias bias; /**< Optional. It must leave a token that is not banned. */

  kvsafe_stops stops;  /**< Optional, and not affected by `ignore_eos`. Strings need a tokenizer. */
  uint32_t ignore_eos; /**< 1: do not stop on the model's stop tokens. */
  /** Report so many of the likeliest tokens; up to KVSAFE_MAX_TOP_LOGPROBS. */
  uint32_t top_logprobs;
  /** Keep the logits of the first so many tokens for kvsafe_request_get_logits(); up to 1,024. */
  uint64_t keep_logits;
} kvsafe_request_options;

/**
 * Submits a prompt of at most 2^24 tokens to a decode node. `options` may be NULL. A prompt that
 * cannot be served is not an error here: its request ends as REJECTED. A stop token is reported
 * like any other, and is the last.
 *
 * - Ownership: the caller releases `request`, even once it has ended.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_OVERLOADED if the queue is at its limit. KVSAFE_E_INVALID_ARGUMENT also for
 *              an option that names a token outside the node's vocabulary.
 */
KVSAFE_API kvsafe_code kvsafe_request_submit(kvsafe_node node, const uint32_t* tokens,
                                             size_t token_count,
                                             const kvsafe_request_options* options,
                                             kvsafe_queue queue, uint64_t user_data,
                                             kvsafe_request* request, kvsafe_error* error);

/**
 * Encodes text with the node's `tokenizer` and KVSAFE_ENCODE_LITERAL, so that it may come from an
 * end user, and gives that to kvsafe_request_submit(). Encode a chat template's output yourself.
 *
 * - Ownership: the caller releases `request`, even once it has ended.
 * - Threads:   any.
 * - Blocks:    while it encodes, on this thread.
 * - Errors:    KVSAFE_E_INVALID_PROMPT if the text is over 64 MiB, or not UTF-8.
 *              KVSAFE_E_OVERLOADED if the queue is at its limit.
 */
KVSAFE_API kvsafe_code kvsafe_request_submit_text(kvsafe_node node, const char* text,
                                                  size_t text_size,
                                                  const kvsafe_request_options* options,
                                                  kvsafe_queue queue, uint64_t user_data,
                                                  kvsafe_request* request, kvsafe_error* error);

/**
 * Ends a request on both nodes. Does nothing if it has already ended.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no. Its end event says when it has ended, and how.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_request_cancel(kvsafe_request request, kvsafe_error* error);

/**
 * Says which tokens may come next, for a request with `use_masks`: token `t` may if bit `t % 32` of
 * word `t / 32` is set, as xgrammar and llguidance have it. Tokens beyond the mask may not, and
 * bits beyond the vocabulary are ignored; at most 2^19 words.
 *
 * A mask is due once after submitting, and once after each KVSAFE_EVENT_TOKEN. The model runs
 * meanwhile, and no other request waits. A mask that allows nothing fails the request with
 * KVSAFE_E_GRAMMAR.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if no mask is due, or the request has no `use_masks`.
 */
KVSAFE_API kvsafe_code kvsafe_request_set_mask(kvsafe_request request, const uint32_t* mask,
                                               size_t word_count, kvsafe_error* error);

/**
 * In place of a mask: fails the request with KVSAFE_E_GRAMMAR and `message`, which may be NULL.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if no mask is due, or the request has no `use_masks`.
 */
KVSAFE_API kvsafe_code kvsafe_request_fail_mask(kvsafe_request request, const char* message,
                                                kvsafe_error* error);

/**
 * Copies the model's own logits for generated token `index`, which is less than `keep_logits`.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if that token has not been made.
 */
KVSAFE_API kvsafe_code kvsafe_request_get_logits(kvsafe_request request, size_t index,
                                                 float* logits, size_t capacity, size_t* count,
                                                 kvsafe_error* error);

/**
 * Releases a request, and cancels it if it has not ended.
 *
 * - Ownership: it takes `request`. Its end event still arrives.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_request_release(kvsafe_request request, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup preflight Serving layer: preflight
 * Checking a deployment before it takes traffic.
 * @{
 */

/** A preflight's `flags`. */
enum {
  /** Run only "match" and "link": safe beside traffic, and with no KVSAFE_EVENT_PROGRESS. */
  KVSAFE_PREFLIGHT_LINK = 1
};

/** What to check. NULL gives the defaults. */
typedef struct kvsafe_preflight_options {
  size_t struct_size; /**< Its `sizeof`. */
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
  size_t struct_size;          /**< Set by the library. */
  kvsafe_code result;          /**< KVSAFE_OK if it passed. */
  uint32_t prefill;            /**< The prefill node that it is about, or KVSAFE_PREFILL_LOCAL. */
  uint64_t duration_ms;        /**< How long it took. */
  char name[KVSAFE_NAME_SIZE]; /**< Which check it is. */
  char message[KVSAFE_MESSAGE_SIZE]; /**< What was seen, with the numbers. */

  char transport[KVSAFE_NAME_SIZE]; /**< For "link": as in kvsafe_event. */
  uint64_t round_trip_ns;           /**< For "link": to pull one page, and verify it. */
  uint64_t bytes_per_second;        /**< For "link": of verified KV. */
} kvsafe_check;

/**
 * Checks a decode node and its prefill nodes, through the path that requests take. It occupies a
 * whole context on both, so run it before they take traffic. Its requests count in their totals.
 *
 * It reports KVSAFE_EVENT_PROGRESS. It ends as FINISHED if every check has passed, and otherwise as
 * FAILED, with the first failure's reason, or as CANCELLED.
 *
 * - Ownership: the caller releases `preflight`, even once it has ended.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    KVSAFE_E_OVERLOADED if the queue is at its limit.
 */
KVSAFE_API kvsafe_code kvsafe_preflight_start(kvsafe_node node,
                                              const kvsafe_preflight_options* options,
                                              kvsafe_queue queue, uint64_t user_data,
                                              kvsafe_preflight* preflight, kvsafe_error* error);

/**
 * Copies the checks that have ended so far.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_preflight_get_checks(kvsafe_preflight preflight, kvsafe_check* checks,
                                                   size_t capacity, size_t stride, size_t* count,
                                                   kvsafe_error* error);

/**
 * Releases a preflight, and cancels it if it has not ended.
 *
 * - Ownership: it takes `preflight`. Its end event still arrives.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_preflight_release(kvsafe_preflight preflight, kvsafe_error* error);

/**
 * Lists what this machine offers for moving KV under `config`, which may be NULL and needs no key.
 * The checks are "tcp", "shm" and "verbs" for the transports, "rdma_port" for each RDMA port, and
 * "memlock", "open_files", "huge_pages" and "ptrace" for the system's limits. One that fails says
 * how to mend it, and need not stop a node.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it opens the devices.
 * - Errors:    the common ones. A check that fails is not an error.
 */
KVSAFE_API kvsafe_code kvsafe_network_inspect(const kvsafe_network_config* config,
                                              kvsafe_check* checks, size_t capacity, size_t stride,
                                              size_t* count, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup pools KV layer: pools and leases
 * Pages, and which request holds each.
 *
 * From guard_engine.c:
 *
 * @snippet guard_engine.c pool
 * @{
 */

/** How to make a pool. */
typedef struct kvsafe_pool_config {
  size_t struct_size;          /**< Its `sizeof`. */
  const kvsafe_layout* layout; /**< Required. */
  /** Required: names the model and its weights, in at most 1,024 bytes. Peers must match. */
  const char* model_id;
  uint64_t context_tokens; /**< Required: the longest request that the host advertises. */
  /** "cpu", the default, or "cuda:N". A GPU must be able to reach all memory that is adopted. */
  const char* device;
  /** 1: start even if the pool is smaller than the context, and enforce the smaller limit. */
  uint32_t allow_short_pool;
  /**
   * 1: the host's own allocator picks page numbers, and the pool keeps the ledger. The layout must
   * adopt memory.
   */
  uint32_t host_picks_pages;
  /** With that, so many first pages of each group are the host's padding, and no lease's. */
  uint64_t reserved_pages;
  /**
   * Optional. Makes the pool an operation, which ends as FINISHED once it is gone: nothing of the
   * library's, on any thread or device, will touch its memory again.
   */
  kvsafe_queue end_queue;
  uint64_t end_user_data; /**< The `user_data` of that end. */
} kvsafe_pool_config;

/**
 * Makes a pool. A child of fork() does not inherit the memory that it allocates.
 *
 * - Ownership: the caller releases `pool`. Adopted memory stays the caller's, and is lent until the
 *              pool is gone.
 * - Threads:   any.
 * - Blocks:    on a GPU, while it opens the device and zeroes what it allocates.
 * - Errors:    KVSAFE_E_POOL_TOO_SMALL if it cannot hold one request of the context.
 *              KVSAFE_E_OVERLOADED if `end_queue` is at its limit. For a GPU, KVSAFE_E_UNSUPPORTED
 *              if it is absent, KVSAFE_E_RUNNER if it has failed, and KVSAFE_E_IO if no thread can
 *              be started.
 */
KVSAFE_API kvsafe_code kvsafe_pool_create(const kvsafe_pool_config* config, kvsafe_pool* pool,
                                          kvsafe_error* error);

/** What a pool enforces. */
typedef struct kvsafe_pool_info {
  size_t struct_size; /**< Its `sizeof`. */
  /** The true limit on a request: lower than asked if the pool is short. */
  uint64_t context_tokens;
  uint64_t pool_tokens; /**< The longest request that its pages could hold. */
} kvsafe_pool_info;

/**
 * Reads a pool's limits.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_pool_get_info(kvsafe_pool pool, kvsafe_pool_info* info,
                                            kvsafe_error* error);

/**
 * Reads plane `index`, with its base and strides filled in.
 *
 * - Ownership: the memory at `base` is valid until the pool is gone.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_pool_get_plane(kvsafe_pool pool, uint32_t index, kvsafe_plane* plane,
                                             kvsafe_error* error);

/**
 * Reads a pool's page counts.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_pool_get_stats(kvsafe_pool pool, kvsafe_stats* stats,
                                             kvsafe_error* error);

/**
 * Releases a pool. It is freed once its leases, pins, seals, batches, endpoints and transfers are
 * released too, and their work is over.
 *
 * - Ownership: it takes `pool`. Free what it adopted only after its `end_queue` says that it is
 *              gone.
 * - Threads:   any.
 * - Blocks:    no, unless it frees the pool. That unmaps its memory, and on a GPU waits for the
 *              device.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_pool_release(kvsafe_pool pool, kvsafe_error* error);

/**
 * Admits a prompt, and claims pages for all of it or for none; where the host picks the pages, it
 * starts with none. The scope and tokens are the request's identity: KV verifies only in a lease
 * that was claimed with the same ones.
 *
 * - Ownership: the caller releases `lease`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_PROMPT if it is empty. KVSAFE_E_CONTEXT_EXCEEDED, or
 *              KVSAFE_E_POOL_TOO_SMALL in a short pool, if it is too long. KVSAFE_E_POOL_FULL if
 *              too few pages are free.
 */
KVSAFE_API kvsafe_code kvsafe_lease_claim(kvsafe_pool pool, kvsafe_scope scope,
                                          const uint32_t* tokens, size_t token_count,
                                          kvsafe_lease* lease, kvsafe_error* error);

/** The `flags` of kvsafe_lease_claim_probe(). */
enum {
  /** Write a pattern to every position, on `stream`: this is the source. */
  KVSAFE_PROBE_FILL = 1
};

/**
 * For a preflight: claims a made-up prompt of `token_count` tokens (0: the advertised context), on
 * free pages that the pool picks, even where the host otherwise does. Do so on both sides before
 * they take traffic, and move it as a request's KV would be moved. `flags` are KVSAFE_PROBE_*.
 *
 * - Ownership: the caller releases `lease`.
 * - Threads:   any.
 * - Blocks:    in host memory, while it writes the pattern.
 * - Errors:    KVSAFE_E_CONTEXT_EXCEEDED, or KVSAFE_E_POOL_TOO_SMALL in a short pool, if it is too
 *              long. KVSAFE_E_POOL_FULL if too few pages are free. A stream's errors. Even if it
 *              fails, free pages may have forgotten what they held.
 */
KVSAFE_API kvsafe_code kvsafe_lease_claim_probe(kvsafe_pool pool, uint64_t token_count,
                                                uint32_t flags, void* stream, kvsafe_lease* lease,
                                                kvsafe_error* error);

/**
 * Claims pages until the lease holds `position_count` positions, up to the pool's context.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_CONTEXT_EXCEEDED, or KVSAFE_E_POOL_TOO_SMALL in a short pool.
 *              KVSAFE_E_POOL_FULL if too few pages are free. KVSAFE_E_INVALID_STATE if the host
 *              picks the pages.
 */
KVSAFE_API kvsafe_code kvsafe_lease_grow(kvsafe_lease lease, uint64_t position_count,
                                         kvsafe_error* error);

/**
 * Makes the positions from `position_count` on unwritten again, as for rejected speculative tokens.
 * Their pages stay.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if any of them is shared, given up, part of a state, named by
 *              kvsafe_lease_add_tokens(), or still under a seal or a pin that writes.
 */
KVSAFE_API kvsafe_code kvsafe_lease_truncate(kvsafe_lease lease, uint64_t position_count,
                                             kvsafe_error* error);

/** A table's entry for a page behind a window, which the lease does not hold. */
#define KVSAFE_NO_PAGE UINT32_MAX

/**
 * Copies a group's page table.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_lease_get_pages(kvsafe_lease lease, uint32_t group, uint32_t* pages,
                                              size_t capacity, size_t* count, kvsafe_error* error);

/**
 * Checks the page table that a kernel is about to use: that every page is tagged as this lease's,
 * at that place, and that the first `position_count` positions are readable. Entries that are
 * wholly behind the window of the next position are ignored.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_OWNERSHIP if the table is wrong.
 */
KVSAFE_API kvsafe_code kvsafe_lease_check(kvsafe_lease lease, uint32_t group, const uint32_t* pages,
                                          size_t page_count, uint64_t position_count,
                                          kvsafe_error* error);

/**
 * Counts what can still touch a lease's pages: pins, seals, reads of theirs, and work on a device.
 * At zero, releasing the lease frees its pages at once. A transfer's end event can come sooner.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_lease_get_pin_count(kvsafe_lease lease, uint64_t* count,
                                                  kvsafe_error* error);

/**
 * Ends a lease.
 *
 * - Ownership: it takes `lease`. Its pages are quarantined until its pins, seals and pulls are
 *              gone.
 * - Threads:   any.
 * - Blocks:    no, unless it frees the pool.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_lease_release(kvsafe_lease lease, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup picking KV layer: pages that the host picks
 * Keeping the ledger for an engine's own allocator.
 *
 * These are for a pool with `host_picks_pages`. Each changes one group's table, wholly or not at
 * all. A free page remembers what it held until it is next added to a lease. From guard_engine.c:
 *
 * @snippet guard_engine.c admit
 * @{
 */

/** The `flags` of kvsafe_lease_add_pages(). */
enum {
  /**
   * A transfer is about to fill these pages, so do not zero them now. They are zeroed if it fails,
   * or if a kernel is the first to write them.
   */
  KVSAFE_PAGES_INCOMING = 1
};

/**
 * Appends free pages to a table, and on `stream` zeroes those that last served another scope, or a
 * scope with no tenant. In a group with a window, a table may start with KVSAFE_NO_PAGE. `flags`
 * are KVSAFE_PAGES_*.
 *
 * - Ownership: the lease holds the pages until it gives them up, or ends.
 * - Threads:   any.
 * - Blocks:    in host memory, while it zeroes.
 * - Errors:    KVSAFE_E_OWNERSHIP for a page that a lease holds, or that is reserved.
 *              KVSAFE_E_POOL_FULL, which may pass, for one that has been given up but is still
 *              pinned. KVSAFE_E_CONTEXT_EXCEEDED, or KVSAFE_E_POOL_TOO_SMALL in a short pool.
 *              KVSAFE_E_INVALID_STATE if the pool picks its own pages. A stream's errors.
 */
KVSAFE_API kvsafe_code kvsafe_lease_add_pages(kvsafe_lease lease, uint32_t group,
                                              const uint32_t* pages, size_t page_count,
                                              uint32_t flags, void* stream, kvsafe_error* error);

/**
 * For a prefix-cache hit: makes these full pages the first entries of a table, to be read only.
 * Each may be another lease's, or free and not yet reused. An entry that the lease already has is
 * left alone if it is the same page, and is otherwise given up. In a group with a window, the first
 * may be KVSAFE_NO_PAGE.
 *
 * Each must have been claimed for that place, in the same scope, which has a tenant, and with the
 * same tokens from position 0 to its end. A page whose writer has yet to fill it can be shared, but
 * passes no check until then.
 *
 * - Ownership: the lease holds the pages, beside any others that do.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_OWNERSHIP for a page that it may not share. KVSAFE_E_CONTEXT_EXCEEDED, or
 *              KVSAFE_E_POOL_TOO_SMALL in a short pool. KVSAFE_E_INVALID_STATE if the pool picks
 *              its own pages, or if an entry to give up is under a seal or a pin that writes.
 */
KVSAFE_API kvsafe_code kvsafe_lease_share_pages(kvsafe_lease lease, uint32_t group,
                                                const uint32_t* pages, size_t page_count,
                                                kvsafe_error* error);

/**
 * Gives up the entries of a table before `first_page`, which are behind the group's window, and
 * those from `end_page` on. SIZE_MAX keeps the end.
 *
 * - Ownership: the pages go back to the host, once the pins and seals that could touch them are
 *              gone. Until then they are quarantined.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if the pool picks its own pages, or if an entry from
 *              `end_page` on is written, shared or under a pin that writes.
 */
KVSAFE_API kvsafe_code kvsafe_lease_trim_pages(kvsafe_lease lease, uint32_t group,
                                               size_t first_page, size_t end_page,
                                               kvsafe_error* error);

/**
 * Appends tokens of the reply, once they are final, and rejected drafts have been truncated. Only
 * with them can the pages that hold the reply be shared later.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_CONTEXT_EXCEEDED, or KVSAFE_E_POOL_TOO_SMALL in a short pool.
 *              KVSAFE_E_INVALID_STATE if the pool picks its own pages.
 */
KVSAFE_API kvsafe_code kvsafe_lease_add_tokens(kvsafe_lease lease, const uint32_t* tokens,
                                               size_t token_count, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup pins KV layer: pins and seals
 * Guarding what reads or writes pages, and checksumming them.
 *
 * On a GPU, a `stream` is a cudaStream_t of that device, but not cudaStreamPerThread; NULL is the
 * legacy default stream. The library's work follows the host's on it, and no call changes the
 * current device. Only making a pool or a batch, and freeing a pool or an endpoint, wait for the
 * device; though its driver may make any call wait for room in a full stream.
 *
 * A pin lasts until it is committed or released and the work that its stream has by then is done,
 * so the stream must exist until that call. While a stream is being captured, every call that would
 * use it gives KVSAFE_E_INVALID_STATE, except for kvsafe_batch_check(). Once the device has failed,
 * every call that is given a stream gives KVSAFE_E_RUNNER. Those two are *a stream's errors*.
 *
 * Host memory has no streams: pass NULL, and the work is done on the calling thread.
 *
 * From guard_engine.c:
 *
 * @snippet guard_engine.c step
 * @{
 */

/**
 * Some positions of some shards of some planes, each numbered as in the whole model. Where a region
 * is asked for, NULL means all that the pool holds of the prompt. It can span groups only if they
 * are alike in their pages, blocks and shards.
 */
typedef struct kvsafe_region {
  size_t struct_size;      /**< Its `sizeof`. */
  uint64_t first_position; /**< Counted from the prompt's start. */
  uint64_t position_count; /**< Default: to the end of the prompt. */
  uint32_t first_plane;    /**< An index into the layout's `planes`. */
  uint32_t plane_count;    /**< Default: those that the pool holds, from `first_plane` on. */
  uint32_t first_shard;    /**< Counted over all ranks. */
  uint32_t shard_count;    /**< Default: those that the pool holds, from `first_shard` on. */
} kvsafe_region;

/**
 * Keeps a lease's pages from reuse while something reads them.
 *
 * - Ownership: the caller releases `pin`.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    a stream's errors.
 */
KVSAFE_API kvsafe_code kvsafe_pin_read(kvsafe_lease lease, void* stream, kvsafe_pin* pin,
                                       kvsafe_error* error);

/**
 * Reserves unwritten slots for a kernel. The region starts a page, or follows a written slot. A
 * page that it starts but does not fill is zeroed first.
 *
 * - Ownership: the caller commits or releases `pin`.
 * - Threads:   any.
 * - Blocks:    in host memory, while it zeroes.
 * - Errors:    KVSAFE_E_INVALID_STATE if a slot is written or reserved, or the region cannot start
 *              there. A stream's errors.
 */
KVSAFE_API kvsafe_code kvsafe_pin_write(kvsafe_lease lease, const kvsafe_region* region,
                                        void* stream, kvsafe_pin* pin, kvsafe_error* error);

/** One request in a step. */
typedef struct kvsafe_row {
  size_t struct_size;      /**< Its `sizeof`. */
  kvsafe_lease lease;      /**< Zero for a row of padding, which only kvsafe_pin_step() takes. */
  uint64_t position_count; /**< Those that must be readable already. */
  uint64_t token_count;    /**< The step writes so many positions after those. */
  /** The entries of each table that a kernel may use. Default: those that hold all of these. */
  uint64_t page_count;
} kvsafe_row;

/** What a step's kernels are given for one group. Both arrays are in host memory. */
typedef struct kvsafe_step_tables {
  size_t struct_size;    /**< Its `sizeof`. */
  const uint32_t* pages; /**< A table for each row. */
  size_t row_entries;    /**< Entries from one table to the next. */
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
 * and call again without them. If the failure is no row's, they are all KVSAFE_OK.
 *
 * - Ownership: the caller commits or releases `pin`.
 * - Threads:   any.
 * - Blocks:    in host memory, while it zeroes.
 * - Errors:    KVSAFE_E_OWNERSHIP for a wrong table or slot. KVSAFE_E_INVALID_STATE for slots that
 *              kvsafe_pin_write() would refuse. A stream's errors.
 */
KVSAFE_API kvsafe_code kvsafe_pin_step(kvsafe_pool pool, const kvsafe_row* rows, size_t row_count,
                                       size_t row_stride, const kvsafe_step_tables* tables,
                                       size_t group_count, size_t tables_stride, void* stream,
                                       kvsafe_code* verdicts, kvsafe_pin* pin, kvsafe_error* error);

/**
 * Declares that the kernels have written a write pin's or a step's slots in some planes, or are on
 * the pin's stream. Those can then be sealed, and move while later layers are computed.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE while its stream is being captured.
 */
KVSAFE_API kvsafe_code kvsafe_pin_advance(kvsafe_pin pin, uint32_t first_plane,
                                          uint32_t plane_count, kvsafe_error* error);

/**
 * Reserves unwritten slots, as kvsafe_pin_write() does, for KV from other nodes: from the host's
 * own transport, or from several ranks. The region starts a block. The host's transport starts
 * after `stream`, and the pin is held until it reports completion or a fence; a timeout is neither.
 *
 * - Ownership: the caller commits or releases `pin`.
 * - Threads:   any.
 * - Blocks:    in host memory, while it zeroes.
 * - Errors:    those of kvsafe_pin_write().
 */
KVSAFE_API kvsafe_code kvsafe_pin_receive(kvsafe_lease lease, const kvsafe_region* region,
                                          void* stream, kvsafe_pin* pin, kvsafe_error* error);

/**
 * Checks what the host's own transport has finished writing under a receive pin against a sender's
 * manifest, on the pin's stream. Blocks of the manifest that lie outside the pin are ignored.
 *
 * The operation ends as FAILED with KVSAFE_E_INTEGRITY if a block is wrong or has already arrived,
 * or the manifest is damaged; and with KVSAFE_E_MISMATCH if that is of another model or format. Any
 * such failure spoils the pin.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    in host memory, while it hashes.
 * - Errors:    KVSAFE_E_OVERLOADED if the queue is at its limit. KVSAFE_E_INVALID_STATE while its
 *              stream is being captured.
 */
KVSAFE_API kvsafe_code kvsafe_pin_verify(kvsafe_pin pin, const void* manifest, size_t manifest_size,
                                         kvsafe_queue queue, uint64_t user_data,
                                         kvsafe_error* error);

/**
 * This rank's verdict on a receive pin: KVSAFE_OK if every block has arrived exactly once and been
 * verified, or else why not. Commit on all ranks if all say so, and otherwise release on all.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE while a part is on its way. KVSAFE_E_INTEGRITY if a block is
 *              missing. The reason of a pull or a verification that did not finish.
 */
KVSAFE_API kvsafe_code kvsafe_pin_get_verdict(kvsafe_pin pin, kvsafe_error* error);

/**
 * Makes a pin's slots readable, so that they can no longer be written, and releases it. For a write
 * pin or a step, it declares that the kernels have finished, or are on the pin's stream; the
 * lease's seals and batches wait for them. A read pin can only be released.
 *
 * - Ownership: it takes `pin`, unless it fails.
 * - Threads:   any.
 * - Blocks:    no, unless it frees the pool.
 * - Errors:    for a receive pin, those of kvsafe_pin_get_verdict(). KVSAFE_E_INVALID_STATE while
 *              its stream is being captured. After KVSAFE_E_OUT_OF_MEMORY some rows may be
 *              committed: call it again for the rest.
 */
KVSAFE_API kvsafe_code kvsafe_pin_commit(kvsafe_pin pin, kvsafe_error* error);

/**
 * Releases a pin, once nothing of the host's can use its pages. Its slots stay unreadable; if they
 * began inside a page, the next write there must reach at least as far, and a state is lost. Those
 * given to kvsafe_pin_advance() stay written, until kvsafe_lease_truncate().
 *
 * - Ownership: it takes `pin`, unless it fails.
 * - Threads:   any.
 * - Blocks:    if it frees the pool, or zeroes incoming pages in host memory.
 * - Errors:    KVSAFE_E_INVALID_STATE while its stream is being captured.
 */
KVSAFE_API kvsafe_code kvsafe_pin_release(kvsafe_pin pin, kvsafe_error* error);

/**
 * Checksums written slots of the prompt, and pins them until the seal is released. The region
 * starts a block. The seal can be used once the operation has ended as FINISHED; for host memory,
 * that is before this returns. No step can change a state, or an opaque page, while it is sealed.
 *
 * - Ownership: the caller releases `seal`, however the operation ends.
 * - Threads:   any.
 * - Blocks:    in host memory, while it hashes.
 * - Errors:    KVSAFE_E_INVALID_STATE if a slot is not written, or a state has taken in more.
 *              KVSAFE_E_OVERLOADED if the queue is at its limit. A stream's errors.
 */
KVSAFE_API kvsafe_code kvsafe_seal_create(kvsafe_lease lease, const kvsafe_region* region,
                                          void* stream, kvsafe_queue queue, uint64_t user_data,
                                          kvsafe_seal* seal, kvsafe_error* error);

/**
 * Copies a seal's manifest, for kvsafe_pin_verify() on the other side. Keep the seal until the
 * host's transport has stopped reading.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE unless the seal has FINISHED.
 */
KVSAFE_API kvsafe_code kvsafe_seal_get_manifest(kvsafe_seal seal, void* manifest, size_t capacity,
                                                size_t* size, kvsafe_error* error);

/**
 * Releases a seal.
 *
 * - Ownership: it takes `seal`. An offer that it was added to keeps it.
 * - Threads:   any.
 * - Blocks:    no, unless it frees the pool.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_seal_release(kvsafe_seal seal, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup batches KV layer: batches
 * Checking page tables on a GPU.
 *
 * A batch does on a GPU what kvsafe_lease_check() does on the host, for the very tables that a
 * kernel will read. Each step is a round: begin it, check the tables, enqueue attention, and end
 * it. Emit no token of that step until its verdict is known.
 * @{
 */

/**
 * Makes a batch of 1 to 65,536 rows, for a pool on a GPU. A pool's batches share one page of zeros,
 * so it needs one more than its context does. Where the host picks the pages, that is the last
 * reserved one.
 *
 * - Ownership: the caller releases `batch`.
 * - Threads:   any.
 * - Blocks:    while it sets up the device's memory.
 * - Errors:    KVSAFE_E_UNSUPPORTED if the pool is not on a GPU. KVSAFE_E_POOL_TOO_SMALL or
 *              KVSAFE_E_POOL_FULL if it has no page to spare. KVSAFE_E_RUNNER if the device has
 *              failed.
 */
KVSAFE_API kvsafe_code kvsafe_batch_create(kvsafe_pool pool, size_t max_rows, kvsafe_batch* batch,
                                           kvsafe_error* error);

/**
 * Begins a round: pins the leases, and tells the device what each expects. Earlier rounds may still
 * be running, if on the same stream. Shared pages that another row has yet to write belong in
 * `token_count`, not `position_count`.
 *
 * - Ownership: the round holds the pins.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if the last round is open, or still runs on another stream.
 *              KVSAFE_E_OVERLOADED if 16 rounds have verdicts to be taken, or the rows' shared
 *              pages have too many writers. KVSAFE_E_OWNERSHIP for a state that is not at
 *              `position_count`. A stream's errors.
 */
KVSAFE_API kvsafe_code kvsafe_batch_begin(kvsafe_batch batch, const kvsafe_row* rows,
                                          size_t row_count, size_t row_stride, void* stream,
                                          kvsafe_error* error);

/**
 * Enqueues one kernel, which checks a group's tables against the round that is current when it
 * runs. So it may be captured in a graph once, and replayed in each round while the batch lives.
 *
 * `tables` is on the device, and has `max_rows` rows of `row_entries` each. Every entry of a row
 * that fails is pointed at the page of zeros, so a kernel must only read through these tables.
 *
 * - Ownership: `tables` is lent until the kernel has run, and for as long as a graph may replay it.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_RUNNER if the device has failed.
 */
KVSAFE_API kvsafe_code kvsafe_batch_check(kvsafe_batch batch, uint32_t group, uint32_t* tables,
                                          size_t row_entries, void* stream, kvsafe_error* error);

/**
 * Ends a round, and its pins, once the work now on its stream is done. The operation is FINISHED if
 * every row has passed in every group. One that was not checked has failed.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if no round is open, or its stream is being captured.
 *              KVSAFE_E_OVERLOADED if the queue is at its limit.
 */
KVSAFE_API kvsafe_code kvsafe_batch_end(kvsafe_batch batch, kvsafe_queue queue, uint64_t user_data,
                                        kvsafe_error* error);

/**
 * After a round's end event, takes its verdicts: for each row KVSAFE_OK, KVSAFE_E_OWNERSHIP, or
 * KVSAFE_E_RUNNER. Call it once for each round; the oldest comes first.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if no round has verdicts yet.
 */
KVSAFE_API kvsafe_code kvsafe_batch_take_verdicts(kvsafe_batch batch, kvsafe_code* verdicts,
                                                  size_t capacity, size_t* count,
                                                  kvsafe_error* error);

/**
 * Releases a batch. An open round's pins end as a pin would; outside one, no graph may run it.
 *
 * - Ownership: it takes `batch`, unless it fails.
 * - Threads:   any.
 * - Blocks:    no, unless it frees the pool.
 * - Errors:    KVSAFE_E_INVALID_STATE while an open round's stream is being captured.
 */
KVSAFE_API kvsafe_code kvsafe_batch_release(kvsafe_batch batch, kvsafe_error* error);

/** @} */

/* ---------------------------------------------------------------------------------------------- */
/**
 * @defgroup transfers KV layer: transfers
 * Moving KV between pools, verified.
 *
 * From move_pages.c, the source and then the destination:
 *
 * @snippet move_pages.c offer
 * @snippet move_pages.c pull
 * @{
 */

/** How to make an endpoint. */
typedef struct kvsafe_endpoint_config {
  size_t struct_size;                   /**< Its `sizeof`. */
  const kvsafe_network_config* network; /**< Required. To make offers, give a `listen_address`. */
  kvsafe_log_sink log;                  /**< Optional. Without it, nothing is logged. */
  void* log_context;                    /**< Passed to `log`. */
} kvsafe_endpoint_config;

/**
 * Puts a pool on the network. It runs up to 65,536 transfers at once.
 *
 * - Ownership: the caller releases `endpoint`. Until then it uses `log_context`, and keeps the
 *              pool.
 * - Threads:   any.
 * - Blocks:    while it reads the key, resolves its address, and opens any RDMA devices.
 * - Errors:    KVSAFE_E_IO for the key file or the address. KVSAFE_E_UNSUPPORTED for a transport
 *              that cannot be used here, or a later release's key.
 */
KVSAFE_API kvsafe_code kvsafe_endpoint_create(kvsafe_pool pool,
                                              const kvsafe_endpoint_config* config,
                                              kvsafe_endpoint* endpoint, kvsafe_error* error);

/** What an endpoint has settled on. */
typedef struct kvsafe_endpoint_info {
  size_t struct_size;                /**< Its `sizeof`. */
  char address[KVSAFE_ADDRESS_SIZE]; /**< Where it listens, or empty. */
} kvsafe_endpoint_info;

/**
 * Reads an endpoint's address.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_endpoint_get_info(kvsafe_endpoint endpoint,
                                                kvsafe_endpoint_info* info, kvsafe_error* error);

/**
 * Reads the gauges and totals of an endpoint and its pool.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    the common ones, but an endpoint that has stopped still answers.
 */
KVSAFE_API kvsafe_code kvsafe_endpoint_get_stats(kvsafe_endpoint endpoint, kvsafe_stats* stats,
                                                 kvsafe_error* error);

/**
 * Reads the key file again, for later connections. Those that exist go on.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    while it reads, and for a turn.
 * - Errors:    KVSAFE_E_IO if the file cannot be read. KVSAFE_E_UNSUPPORTED for a later release's
 *              key.
 */
KVSAFE_API kvsafe_code kvsafe_endpoint_reload_keys(kvsafe_endpoint endpoint, kvsafe_error* error);

/**
 * Stops an endpoint, and ends its transfers with KVSAFE_E_SHUTTING_DOWN.
 *
 * - Ownership: it takes `endpoint`. Its transfers are still the caller's to release.
 * - Threads:   any.
 * - Blocks:    until its threads are gone, and its work on a GPU is over.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_endpoint_release(kvsafe_endpoint endpoint, kvsafe_error* error);

/**
 * Makes a ticket, which names one transfer: give it to both sides. They must meet within
 * `lifetime_ms` (0: 30,000; at most 600,000), by the source's wall clock. Any process can make one,
 * but a source refuses tickets that are older than itself.
 *
 * - Ownership: a ticket is plain bytes, and needs no release.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_ticket_create(uint64_t lifetime_ms, void* ticket, size_t capacity,
                                            size_t* size, kvsafe_error* error);

/**
 * Makes ticket number `index` of a family. So one ticket from a router can name all of a request's
 * transfers, if both sides number them alike.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_ticket_derive(const void* ticket, size_t ticket_size, uint64_t index,
                                            void* derived, size_t capacity, size_t* size,
                                            kvsafe_error* error);

/** The shards that one rank sends to another. */
typedef struct kvsafe_route {
  size_t struct_size;        /**< Set by the library. */
  uint32_t source_rank;      /**< The `tensor_rank` that offers. */
  uint32_t destination_rank; /**< The `tensor_rank` that pulls. */
  uint32_t first_shard;      /**< For the transfer's kvsafe_region. */
  uint32_t shard_count;      /**< Likewise. */
} kvsafe_route;

/**
 * Lists the transfers that bring each destination rank each of its shards of a group exactly once:
 * at most 256, in an order that every release keeps. Where several ranks hold copies of a shard,
 * they share the work, and some may have none.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_route_list(uint32_t shard_count, uint32_t source_ranks,
                                         uint32_t destination_ranks, kvsafe_route* routes,
                                         size_t capacity, size_t stride, size_t* count,
                                         kvsafe_error* error);

/** How to run one side of a transfer. NULL gives the defaults. */
typedef struct kvsafe_transfer_options {
  size_t struct_size; /**< Its `sizeof`. */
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
 *
 * - Ownership: the caller releases `transfer`, even once it has ended. Only its seals hold pages.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    KVSAFE_E_INVALID_STATE if the endpoint has no `listen_address`. KVSAFE_E_OVERLOADED
 *              if the queue is at its limit. What goes wrong with the ticket or the peer is the
 *              operation's reason.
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
 *
 * - Ownership: the offer keeps the seal for as long as it needs it. The caller still releases
 *              `seal`.
 * - Threads:   any.
 * - Blocks:    for a turn.
 * - Errors:    KVSAFE_E_INVALID_STATE unless the seal has FINISHED. KVSAFE_E_OWNERSHIP if it is
 *              another request's.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_add_seal(kvsafe_transfer transfer, kvsafe_seal seal,
                                                kvsafe_error* error);

/**
 * Pulls a region of the offer at HOST:PORT into a lease. The region starts a block, and ends with a
 * block or with the offer. Its slots become readable, all at once, when the pull is FINISHED. After
 * another end they stay reserved until its reads have stopped; until then, writing them gives
 * KVSAFE_E_INVALID_STATE.
 *
 * - Ownership: the caller releases `transfer`, even once it has ended. It pins the lease's pages
 *              until its reads have stopped.
 * - Threads:   any.
 * - Blocks:    in host memory, while it zeroes a last page.
 * - Errors:    without `into`, KVSAFE_E_INVALID_STATE for slots that kvsafe_pin_write() would
 *              refuse. KVSAFE_E_OVERLOADED if the queue is at its limit. What goes wrong with the
 *              ticket, the peer or the KV is the operation's reason.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_pull(kvsafe_endpoint endpoint, const char* address,
                                            const void* ticket, size_t ticket_size,
                                            kvsafe_lease lease, const kvsafe_region* region,
                                            const kvsafe_transfer_options* options,
                                            kvsafe_queue queue, uint64_t user_data,
                                            kvsafe_transfer* transfer, kvsafe_error* error);

/**
 * Tells the other side of a ticket that this side will not take part; its transfer ends with
 * `reason`, a KVSAFE_E_* code, and `message`. A destination gives the source's `address`; a source
 * gives NULL. A peer's KVSAFE_E_INTERNAL always arrives as KVSAFE_E_PEER_UNAVAILABLE.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no. Nothing reports whether the other side has heard.
 * - Errors:    KVSAFE_E_UNSUPPORTED for a `reason` that this release does not know.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_refuse(kvsafe_endpoint endpoint, const char* address,
                                              const void* ticket, size_t ticket_size,
                                              kvsafe_code reason, const char* message,
                                              kvsafe_error* error);

/**
 * Ends a transfer on both sides. Does nothing if it has already ended.
 *
 * - Ownership: unchanged.
 * - Threads:   any.
 * - Blocks:    no. Its end event says when it has ended, and how.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_cancel(kvsafe_transfer transfer, kvsafe_error* error);

/**
 * Releases a transfer, and cancels it if it has not ended.
 *
 * - Ownership: it takes `transfer`. Its end event still arrives.
 * - Threads:   any.
 * - Blocks:    no.
 * - Errors:    the common ones.
 */
KVSAFE_API kvsafe_code kvsafe_transfer_release(kvsafe_transfer transfer, kvsafe_error* error);

/** @} */

#ifdef __cplusplus
}
#endif

#endif /* KVSAFE_H */
