#include <fmt/core.h>
#include <poll.h>

#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/node.h"
#include "tools/kvsafe/stop_signal.h"

namespace kvsafe::cli {

// A server goes on serving whether or not anyone reads its output.
ExitStatus run(const PrefillCommand& command) {
  Console console;
  const auto finish = [&console](const kvsafe_stats& stats) {
    console.print(to_json(stats) + '\n');
    return ExitStatus::kSuccess;
  };

  catch_stop_signals();
  const Node node =
      load_node(KVSAFE_ROLE_PREFILL, command.node, {}, console, [&] { return finish({}); });
  auto info = defaults<kvsafe_node_info>();
  call(kvsafe_node_get_info, node.get(), &info);
  console.print(fmt::format("listening on {}\n", info.address));

  pollfd stop{stop_signal_fd(), POLLIN, 0};
  while (!stop_is_requested()) ::poll(&stop, 1, -1);

  console.log(fmt::format("draining for up to {} ms; a second signal ends it at once",
                          command.drain_timeout_ms));
  return finish(drain_node(node, command.drain_timeout_ms, console));
}

}  // namespace kvsafe::cli
