#include <algorithm>
#include <future>
#include <map>

#include "base/entropy.h"
#include "base/hash.h"
#include "carrier/verbs_link.h"

namespace kvsafe::verbs {
namespace {

// A probe that finds its queue pair unconnected is sent again only after a timeout. So the answer
// waits for the queue pairs, but not for one whose neighbour cannot be found.
constexpr auto kMaxConnectWait = std::chrono::milliseconds(50);

Bytes place_of(const Registry::Bounce& bounce) {
  return encode(Place{{bounce.bytes()}, bounce.remote_keys()});
}

// The device answers reads by itself, so this only says where the bytes are.
class VerbsOutlet final : public Outlet {
 public:
  explicit VerbsOutlet(Fabric& fabric) : fabric_(fabric) {}

  ~VerbsOutlet() override {
    // One that is being connected outlives this by a moment. One that the device will neither halt
    // nor destroy goes on answering, and a late read of reused pages then fails verification.
    for (const auto& pair : pairs_) pair->halt();
  }

  Status open(PeerId destination, const LinkRequest& request) {
    KVSAFE_ASSIGN(const auto working, fabric_.working_ports(destination, Role::kResponder));
    const std::vector<Pairing> pairings = pair_ends(request.ends, working.ends);
    if (pairings.empty()) {
      return fail(
          Code::kMismatch,
          "no RDMA port of the destination, such as {}, can talk to one of the source, such "
          "as {}; give them addresses of one kind, or choose others with rdma_devices",
          describe(request.ends.front()), describe(working.ends.front()));
    }

    KVSAFE_ASSIGN(Registry::Bounce probe, fabric_.registry.borrow(kProbeBytes));
    SystemEntropy().fill(probe.bytes());
    LinkAnswer answer{.probe = place_of(probe), .probe_digest = hash64(probe.bytes())};
    probe_.emplace(std::move(probe));
    answer.devices.resize(fabric_.registry.device_count());

    std::vector<std::future<void>> connections;
    for (const Pairing& pairing : pairings) {
      const Port& port = *working.ports[pairing.source];
      RailEnd near = working.ends[pairing.source];
      RailEnd far = request.ends[pairing.destination];
      near.gids = {near.gids[pairing.source_gid]};
      far.gids = {far.gids[pairing.destination_gid]};
      KVSAFE_ASSIGN(connections.emplace_back(), open_rail(port, near, far));

      const size_t device = fabric_.registry.index_of(port);
      answer.devices[device] = fabric_.registry.remote_keys(device);
      answer.rails.push_back({std::move(near), static_cast<uint32_t>(pairing.destination),
                              static_cast<uint32_t>(pairing.destination_gid),
                              static_cast<uint32_t>(device)});
    }
    answer_ = encode(answer);
    const auto deadline = std::chrono::steady_clock::now() + kMaxConnectWait;
    for (const auto& connection : connections) connection.wait_until(deadline);
    return {};
  }

  Bytes answer() const override { return answer_; }

  Result<Bytes> serve(Parcel parcel) override {
    if (!parcel.is_staged) return encode(Place{std::move(parcel.runs)});
    KVSAFE_ASSIGN(Registry::Bounce bounce, fabric_.registry.borrow(total_size(parcel.runs)));
    std::byte* next = bounce.bytes().data();
    for (const auto run : parcel.runs) next = std::ranges::copy(run, next).out;
    const auto [entry, is_new] = bounces_.emplace(parcel.id, std::move(bounce));
    if (!is_new) return fail(Code::kProtocol, "the destination gave two reads one number");
    return place_of(entry->second);
  }

  void release(ReadId id) override { bounces_.erase(id); }

 private:
  // Makes a partner for each of `far`'s queue pairs, and lists them in `near`.
  Result<std::future<void>> open_rail(const Port& port, RailEnd& near, const RailEnd& far) {
    std::vector<std::pair<std::weak_ptr<QueuePair>, Path>> plan;
    while (plan.size() < far.queue_pairs.size()) {
      auto pair = port.device->create_queue_pair({Role::kResponder, port.number, 1, 1});
      if (!pair) return fail(locking_error("make a queue pair", port, pair.error()));
      pairs_.push_back(std::move(*pair));
      near.queue_pairs.push_back(pairs_.back()->number());
      plan.emplace_back(pairs_.back(), path_between(near, far, plan.size(), fabric_.context));
    }
    // If connecting fails, so does the destination's probe of this rail.
    std::promise<void> tried;
    std::future<void> result = tried.get_future();
    KVSAFE_TRY(fabric_.connectors.run([plan = std::move(plan), tried = std::move(tried)]() mutable {
      for (const auto& [weak, path] : plan) {
        const auto pair = weak.lock();
        if (!pair || !pair->connect(path)) break;
      }
      tried.set_value();
    }));
    return result;
  }

  Fabric& fabric_;
  Bytes answer_;
  std::optional<Registry::Bounce> probe_;
  std::map<ReadId, Registry::Bounce> bounces_;
  std::vector<std::shared_ptr<QueuePair>> pairs_;  // Last, to go before the buffers.
};

}  // namespace

Result<std::unique_ptr<Outlet>> open_outlet(Fabric& fabric, PeerId destination, ByteView request) {
  if (!fabric.registry.peers_may_read()) {
    return fail(Code::kUnsupported,
                "a node that does not listen exposes no memory to RDMA; give it an address");
  }
  KVSAFE_ASSIGN(const LinkRequest decoded, decode_request(request));
  auto outlet = std::make_unique<VerbsOutlet>(fabric);
  KVSAFE_TRY(outlet->open(destination, decoded));
  return outlet;
}

}  // namespace kvsafe::verbs
