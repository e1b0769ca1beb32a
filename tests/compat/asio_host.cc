// A host that exports an Asio of its own, whose classes have the library's names and other layouts.
//
// Usage: asio_host LIBRARY MODEL_FOLDER KEY_FILE

#define ASIO_DISABLE_THREADS
#define ASIO_DISABLE_EPOLL
#define ASIO_DISABLE_EVENTFD

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>

#include "guest.h"

namespace {

void run(asio::io_context& context) {
  asio::steady_timer timer(context, std::chrono::milliseconds(1));
  bool has_run = false;
  timer.async_wait([&](const std::error_code& failure) {
    load_guest(RTLD_GLOBAL);
    const Pair pair = start_pair("cpu", "tcp");
    run_request(pair);
    check(context.get_executor().running_in_this_thread(), "the host's Asio knows where it is");
    release_pair(pair);
    unload_guest();
    has_run = !failure;
  });
  context.restart();
  context.run();
  check(has_run, "the host's timer fires");
}

}  // namespace

int main(int argc, char** argv) try {
  read_arguments(argc, argv);
  check(dlsym(RTLD_DEFAULT, "_ZN4asio10io_context3runEv") != nullptr, "the host exports its Asio");
  asio::io_context context;
  run(context);
  run(context);
  return 0;
} catch (...) {
  return 1;
}
