#include "base/xxh3.h"

namespace kvsafe {

const Xxh3& best_xxh3() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return kXxh3Avx512;
  if (__builtin_cpu_supports("avx2")) return kXxh3Avx2;
#endif
  return kXxh3Baseline;
}

}  // namespace kvsafe
