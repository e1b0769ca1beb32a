#include "carrier/carriers.h"

#include <algorithm>
#include <iterator>

#include "base/kernel_file.h"
#include "carrier/host_limits.h"
#include "carrier/ipc_carrier.h"
#include "carrier/nccl_carrier.h"
#include "carrier/shm_carrier.h"
#include "carrier/tcp_carrier.h"
#include "carrier/verbs_carrier.h"

namespace kvsafe {
namespace {

using Choice = CarrierSettings::Choice;

constexpr const char* kBootIdPath = "/proc/sys/kernel/random/boot_id";

Status check_shm() {
  if (!read_kernel_file(kBootIdPath).empty()) return {};
  return fail(Code::kUnsupported,
              "shared memory needs {} to tell that a peer is on this host; mount /proc",
              kBootIdPath);
}

// An operator who names devices must hear if they do not work.
bool needs_verbs(const CarrierSettings& settings) {
  return settings.transport == Choice::kVerbs ||
         (settings.allows(Choice::kVerbs) && !settings.rdma_devices.empty());
}

}  // namespace

Status Carriers::check(const CarrierSettings& settings) {
  if (settings.transport == Choice::kNccl) return check_nccl();
  if (needs_verbs(settings)) return check_verbs(settings);
  return settings.transport == Choice::kShm ? check_shm() : Status();
}

std::vector<Finding> Carriers::inspect(const CarrierSettings& settings) {
  const Status shm = check_shm();
  std::vector<Finding> findings = {
      {"tcp", Code::kOk,
       fmt::format("up to {} streams to each peer, {}", settings.thread_count + 1,
                   settings.trusted_fabric ? "unencrypted if it trusts the fabric too"
                                           : "encrypted with AES-128-GCM")},
      {"shm", shm ? Code::kOk : shm.error().code,
       shm ? "for peers of this user, on this host and in this network namespace"
           : shm.error().message}};
  std::ranges::move(inspect_verbs(settings), std::back_inserter(findings));
  std::ranges::move(inspect_host_limits(settings), std::back_inserter(findings));
  return findings;
}

Carriers::Carriers(CarrierSettings settings, std::shared_ptr<Pool> pool,
                   std::shared_ptr<EventLoop> loop)
    : settings_(std::move(settings)),
      pool_(std::move(pool)),
      host_(read_kernel_file(kBootIdPath)),
      workers_(std::move(loop), settings_.thread_count) {}

Result<std::unique_ptr<Carriers>> Carriers::create(CarrierSettings settings,
                                                   std::shared_ptr<Pool> pool, TlsNetwork& network,
                                                   std::shared_ptr<EventLoop> loop,
                                                   Duration peer_timeout, Logger log) {
  std::unique_ptr<Carriers> made(
      new Carriers(std::move(settings), std::move(pool), std::move(loop)));
  KVSAFE_TRY(made->add_all(network, peer_timeout, log));
  return made;
}

Status Carriers::add_all(TlsNetwork& network, Duration peer_timeout, Logger log) {
  const CarrierContext context{settings_, *pool_, network, workers_, peer_timeout, log};

  // Only by name: its kernels wait on the GPU, where they could deadlock with the host's
  // collectives.
  if (settings_.transport == Choice::kNccl) {
    return make_nccl_carrier(context).map([this](auto nccl) { add(std::move(nccl)); });
  }
  if (const auto* memory = gpu::DeviceMemory::of(*pool_);
      memory && settings_.allows(Choice::kShm)) {
    add(make_ipc_carrier(*memory, workers_));
  }
  if (settings_.allows(Choice::kShm)) add(make_shm_carrier(context));
  if (settings_.transport == Choice::kVerbs ||
      (settings_.allows(Choice::kVerbs) && settings_.trusted_fabric)) {
    const Status present = check_verbs(settings_);
    auto verbs = present.and_then([&] { return make_verbs_carrier(context); });
    if (verbs) {
      add(std::move(*verbs));
    } else if (needs_verbs(settings_)) {
      return fail(std::move(verbs).error());
    } else if (present) {
      log.warning("RDMA is not used: {}", verbs.error().message);
    } else {
      log.info("RDMA is not used: {}", verbs.error().message);
    }
  }
  if (settings_.allows(Choice::kTcp)) {
    Rendezvous& rendezvous = rendezvous_.emplace(network, workers_.express().loop(), peer_timeout);
    if (settings_.trusted_fabric) add(make_tcp_carrier(context, rendezvous, Encryption::kOff));
    add(make_tcp_carrier(context, rendezvous, Encryption::kOn));
  }
  return {};
}

void Carriers::add(std::unique_ptr<Carrier> carrier) {
  list_.push_back(owned_.emplace_back(std::move(carrier)).get());
}

}  // namespace kvsafe
