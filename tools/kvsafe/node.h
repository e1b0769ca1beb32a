#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tools/kvsafe/commands.h"
#include "tools/kvsafe/console.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::cli {

// A node's network, and all the rest. Both point into `options`.
kvsafe_network_config to_network_config(const NodeOptions& options);
kvsafe_node_config to_config(uint32_t role, const NodeOptions& options);

// Starts a node that logs to `console`, and shows its progress. Loading cannot be cancelled, so a
// stop signal meanwhile ends the process, with the status that `on_stop` returns.
Node load_node(uint32_t role, const NodeOptions& options, kvsafe_tokenizer tokenizer,
               Console& console, const std::function<ExitStatus()>& on_stop,
               kvsafe_queue events = {});

kvsafe_node_info info_of(const Node& node);

// Lets the requests run for `timeout_ms`, fails the rest, and reads the stats once the pages are
// back.
kvsafe_stats drain_node(const Node& node, uint32_t timeout_ms, Console& console);

std::string to_json(const kvsafe_stats& stats);

}  // namespace kvsafe::cli
