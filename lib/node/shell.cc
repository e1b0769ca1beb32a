#include "node/shell.h"

#include "net/tls_network.h"

namespace kvsafe {

Shell::Shell() = default;

Shell::~Shell() { stop(); }

Result<std::unique_ptr<Shell>> Shell::create(const std::optional<NetworkSettings>& network,
                                             Logger log) {
  std::unique_ptr<Shell> shell(new Shell);
  KVSAFE_ASSIGN(shell->loop_, EventLoop::create());
  const Timeouts timeouts = network ? network->timeouts : Timeouts();
  if (network) {
    KVSAFE_ASSIGN(const ClusterKey key, ClusterKey::load(network->key_file));
    KVSAFE_ASSIGN(
        shell->network_,
        TlsNetwork::create(*shell->loop_, {key, network->listen_address, timeouts.peer}, log));
    shell->address_ = shell->network_->address();
  }
  shell->environment_.emplace(
      Environment{*shell->loop_, shell->network_.get(), shell->entropy_, log, timeouts});
  return shell;
}

Status Shell::start(std::unique_ptr<Machine> machine) {
  machine_ = std::move(machine);
  // After a broken invariant nothing in the machine can be trusted to serve, but the host lives on.
  KVSAFE_TRY(loop_->start([this](Error why) {
    why.code = Code::kInternal;  // Even out of memory: no retry here can succeed.
    stop_machine(why);
  }));
  running_ = true;
  return {};
}

void Shell::stop() noexcept {
  if (!loop_) return;
  loop_->stop();
  if (std::exchange(running_, false)) stop_machine({Code::kShuttingDown, "shutting down"});
  network_.reset();
  machine_.reset();
}

Result<kvsafe_stats> Shell::stats() {
  return call<kvsafe_stats>([](const Machine& machine) { return machine.stats(); });
}

void Shell::stop_machine(const Error& why) noexcept {
  try {
    machine_->stop(why);
    if (why.code != Code::kShuttingDown) environment_->log.error("stopped: {}", why.message);
  } catch (...) {  // NOLINT(bugprone-empty-catch): what is left ends when the machine is destroyed.
  }
}

}  // namespace kvsafe
