/* The KV layer alone: one process computes a prompt's KV, and another pulls and verifies it.
 *
 *     cc move_pages.c $(pkg-config --cflags --libs kvsafe) && ./a.out */

#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier) */

#include <kvsafe.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGES = 8, PAGE_TOKENS = 16, PROMPT_TOKENS = 40 };

static const uint32_t prompt[PROMPT_TOKENS] = {464, 2068, 7586};
static float cache[PAGES][PAGE_TOKENS]; /* The engine's own memory: one number for each token. */
static uint32_t table[PAGES];
static size_t page_count;

static kvsafe_error error = {sizeof error};
static kvsafe_queue queue;
static kvsafe_endpoint endpoint;
static kvsafe_lease lease;

/* What a router would carry from one side to the other. */
struct Handoff {
  kvsafe_endpoint_info source;
  char ticket[KVSAFE_TICKET_SIZE];
  size_t ticket_size;
};

static void require(int holds, const char* otherwise) {
  if (holds) return;
  fprintf(stderr, "%s\n", otherwise);
  _exit(1);
}

static void check(kvsafe_code code) { require(code == KVSAFE_OK, error.message); }

static float* slot(int position) {
  return &cache[table[position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

static kvsafe_event await_finish(void) {
  kvsafe_event event;
  size_t count;
  do {
    check(kvsafe_queue_poll(queue, &event, 1, sizeof event, &count, -1, &error));
  } while (event.kind != KVSAFE_EVENT_END);
  require(event.state == KVSAFE_STATE_FINISHED, event.message);
  return event;
}

/* Both sides adopt their memory, and claim pages for the same tenant and prompt. */
static void start(const char* key_file, const char* listen_address) {
  const kvsafe_plane plane = {sizeof plane, cache, .dtype = KVSAFE_DTYPE_F32, .head_size = 1};
  const kvsafe_layout layout = {sizeof layout, &plane, 1, sizeof plane, PAGES, PAGE_TOKENS};
  const kvsafe_pool_config pool_config = {sizeof pool_config, &layout, "my-model@v1", 128};
  const kvsafe_network_config network = {sizeof network, key_file, listen_address};
  const kvsafe_endpoint_config endpoint_config = {sizeof endpoint_config, &network};
  kvsafe_pool pool;
  kvsafe_scope scope;
  check(kvsafe_queue_create(&queue, &error));
  check(kvsafe_pool_create(&pool_config, &pool, &error));
  check(kvsafe_endpoint_create(pool, &endpoint_config, &endpoint, &error));
  check(kvsafe_scope_create("alice", 5, NULL, 0, NULL, 0, &scope, &error));
  check(kvsafe_lease_claim(pool, scope, prompt, PROMPT_TOKENS, &lease, &error));
  check(kvsafe_lease_get_pages(lease, 0, table, PAGES, &page_count, &error));
  check(kvsafe_scope_release(scope, &error));
  check(kvsafe_pool_release(pool, &error)); /* The lease and the endpoint keep it. */
}

/* [offer] */
static kvsafe_transfer run_source(int router) {
  kvsafe_pin pin;
  check(kvsafe_pin_write(lease, NULL, NULL, &pin, &error));
  for (int position = 0; position < PROMPT_TOKENS; ++position) *slot(position) = (float)position;
  check(kvsafe_pin_commit(pin, &error));

  kvsafe_seal seal;
  check(kvsafe_seal_create(lease, NULL, NULL, queue, 0, &seal, &error));
  await_finish();

  struct Handoff out = {0};
  kvsafe_transfer offer;
  out.source.struct_size = sizeof out.source;
  check(kvsafe_endpoint_get_info(endpoint, &out.source, &error));
  check(kvsafe_ticket_create(0, out.ticket, sizeof out.ticket, &out.ticket_size, &error));
  check(kvsafe_transfer_offer(endpoint, out.ticket, out.ticket_size, lease, NULL, NULL, queue, 0,
                              &offer, &error));
  check(kvsafe_transfer_add_seal(offer, seal, &error));
  check(kvsafe_seal_release(seal, &error));
  require(write(router, &out, sizeof out) == sizeof out, "the destination is gone");
  await_finish();
  return offer;
}
/* [offer] */

/* [pull] */
static kvsafe_transfer run_destination(int router) {
  struct Handoff in;
  kvsafe_transfer pull;
  require(read(router, &in, sizeof in) == sizeof in, "the source is gone");
  check(kvsafe_transfer_pull(endpoint, in.source.address, in.ticket, in.ticket_size, lease, NULL,
                             NULL, queue, 0, &pull, &error));
  const kvsafe_event end = await_finish();

  /* Before each step, check the very table that attention will use. */
  check(kvsafe_lease_check(lease, 0, table, page_count, PROMPT_TOKENS, &error));
  require(*slot(39) == 39, "the last position is wrong");
  printf("verified %d bytes in %d pages\n", (int)end.kv_bytes_verified, (int)page_count);
  return pull;
}
/* [pull] */

int main(void) {
  char key_file[64];
  snprintf(key_file, sizeof key_file, "move_pages.%d.key", (int)getpid());
  check(kvsafe_key_generate(key_file, &error));

  int router[2];
  require(pipe(router) == 0, "cannot make a pipe");
  const pid_t child = fork(); /* Before the library has started a thread. */
  require(child >= 0, "cannot fork");
  close(router[child ? 0 : 1]);

  start(key_file, child ? "127.0.0.1:0" : NULL);
  const kvsafe_transfer transfer = child ? run_source(router[1]) : run_destination(router[0]);
  check(kvsafe_transfer_release(transfer, &error));
  check(kvsafe_lease_release(lease, &error));
  check(kvsafe_endpoint_release(endpoint, &error));
  check(kvsafe_queue_release(queue, &error));

  int status = 0;
  if (child) {
    waitpid(child, &status, 0);
    remove(key_file);
  }
  return status != 0;
}
