#include "base/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <charconv>

#include "base/kernel_file.h"

namespace kvsafe {

uint64_t memory_limit_bytes(const std::string& cgroup_folder) {
  uint64_t limit = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const char* name : {"/memory.max", "/memory/memory.limit_in_bytes"}) {
    const std::string text = read_kernel_file(cgroup_folder + name);
    uint64_t stated = limit;  // Stays so for "max", or if there is no such file.
    std::from_chars(text.data(), text.data() + text.size(), stated);
    limit = std::min(limit, stated);
  }
  return limit;
}

Result<Mapping> Mapping::allocate(uint64_t size_bytes, std::string_view purpose, Sharing sharing) {
  Mapping mapping;
  if (size_bytes == 0) return mapping;
  // The kernel would grant it, and kill the host once it was used.
  if (const uint64_t limit = memory_limit_bytes(); size_bytes > limit) {
    return fail(Code::kOutOfMemory,
                "cannot allocate {} bytes for {}: this machine or container has {} bytes",
                size_bytes, purpose, limit);
  }
  if (sharing == Sharing::kReaders && mapping.map_file(size_bytes)) return mapping;
  if (!mapping.map(size_bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1)) {
    return fail(Code::kOutOfMemory, "cannot allocate {} bytes for {}: {}", size_bytes, purpose,
                errno_text(errno));
  }
  return mapping;
}

bool Mapping::map(uint64_t size_bytes, int flags, int file) {
  void* memory = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, flags, file, 0);
  if (memory == MAP_FAILED) return false;
  // Both are advice, and the buffer works without either.
  madvise(memory, size_bytes, MADV_HUGEPAGE);
  madvise(memory, size_bytes, MADV_DONTDUMP);
  memory_ = {static_cast<std::byte*>(memory), Unmap{size_bytes}};
  return true;
}

bool Mapping::map_file(uint64_t size_bytes) {
  // Growing a file beyond this limit raises a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size_bytes) {
    return false;
  }
  constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL;
  UniqueFd file(memfd_create("kvsafe-pool", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(size_bytes)) != 0 ||
      !map(size_bytes, MAP_SHARED, file.get()) || madvise(data(), size_bytes, MADV_DONTFORK) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, kSeals) != 0) {
    memory_.reset();
    return false;
  }
  file_ = std::move(file);
  return true;
}

void Mapping::Unmap::operator()(std::byte* memory) const { munmap(memory, size_bytes); }

}  // namespace kvsafe
