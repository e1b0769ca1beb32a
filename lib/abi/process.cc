#include "abi/process.h"

#include <pthread.h>

#include <atomic>
#include <cstdlib>

#include "abi/handles.h"

namespace kvsafe::abi {
namespace {

std::atomic<bool> process_is_exiting = false;

// Owners come before what they own, so that their threads have stopped by then.
template <typename Visit>
void for_each_table(Visit visit) {
  const auto visit_all = [&]<typename... Handles>() { (visit(table_of(Handles{})), ...); };
  visit_all.template
  operator()<kvsafe_node, kvsafe_endpoint, kvsafe_request, kvsafe_preflight, kvsafe_transfer,
             kvsafe_batch, kvsafe_seal, kvsafe_pin, kvsafe_lease, kvsafe_pool, kvsafe_tokenizer,
             kvsafe_scope, kvsafe_bias, kvsafe_stops, kvsafe_queue>();
  visit(HandleTable<PendingStep>::instance());
}

// The loader runs this on dlclose(), before the library's atexit() handlers, and on exit(), after
// them. At exit the host's threads and callbacks are in no known state, so we touch nothing.
__attribute__((destructor)) void on_unload() {
  if (process_is_exiting) return;
  for_each_table([](auto& table) { table.take_all(); });
  gpu::Watcher::stop_all();
}

// The parent's objects have lost their threads, and may be locked for ever. Destroying one could
// hang, or write to a socket or a pool that the parent still uses.
void in_child_of_fork() {
  for_each_table([](auto& table) { table.abandon(); });
  gpu::Watcher::abandon_all();
  restart_handle_ids();
}

// Racing callers may register twice, which is harmless. A once-flag could be inherited locked.
Status watch_unless(std::atomic<bool>& is_watched) {
  if (is_watched) return {};
  if (std::atexit([] { process_is_exiting = true; }) != 0 ||
      pthread_atfork(nullptr, nullptr, in_child_of_fork) != 0) {
    return fail(Code::kOutOfMemory, "out of memory");
  }
  is_watched = true;
  return {};
}

}  // namespace

Status watch_process() {
  static constinit std::atomic<bool> is_watched = false;
  return watch_unless(is_watched);
}

Status watch_process_for_pools() {
  static constinit std::atomic<bool> is_watched = false;
  return watch_unless(is_watched);
}

}  // namespace kvsafe::abi
