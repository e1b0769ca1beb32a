/* Loads the library, runs a request through two nodes, and unloads it, over and over. Every other
 * time it releases nothing first.
 *
 * Usage: dlopen_test LIBRARY MODEL_FOLDER KEY_FILE DEVICE CYCLE_COUNT */

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "guest.h"

/* By then the libraries under ours, which stay loaded, have made all that they keep. */
enum { WARM_CYCLES = 20 };

static int count_entries(const char* path) {
  struct dirent** entries;
  const int count = scandir(path, &entries, NULL, NULL);
  check(count > 0, path);
  for (int index = 0; index < count; ++index) free(entries[index]);
  free((void*)entries);
  return count;
}

static int count_mappings(void) {
  FILE* maps = fopen("/proc/self/maps", "re");
  check(maps != NULL, "/proc/self/maps");
  int count = 0;
  for (int character; (character = getc(maps)) != EOF;) count += character == '\n';
  fclose(maps);
  return count;
}

/* The C library gives out the lowest key that is free. */
static pthread_key_t next_thread_key(void) {
  pthread_key_t key;
  check(pthread_key_create(&key, NULL) == 0 && pthread_key_delete(key) == 0, "a key is free");
  return key;
}

static size_t heap_bytes(void) {
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

/* A handler that was left behind would now be called in memory that is gone. */
static void check_handlers(void) {
  const pid_t child = fork();
  if (child == 0) exit(0); /* NOLINT(concurrency-mt-unsafe): it has one thread. */
  int status = -1;
  check(waitpid(child, &status, 0) == child && status == 0, "no fork or exit handler is left");
}

static void run_cycle(const char* device, long number) {
  const int thread_count = count_entries("/proc/self/task");
  const int descriptor_count = count_entries("/proc/self/fd");
  load_guest(RTLD_LOCAL);
  const Pair pair = start_pair(device, number / 2 % 4 == 1 ? "tcp" : "auto");
  run_request(pair);
  if (number % 2 == 0) release_pair(pair);
  unload_guest();

  check(count_entries("/proc/self/fd") == descriptor_count, "no descriptor is left");
  /* A joined thread stays listed for a moment. */
  for (int tries = 0; count_entries("/proc/self/task") != thread_count; ++tries) {
    check(tries < 100000, "no thread is left");
    nanosleep(&(struct timespec){0, 100000}, NULL);
  }
}

int main(int argc, char** argv) {
  const char* device = read_arguments(argc, argv);
  check(argc == 6, "the last arguments are DEVICE CYCLE_COUNT");
  const long cycle_count = strtol(argv[5], NULL, 10);
  long number = 0;
  while (number < cycle_count && number < WARM_CYCLES) run_cycle(device, number++);
  if (number == cycle_count) return 0;

  const int mapping_count = count_mappings();
  const pthread_key_t key = next_thread_key();
  const size_t warm_bytes = heap_bytes();
  while (number < cycle_count) run_cycle(device, number++);
  const long growth_bytes = (long)(heap_bytes() - warm_bytes);
  const int mapping_growth = count_mappings() - mapping_count;
  printf("the heap grew by %ld bytes, and the mappings by %d\n", growth_bytes, mapping_growth);
  fflush(stdout);
  /* The smallest block takes 32 bytes, so one lost in every fourth cycle is too much. */
  check(growth_bytes < 8 * (cycle_count - WARM_CYCLES), "the heap does not grow");
  check(mapping_growth <= 0, "no mapping is left");
  check(next_thread_key() == key, "no thread key is left");
  check_handlers();
  return 0;
}
