/* Linked into a host that exports it: an xxHash with the usual names, and other results. Before
 * version 0.8, XXH3 really gave others. */

#include <stdint.h>

typedef struct Wide {
  uint64_t low;
  uint64_t high;
} Wide;

/* NOLINTBEGIN(readability-identifier-naming) */
#define NARROW(name) \
  uint64_t name(void) { return 7; }
#define IDLE(name) \
  int name(void) { return 0; }

NARROW(XXH3_64bits)
NARROW(XXH3_64bits_dispatch)
IDLE(XXH3_64bits_reset)
IDLE(XXH3_128bits_reset)
IDLE(XXH3_128bits_update)
IDLE(XXH3_128bits_update_dispatch)
IDLE(XXH3_freeState)
IDLE(XXH3_generateSecret_fromSeed)

Wide XXH3_128bits_digest(void) { return (Wide){7, 7}; }

void* XXH3_createState(void) {
  static char state;
  return &state;
}
/* NOLINTEND(readability-identifier-naming) */
