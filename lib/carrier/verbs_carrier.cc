#include "carrier/verbs_carrier.h"

#include <algorithm>

#include "base/module.h"
#include "carrier/verbs_link.h"

namespace kvsafe {
namespace verbs {
namespace {

constexpr uint64_t kPieceBytes = uint64_t{1} << 20;
// At 400 Gb/s this lasts 335 µs, which covers asking for a piece and hashing it.
constexpr uint64_t kWindowBytesPerPort = uint64_t{16} << 20;

// It stays reachable, so that a leak checker can tell that this is meant.
void leak(std::unique_ptr<Quarantine> quarantine) noexcept {
  static std::atomic<Quarantine*> latest = nullptr;
  Quarantine* const leaked = quarantine.release();
  leaked->next_leaked = latest.exchange(leaked);
}

class VerbsCarrier final : public Carrier {
 public:
  VerbsCarrier(Stack& stack, const CarrierContext& context, std::vector<Port> ports)
      : registry_(ports, /*peers_may_read=*/!context.network.address().empty()),
        fabric_{context, stack, std::move(ports), registry_, *quarantine_, connectors_} {}

  ~VerbsCarrier() override {
    connectors_.join();
    // Without their keys, the quarantined reads can write nothing.
    bool is_safe = registry_.deregister_pool();
    for (Read& read : quarantine_->reads) {
      if (read.bounce) is_safe &= read.bounce->deregister();
    }
    if (is_safe || quarantine_->reads.empty()) return;
    try {
      fabric_.context.log.error(
          "an RDMA device would neither stop {} reads nor give up their memory, which stays "
          "quarantined for good; do not free or reuse the pool's memory until this process ends",
          quarantine_->reads.size());
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the leak is what matters.
    }
    leak(std::move(quarantine_));
  }

  Status register_pool() {
    const CarrierContext& context = fabric_.context;
    Status registered = registry_.register_pool(context.pool);
    reaches_pool_ = registered.has_value();
    if (reaches_pool_ || context.pool.memory().is_host()) return registered;
    context.log.warning(
        "RDMA will stage KV through host memory, since {}. To avoid that, use a driver with "
        "dma-buf, or load a peer-memory module such as nvidia-peermem",
        registered.error().message);
    return {};
  }

  Traits traits() const override {
    return {"verbs", Reach::kTrustedFabric, reaches_pool_, kPieceBytes,
            std::min(kWindowBytesPerPort * fabric_.ports.size(), kMaxWindowBytes)};
  }

  Result<std::unique_ptr<Inlet>> open_inlet(PeerId source, std::shared_ptr<Fuse> fuse) override {
    KVSAFE_TRY(fabric_.context.workers.start());
    return verbs::open_inlet(fabric_, source, std::move(fuse));
  }

  // A responder never learns of a failure; the destination does.
  Result<std::unique_ptr<Outlet>> open_outlet(PeerId destination, ByteView request,
                                              std::shared_ptr<Fuse> /*fuse*/) override {
    return verbs::open_outlet(fabric_, destination, request);
  }

 private:
  Registry registry_;
  std::unique_ptr<Quarantine> quarantine_ = std::make_unique<Quarantine>();
  Connectors connectors_;
  Fabric fabric_;
  bool reaches_pool_ = false;
};

Finding inspect_port(const Port& port) {
  const Result<RailEnd> end = end_of(port, Role::kReader, {});
  if (!end) return {"rdma_port", end.error().code, end.error().message};
  const DeviceLimits limits = port.device->limits();
  return {"rdma_port", Code::kOk,
          fmt::format("{} is active: GID index {}, LID {}, MTU {}. Its limits are {} requests in a "
                      "queue, {} reads at once, {} scatter entries and {} bytes in a read",
                      describe(*end), end->gids.front().index, end->lid, end->mtu_bytes,
                      limits.max_requests, limits.max_reads_asked, limits.max_scatter,
                      end->max_message_bytes)};
}

Result<Survey> survey_of(const Result<Stack*>& stack, const CarrierSettings& settings) {
  KVSAFE_ASSIGN(const auto choices, parse_port_choices(settings.rdma_devices));
  if (!stack) return fail(stack.error());
  return survey_ports(**stack, choices);
}

}  // namespace

Result<Fabric::WorkingPorts> Fabric::working_ports(PeerId peer, Role role) const {
  const Result<Route> route = context.network.route_to(peer);
  const std::optional<Location> control = route ? stack.locate(route->local.storage) : std::nullopt;
  WorkingPorts working;
  std::string problem;
  for (const Port& port : ports) {
    if (Result<RailEnd> end = end_of(port, role, control)) {
      working.ports.push_back(&port);
      working.ends.push_back(std::move(*end));
    } else {
      problem = end.error().message;
    }
  }
  if (working.ports.empty()) return fail(Error(Code::kPeerUnavailable, std::move(problem)));
  return working;
}

Result<Stack*> load_stack() {
  return load_module<Stack>("verbs", kModuleVersion,
                            "rdma-core's libibverbs and librdmacm (in Debian: libibverbs1, "
                            "librdmacm1 and ibverbs-providers, and their -dev packages to build)");
}

Result<std::unique_ptr<Carrier>> make_carrier(Stack& stack, const CarrierContext& context) {
  KVSAFE_ASSIGN(Survey survey, survey_of(&stack, context.settings));
  KVSAFE_ASSIGN(Selection selection, select_ports(std::move(survey)));
  for (const Error& problem : selection.problems) context.log.info("{}", problem.message);
  if (!stack.survives_fork()) {
    context.log.warning(
        "on this kernel a fork() breaks RDMA to private memory, and transfers then fail their "
        "checks; if this process forks, set RDMAV_FORK_SAFE=1");
  }
  auto carrier = std::make_unique<VerbsCarrier>(stack, context, std::move(selection.ports));
  KVSAFE_TRY(carrier->register_pool());
  return carrier;
}

std::vector<Finding> inspect(const Result<Stack*>& stack, const CarrierSettings& settings) {
  std::vector<Finding> findings{{"verbs"}, inspect_memlock()};
  const auto selection = survey_of(stack, settings).and_then([&](Survey survey) {
    for (const Port& port : survey.ports) findings.push_back(inspect_port(port));
    for (const Error& why : survey.unopened) {
      findings.push_back({"rdma_port", why.code, why.message});
    }
    return select_ports(std::move(survey));
  });
  if (!selection) {
    findings.front() = {"verbs", selection.error().code, selection.error().message};
    return findings;
  }
  std::string& message = findings.front().message = "RDMA can use";
  for (const Port& port : selection->ports) message += fmt::format(" {}", port.name());
  if (!settings.trusted_fabric) message += "; between hosts, both nodes must set trusted_fabric";
  return findings;
}

}  // namespace verbs

Result<std::unique_ptr<Carrier>> make_verbs_carrier(const CarrierContext& context) {
  KVSAFE_ASSIGN(verbs::Stack* const stack, verbs::load_stack());
  return verbs::make_carrier(*stack, context);
}

Status check_verbs(const CarrierSettings& settings) {
  KVSAFE_TRY(verbs::survey_of(verbs::load_stack(), settings).and_then(verbs::select_ports));
  return {};
}

std::vector<Finding> inspect_verbs(const CarrierSettings& settings) {
  return verbs::inspect(verbs::load_stack(), settings);
}

}  // namespace kvsafe
