#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "node/node.h"
#include "node/operation.h"

namespace kvsafe {

// The host's view of a preflight, which outlives it and its node. Thread-safe.
class HostPreflight : public std::enable_shared_from_this<HostPreflight> {
 public:
  Status start(Node& node, PrefillId prefill, Preflight::Kind kind,
               std::shared_ptr<Operation> operation);
  // Once. It cannot fail.
  void cancel() const { cancel_(); }

  using Checks = std::vector<std::shared_ptr<const Preflight::Check>>;
  Checks checks() const;

 private:
  class Relay;

  Task cancel_;

  mutable std::mutex mutex_;
  Checks checks_;
};

}  // namespace kvsafe
