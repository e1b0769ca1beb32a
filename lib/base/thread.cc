#include "base/thread.h"

#include <pthread.h>

#include <csignal>
#include <system_error>

#include "base/float_mode.h"

namespace kvsafe {
namespace {

// A new thread inherits the mask, so it never runs with the signals open.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // A blocked fault kills the process before the host's crash handler can report it.
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace

Result<std::thread> start_thread(const char* name, Task body) {
  const SignalsBlocked blocked;
  try {
    std::thread thread([body = std::move(body)] {
      const DefaultFloatMode exact;
      body();
    });
    pthread_setname_np(thread.native_handle(), name);
    return thread;
  } catch (const std::system_error& error) {
    // That is how the system says that it has no room for a stack, or for one more thread.
    const bool is_full = error.code() == std::errc::resource_unavailable_try_again;
    return fail(is_full ? Code::kOutOfMemory : Code::kIo, "cannot start the thread {}: {}", name,
                error.code().message());
  }
}

}  // namespace kvsafe
