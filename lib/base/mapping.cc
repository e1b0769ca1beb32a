#include "base/mapping.h"

#include <sys/mman.h>

#include <cerrno>

namespace kvsafe {

Result<Mapping> Mapping::allocate(uint64_t size_bytes, std::string_view purpose) {
  Mapping mapping;
  if (size_bytes == 0) return mapping;
  void* memory =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    return fail(Code::kOutOfMemory, "cannot allocate {} bytes for {}: {}", size_bytes, purpose,
                errno_text(errno));
  }
  // Both are advice, and the buffer works without either.
  madvise(memory, size_bytes, MADV_HUGEPAGE);
  madvise(memory, size_bytes, MADV_DONTDUMP);
  mapping.memory_ = {static_cast<std::byte*>(memory), Unmap{size_bytes}};
  return mapping;
}

void Mapping::Unmap::operator()(std::byte* memory) const { munmap(memory, size_bytes); }

}  // namespace kvsafe
