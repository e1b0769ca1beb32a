/* An engine that keeps its own memory and page numbers, with the KV layer under it. One of its
 * block tables slips, and only that request fails.
 *
 *     cc guard_engine.c $(pkg-config --cflags --libs kvsafe) && ./a.out */

#include <kvsafe.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGES = 16, PAGE_TOKENS = 4, HEADS = 2, HEAD_SIZE = 8, MAX_PAGES = 8, PROMPT_TOKENS = 6 };

static float cache[2][PAGES][PAGE_TOKENS][HEADS][HEAD_SIZE]; /* One layer's keys and values. */
static const uint32_t prompt[PROMPT_TOKENS] = {464, 2068, 7586, 21831, 18045, 625};

static kvsafe_error error = {sizeof error};
static kvsafe_pool pool;

static void check(kvsafe_code code) {
  if (code == KVSAFE_OK) return;
  fprintf(stderr, "%s\n", error.message);
  _Exit(1);
}

/* [pool] */
static void adopt(void) {
  kvsafe_plane planes[2];
  for (int index = 0; index < 2; ++index) {
    planes[index] = (kvsafe_plane){sizeof(kvsafe_plane),
                                   .base = cache[index],
                                   .size_bytes = sizeof cache[0],
                                   .page_stride = sizeof cache[0][0],
                                   .token_stride = sizeof cache[0][0][0],
                                   .head_stride = sizeof cache[0][0][0][0],
                                   .dtype = KVSAFE_DTYPE_F32,
                                   .head_count = HEADS,
                                   .head_size = HEAD_SIZE};
  }
  const kvsafe_layout layout = {sizeof layout, planes, 2, sizeof *planes, PAGES, PAGE_TOKENS};
  const kvsafe_pool_config config = {sizeof config,         &layout,
                                     "my-model@v1",         .context_tokens = 32,
                                     .host_picks_pages = 1, .reserved_pages = 1};
  check(kvsafe_pool_create(&config, &pool, &error));
}
/* [pool] */

/* [admit] */
static kvsafe_lease admit(const char* tenant, const uint32_t* pages, size_t cached, size_t count) {
  kvsafe_scope scope;
  kvsafe_lease lease;
  check(kvsafe_scope_create(tenant, strlen(tenant), NULL, 0, NULL, 0, &scope, &error));
  check(kvsafe_lease_claim(pool, scope, prompt, PROMPT_TOKENS, &lease, &error));
  check(kvsafe_scope_release(scope, &error));
  check(kvsafe_lease_share_pages(lease, 0, pages, cached, &error));
  check(kvsafe_lease_add_pages(lease, 0, pages + cached, count - cached, 0, NULL, &error));
  return lease;
}
/* [admit] */

/* Stands for the model: it writes where the slot mapping says. */
static void run_kernels(const kvsafe_step_tables* tables) {
  for (size_t token = 0; token < tables->slot_count; ++token) {
    const int64_t slot = tables->slots[token];
    cache[0][slot / PAGE_TOKENS][slot % PAGE_TOKENS][0][0] = 1;
  }
}

/* [step] */
static int step(const kvsafe_row* rows, size_t row_count, const kvsafe_step_tables* tables,
                kvsafe_code* verdicts) {
  kvsafe_pin pin;
  if (kvsafe_pin_step(pool, rows, row_count, sizeof *rows, tables, 1, sizeof *tables, NULL,
                      verdicts, &pin, &error) != KVSAFE_OK) {
    return 0; /* End each request whose verdict is not KVSAFE_OK, and go on without them. */
  }
  run_kernels(tables);
  check(kvsafe_pin_commit(pin, &error));
  return 1;
}
/* [step] */

int main(void) {
  adopt();
  uint32_t pages[2][MAX_PAGES] = {{5, 2}, {7, 3}};
  const kvsafe_lease alice = admit("alice", pages[0], 0, 2);
  const kvsafe_lease bob = admit("bob", pages[1], 0, 2);
  const kvsafe_row rows[] = {{sizeof *rows, alice, 0, PROMPT_TOKENS},
                             {sizeof *rows, bob, 0, PROMPT_TOKENS}};
  const int64_t slots[] = {20, 21, 22, 23, 8, 9, 28, 29, 30, 31, 12, 13};
  kvsafe_step_tables tables = {sizeof tables, pages[0], MAX_PAGES, slots, 12};

  pages[1][0] = pages[0][0]; /* The slip. */
  kvsafe_code verdicts[2] = {KVSAFE_OK, KVSAFE_OK};
  if (step(rows, 2, &tables, verdicts) || verdicts[0] != KVSAFE_OK) return 1;
  printf("bob: %s: %s\n", kvsafe_code_name(verdicts[1]), error.message);
  check(kvsafe_lease_release(bob, &error));

  tables.slot_count = PROMPT_TOKENS;
  if (!step(rows, 1, &tables, verdicts)) return 1;
  check(kvsafe_lease_release(alice, &error));

  /* Her next request finds her first page in the engine's prefix cache. */
  const kvsafe_lease again = admit("alice", pages[0], 1, 2);
  check(kvsafe_lease_check(again, 0, pages[0], 2, PAGE_TOKENS, &error));
  printf("alice: finished, and her first page was revived\n");
  check(kvsafe_lease_release(again, &error));
  check(kvsafe_pool_release(pool, &error));
  return 0;
}
