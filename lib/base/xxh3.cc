// Include nothing that has inline functions: the linker might keep this file's wider copy of one.

#include "base/xxh3.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kvsafe {

static_assert(XXH3_SECRET_DEFAULT_SIZE == 192, "as kXxh3SecretBytes has it");

constinit const Xxh3 KVSAFE_XXH3_TABLE = {
    .hash64 = XXH3_64bits,
    .default_secret = [](void* secret) { XXH3_generateSecret_fromSeed(secret, 0); },
    .begin = []() -> void* {
      XXH3_state_t* const state = XXH3_createState();
      if (state) XXH3_128bits_reset(state);
      return state;
    },
    .add = [](void* state, const void* bytes,
              size_t size) { XXH3_128bits_update(static_cast<XXH3_state_t*>(state), bytes, size); },
    .finish =
        [](const void* state, uint64_t* low, uint64_t* high) {
          const XXH128_hash_t hash = XXH3_128bits_digest(static_cast<const XXH3_state_t*>(state));
          *low = hash.low64;
          *high = hash.high64;
        },
    .end = [](void* state) { XXH3_freeState(static_cast<XXH3_state_t*>(state)); }};

}  // namespace kvsafe
