#include "raw.h"

#include <string.h>

#define TRY(call)                       \
  do {                                  \
    const kvsafe_code code = (call);    \
    if (code != KVSAFE_OK) return code; \
  } while (0)

enum { EVENTS_PER_POLL = 64 };

static void submit(void* context, const kvsafe_step* step) {
  (void)context;
  for (size_t index = 0; index < step->sequence_count; ++index) {
    const char* at = (const char*)step->sequences + index * step->sequence_stride;
    float* logits = ((const kvsafe_sequence*)at)->logits;
    if (logits) memset(logits, 0, RAW_VOCAB_SIZE * sizeof *logits);
  }
  kvsafe_step_complete(step->id, NULL, NULL);
}

const kvsafe_runner* raw_runner(void) {
  static const kvsafe_plane plane = {sizeof plane, .dtype = KVSAFE_DTYPE_U8, .head_size = 1};
  /* Large pages leave the node few tags to check. */
  static const kvsafe_layout layout = {sizeof layout,
                                       &plane,
                                       1,
                                       sizeof plane,
                                       .page_count = RAW_MAX_STREAMS,
                                       .page_tokens = RAW_CONTEXT_TOKENS};
  static const kvsafe_runner runner = {sizeof runner,
                                       .model_id = "trivial",
                                       .layout = &layout,
                                       .vocab_size = RAW_VOCAB_SIZE,
                                       .context_tokens = RAW_CONTEXT_TOKENS,
                                       .submit = submit};
  return &runner;
}

kvsafe_code raw_open(raw_client* client, const char* tokenizer_folder) {
  client->error.struct_size = sizeof client->error;
  TRY(kvsafe_tokenizer_create(tokenizer_folder, &client->tokenizer, &client->error));
  const kvsafe_node_config config = {sizeof config, .runner = raw_runner(),
                                     .tokenizer = client->tokenizer};
  TRY(kvsafe_node_create(&config, &client->node, &client->error));
  return kvsafe_queue_create(&client->queue, &client->error);
}

kvsafe_code raw_submit(raw_client* client, size_t stream_count, uint64_t token_count) {
  const uint32_t prompt = 0;
  const kvsafe_request_options options = {sizeof options, .max_tokens = token_count};
  for (client->request_count = 0; client->request_count < stream_count; ++client->request_count) {
    TRY(kvsafe_request_submit(client->node, &prompt, 1, &options, client->queue,
                              client->request_count, &client->requests[client->request_count],
                              &client->error));
  }
  return KVSAFE_OK;
}

kvsafe_code raw_count_active(raw_client* client, uint64_t* count) {
  kvsafe_stats stats = {sizeof stats};
  TRY(kvsafe_node_get_stats(client->node, &stats, &client->error));
  *count = stats.requests_active;
  return KVSAFE_OK;
}

kvsafe_code raw_read(raw_client* client, uint64_t* text_bytes) {
  kvsafe_event events[EVENTS_PER_POLL];
  for (size_t left = client->request_count, count; left > 0;) {
    TRY(kvsafe_queue_poll(client->queue, events, EVENTS_PER_POLL, sizeof *events, &count, -1,
                          &client->error));
    for (const kvsafe_event* event = events; event < events + count; ++event) {
      *text_bytes += event->text_size;
      if (event->kind != KVSAFE_EVENT_END) continue;
      TRY(kvsafe_request_release(client->requests[event->user_data], &client->error));
      --left;
    }
  }
  return KVSAFE_OK;
}

void raw_close(raw_client* client) {
  kvsafe_queue_release(client->queue, NULL);
  kvsafe_node_release(client->node, NULL);
  kvsafe_tokenizer_release(client->tokenizer, NULL);
}
