/* The library as a guest of a host that links to nothing of ours. */

#ifndef KVSAFE_COMPAT_GUEST_H
#define KVSAFE_COMPAT_GUEST_H

#include <dlfcn.h>

#include "kvsafe.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A prefill node and a decode node that knows it. */
typedef struct Pair {
  kvsafe_node prefill;
  kvsafe_node decode;
  kvsafe_queue queue;
} Pair;

extern void* guest;

void check(int holds, const char* what);
void* find_function(const char* name);
void check_code(kvsafe_code code, kvsafe_code expected, const char* what);
kvsafe_error* thread_error(void);

/* Looks a function up, gives it the type that the header declares, and calls it. */
#define TRY(function, ...) \
  (__extension__(__typeof__(function)*) find_function(#function))(__VA_ARGS__, thread_error())
#define GIVES(code, function, ...) check_code(TRY(function, __VA_ARGS__), code, #function)
#define CALL(function, ...) GIVES(KVSAFE_OK, function, __VA_ARGS__)

/* Takes the arguments LIBRARY MODEL_FOLDER KEY_FILE, and returns the one after them, or NULL. */
const char* read_arguments(int argc, char** argv);

void load_guest(int flags);
/* Checks that the library has really gone. */
void unload_guest(void);

kvsafe_code try_to_start_node(uint32_t role, const char* device, const char* transport,
                              kvsafe_node* node);
Pair start_pair(const char* device, const char* transport);
/* Returns a digest of the reply, whose KV has crossed from one node to the other. */
uint64_t run_request(Pair pair);
void release_pair(Pair pair);

#ifdef __cplusplus
}
#endif

#endif
