#include "tests/oom/interposers.h"

#include <dlfcn.h>
#include <malloc.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include "tests/oom/trial.h"

namespace kvsafe::oom {
namespace {

// Relaxed, so that counting does not hide a race from ThreadSanitizer.
class Count {
 public:
  void add(int64_t change) { value_.fetch_add(change, std::memory_order_relaxed); }
  int64_t get() const { return value_; }

 private:
  std::atomic<int64_t> value_ = 0;
};

Count c_block_count;
Count mapping_count;
Count thread_count;
std::atomic<bool> openssl_may_fail = false;
thread_local AllocationFault* new_threads_fault = nullptr;
thread_local bool skips_a_generation = false;

bool strikes(Allocation kind) {
  if (!AllocationFault::strikes(kind)) return false;
  errno = ENOMEM;
  return true;
}

void* openssl_realloc(void* block, size_t size, const char* /*file*/, int /*line*/) {
  if (size > 0 && openssl_may_fail && strikes(Allocation::kOpenSsl)) return nullptr;
  const Exposure counted_already(nullptr);
  return std::realloc(block, size);
}

template <typename F>
F* next_definition(const char* name) {
  const Exposure ours(nullptr);
  return reinterpret_cast<F*>(dlsym(RTLD_NEXT, name));
}

struct ThreadStart {
  void* (*body)(void*);
  void* argument;
  AllocationFault* fault;
  bool is_skipped;
};

void* run_thread(void* given) {
  const std::unique_ptr<ThreadStart> start(static_cast<ThreadStart*>(given));
  const Exposure exposure(start->is_skipped ? nullptr : start->fault);
  expose_new_threads(start->fault);
  void* result = start->body(start->argument);
  thread_count.add(-1);
  return result;
}

}  // namespace

void interpose_openssl() {
  const auto allocate = [](size_t size, const char* file, int line) {
    return openssl_realloc(nullptr, size, file, line);
  };
  const auto release = [](void* block, const char* /*file*/, int /*line*/) { std::free(block); };
  if (!CRYPTO_set_mem_functions(allocate, openssl_realloc, release)) std::abort();
  // So that the allocations, and the time that they take, are the same on every machine.
  if (!OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, nullptr)) std::abort();
}

// ThreadSanitizer cannot see into OpenSSL, and would spend a third of its time here.
void let_openssl_fail([[maybe_unused]] bool may_fail) {
#ifndef KVSAFE_THREAD_SANITIZED
  openssl_may_fail = may_fail;
#endif
}

void expose_new_threads(AllocationFault* fault, bool only_theirs) {
  new_threads_fault = fault;
  skips_a_generation = only_theirs;
}

Resources Resources::now() {
  const int64_t descriptors =
      std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  return {live_allocation_count(), c_block_count.get(), mapping_count.get(), thread_count.get(),
          descriptors};
}

}  // namespace kvsafe::oom

using namespace kvsafe;
using namespace kvsafe::oom;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved.
extern "C" {

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                   void* argument) noexcept {
  static auto* const real =
      next_definition<int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>(
          "pthread_create");
  if (strikes(Allocation::kThread)) return EAGAIN;
  const Exposure counted_already(nullptr);
  thread_count.add(1);
  auto* start =
      new (std::nothrow) ThreadStart{body, argument, new_threads_fault, skips_a_generation};
  if (!start || real(thread, attributes, run_thread, start) != 0) std::abort();
  return 0;
}

// A sanitizer calls these itself, before it can run instrumented code.
#ifndef KVSAFE_SANITIZED

void* mmap(void* address, size_t size, int protection, int flags, int fd, off_t offset) noexcept {
  static auto* const real = next_definition<void*(void*, size_t, int, int, int, off_t)>("mmap");
  if (strikes(Allocation::kMapping)) return MAP_FAILED;
  void* memory = real(address, size, protection, flags, fd, offset);
  if (memory != MAP_FAILED) mapping_count.add(1);
  return memory;
}

int munmap(void* address, size_t size) noexcept {
  static auto* const real = next_definition<int(void*, size_t)>("munmap");
  mapping_count.add(-1);
  return real(address, size);
}

// In a host, a second close could take away a descriptor that another thread has just opened.
int close(int fd) {
  const int result = static_cast<int>(syscall(SYS_close, fd));
  if (result != 0 && errno == EBADF && fd >= 0) give_up("a descriptor was closed twice");
  return result;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): glibc's own allocator.
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_realloc(void* block, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

static void* counted(void* block) {
  if (block) c_block_count.add(1);
  return block;
}

void* malloc(size_t size) noexcept {
  return strikes(Allocation::kMalloc) ? nullptr : counted(__libc_malloc(size));
}

void* calloc(size_t count, size_t size) noexcept {
  return strikes(Allocation::kMalloc) ? nullptr : counted(__libc_calloc(count, size));
}

void* realloc(void* block, size_t size) noexcept {
  if (!block) return malloc(size);
  if (size > 0) return strikes(Allocation::kMalloc) ? nullptr : __libc_realloc(block, size);
  free(block);
  return nullptr;
}

void* memalign(size_t alignment, size_t size) noexcept {
  return strikes(Allocation::kMalloc) ? nullptr : counted(__libc_memalign(alignment, size));
}

void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }

int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  *block = memalign(alignment, size);
  return *block ? 0 : ENOMEM;
}

void free(void* block) noexcept {
  if (block) c_block_count.add(-1);
  __libc_free(block);
}

#endif
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
