/* The serving layer: streams a model's reply to a prompt.
 *
 *     cc generate.c $(pkg-config --cflags --libs kvsafe) && ./a.out MODEL_FOLDER "Once upon a time"
 *
 * Add a prefill node's HOST:PORT and the key file to have the prompt computed there. With --ids
 * first, it prints the tokens' ids in place of their text. */

#include <kvsafe.h>
#include <stdio.h>
#include <string.h>

#define TRY(call)                           \
  if ((call) != KVSAFE_OK) {                \
    fprintf(stderr, "%s\n", error.message); \
    return 2;                               \
  }

int main(int argc, char** argv) {
  const int ids = argc > 1 && strcmp(argv[1], "--ids") == 0;
  argc -= ids;
  argv += ids;
  if (argc != 3 && argc != 5) {
    fputs("usage: generate [--ids] MODEL_FOLDER PROMPT [HOST:PORT KEY_FILE]\n", stderr);
    return 2;
  }

  /* [node] */
  kvsafe_error error = {sizeof error};
  kvsafe_network_config network = {sizeof network};
  kvsafe_node_config config = {sizeof config, .model_path = argv[1]};
  kvsafe_node node;
  if (argc == 5) {
    network.key_file = argv[4];
    config.network = &network;
  }
  TRY(kvsafe_tokenizer_create(argv[1], &config.tokenizer, &error));
  TRY(kvsafe_node_create(&config, &node, &error));
  if (argc == 5) TRY(kvsafe_node_add_prefill(node, argv[3], NULL, &error));
  /* [node] */

  /* [submit] */
  const kvsafe_request_options options = {sizeof options, .max_tokens = 32};
  kvsafe_queue queue;
  kvsafe_request request;
  TRY(kvsafe_queue_create(&queue, &error));
  TRY(kvsafe_request_submit_text(node, argv[2], strlen(argv[2]), &options, queue, 0, &request,
                                 &error));
  /* [submit] */

  /* [poll] */
  size_t count;
  kvsafe_event event;
  do {
    TRY(kvsafe_queue_poll(queue, &event, 1, sizeof event, &count, -1, &error));
    if (!ids) fwrite(event.text, 1, event.text_size, stdout);
    if (ids && event.kind == KVSAFE_EVENT_TOKEN) printf("%lu\n", (unsigned long)event.token);
    fflush(stdout);
  } while (event.kind != KVSAFE_EVENT_END);
  fprintf(stderr, "\n%s: %s\n", kvsafe_state_name(event.state), event.message);
  /* [poll] */

  TRY(kvsafe_request_release(request, &error));
  TRY(kvsafe_queue_release(queue, &error));
  TRY(kvsafe_node_release(node, &error));
  TRY(kvsafe_tokenizer_release(config.tokenizer, &error));
  return event.state == KVSAFE_STATE_FINISHED ? 0 : 1;
}
