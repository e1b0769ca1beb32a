/* The benchmark's runner, and its loop in plain C. */

#ifndef KVSAFE_GO_BENCH_RAW_H
#define KVSAFE_GO_BENCH_RAW_H

#include <kvsafe.h>

enum { RAW_MAX_STREAMS = 64, RAW_CONTEXT_TOKENS = 16384, RAW_VOCAB_SIZE = 4 };

/* It computes nothing, and always picks token 0. */
const kvsafe_runner* raw_runner(void);

typedef struct raw_client {
  kvsafe_error error;
  kvsafe_tokenizer tokenizer;
  kvsafe_node node;
  kvsafe_queue queue;
  kvsafe_request requests[RAW_MAX_STREAMS];
  size_t request_count;
} raw_client;

kvsafe_code raw_open(raw_client* client, const char* tokenizer_folder);
kvsafe_code raw_submit(raw_client* client, size_t stream_count, uint64_t token_count);
kvsafe_code raw_count_active(raw_client* client, uint64_t* count);
/* Reads every stream to its end, and counts the bytes of their text. */
kvsafe_code raw_read(raw_client* client, uint64_t* text_bytes);
void raw_close(raw_client* client);

#endif /* KVSAFE_GO_BENCH_RAW_H */
