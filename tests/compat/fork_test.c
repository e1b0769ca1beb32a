/* Forks while other threads are inside the library.
 *
 * Usage: fork_test LIBRARY MODEL_FOLDER KEY_FILE */

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest.h"

enum { FORK_COUNT = 60, PATIENCE_S = 120 };

static Pair pair;
static uint64_t reply;
static int is_over;

static int goes_on(void) { return !__atomic_load_n(&is_over, __ATOMIC_RELAXED); }

static void* keep_generating(void* unused) {
  while (goes_on()) check(run_request(pair) == reply, "the parent's replies are undisturbed");
  return unused;
}

/* It spends its life under the locks of the tables of handles. */
static void* keep_making_handles(void* unused) {
  while (goes_on()) {
    kvsafe_scope scope;
    kvsafe_node_info info = {sizeof info};
    CALL(kvsafe_scope_create, "alice", 5, NULL, 0, NULL, 0, &scope);
    CALL(kvsafe_scope_release, scope);
    CALL(kvsafe_node_get_info, pair.prefill, &info);
  }
  return unused;
}

static void check_nothing_is_inherited(kvsafe_scope scope) {
  int fd;
  GIVES(KVSAFE_E_INVALID_HANDLE, kvsafe_queue_get_fd, pair.queue, &fd);
  GIVES(KVSAFE_E_INVALID_HANDLE, kvsafe_scope_release, scope);
  GIVES(KVSAFE_E_INVALID_HANDLE, kvsafe_node_release, pair.prefill);
  GIVES(KVSAFE_E_INVALID_HANDLE, kvsafe_node_release, pair.decode);
}

/* Children differ in whether they work, whether they release, and how they end. */
static void be_child(int number, kvsafe_scope parents) {
  alarm(PATIENCE_S);
  check_nothing_is_inherited(parents);
  kvsafe_scope own;
  CALL(kvsafe_scope_create, "bob", 3, NULL, 0, NULL, 0, &own);
  if (number % 3 != 0) {
    const Pair own_pair = start_pair("cpu", number % 4 < 2 ? "auto" : "tcp");
    check(run_request(own_pair) == reply, "the child's reply is the same");
    check_nothing_is_inherited(parents);
    if (number % 3 == 1) release_pair(own_pair);
  }
  if (number % 2 == 0) unload_guest();
  exit(0); /* NOLINT(concurrency-mt-unsafe): running the handlers is the point. */
}

int main(int argc, char** argv) {
  read_arguments(argc, argv);
  load_guest(RTLD_LOCAL);
  pair = start_pair("cpu", "tcp");
  reply = run_request(pair);
  kvsafe_scope scope;
  CALL(kvsafe_scope_create, "alice", 5, NULL, 0, NULL, 0, &scope);

  pthread_t generator, maker;
  check(pthread_create(&generator, NULL, keep_generating, NULL) == 0 &&
            pthread_create(&maker, NULL, keep_making_handles, NULL) == 0,
        "the threads start");
  for (int number = 0; number < FORK_COUNT; ++number) {
    const pid_t child = fork();
    if (child == 0) be_child(number, scope);
    int status = -1;
    check(waitpid(child, &status, 0) == child && status == 0, "the child ends well");
  }
  __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
  pthread_join(generator, NULL);
  pthread_join(maker, NULL);

  check(run_request(pair) == reply, "the parent goes on");
  CALL(kvsafe_scope_release, scope);
  release_pair(pair);
  unload_guest();
  return 0;
}
