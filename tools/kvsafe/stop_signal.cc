#include "tools/kvsafe/stop_signal.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace kvsafe::cli {
namespace {

std::atomic<bool> requested = false;
int wakeup_fd = -1;

void on_signal(int number) {
  // Not the default action, which the first process of a container does not have.
  if (requested.exchange(true)) ::_exit(128 + number);
  const int saved_errno = errno;
  ::eventfd_write(wakeup_fd, 1);
  errno = saved_errno;
}

}  // namespace

void catch_stop_signals() {
  wakeup_fd = ::eventfd(0, EFD_CLOEXEC);
  if (wakeup_fd < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGINT, SIGTERM}) ::sigaction(number, &action, nullptr);
}

bool stop_is_requested() { return requested; }

int stop_signal_fd() { return wakeup_fd; }

}  // namespace kvsafe::cli
