/* A shared library of the host's, whose initialiser runs before the C library prepares for exit. */

#include "kvsafe.h"

__attribute__((visibility("default"))) kvsafe_queue early_queue;

__attribute__((constructor)) static void make_queue(void) {
  kvsafe_queue_create(&early_queue, NULL);
}
