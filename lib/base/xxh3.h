#pragma once

#include <cstddef>
#include <cstdint>

namespace kvsafe {

// xxHash's functions, compiled in from its header. Its shared library has no symbol versions, so a
// host that exports its own copy, of any age, would otherwise compute our checksums.
struct Xxh3 {
  uint64_t (*hash64)(const void* bytes, size_t size);
  void (*default_secret)(void* secret);

  // XXH3-128 of a stream. `begin` gives null if there is no memory.
  void* (*begin)();
  void (*add)(void* state, const void* bytes, size_t size);
  void (*finish)(const void* state, uint64_t* low, uint64_t* high);
  void (*end)(void* state);
};

// xxh3.cc is compiled once for each. The last two exist only on x86-64.
extern const Xxh3 kXxh3Baseline;
extern const Xxh3 kXxh3Avx2;
extern const Xxh3 kXxh3Avx512;

// The widest that this processor can run.
const Xxh3& best_xxh3();

}  // namespace kvsafe
