#include "carrier/nccl_carrier.h"

#include <cstdlib>
#include <cstring>

#include "base/module.h"
#include "carrier/nccl_link.h"
#include "gpu/device_memory.h"

// The request is empty, and the answer is the communicator's id. Each end then posts operation 0,
// of one byte, which shows that the link works. A place is an NcclPlace.

namespace kvsafe {
namespace {

// Some earlier ones let a sender write the receiver's own buffer, even after that has aborted.
constexpr int kOldestNccl = 22800;
// Each id that a peer never joins leaves a thread and a socket of NCCL's behind, for good.
constexpr int kMaxUnjoinedIds = 128;
std::atomic<int> unjoined_id_count = 0;
constexpr uint64_t kNcclPieceBytes = uint64_t{8} << 20;

// NCCL pairs operations by order alone, and hangs or writes astray if their sizes differ.
struct NcclPlace {
  uint64_t number;
  uint64_t size_bytes;
};

Result<nccl::Library*> load_nccl() {
  KVSAFE_ASSIGN(nccl::Library* const library,
                load_module<nccl::Library>("nccl", nccl::kModuleVersion, "NCCL"));
  if (const int version = library->version(); version < kOldestNccl) {
    return fail(Code::kUnsupported, "NCCL is version {}, but must be at least {}", version,
                kOldestNccl);
  }
  // NOLINTNEXTLINE(concurrency-mt-unsafe): NCCL reads it in the same way.
  if (const char* blocks = std::getenv("NCCL_COMM_BLOCKING");
      blocks && std::strcmp(blocks, "0") != 0) {
    return fail(Code::kUnsupported,
                "with NCCL_COMM_BLOCKING a dead peer would hang a link; unset it");
  }
  return library;
}

class NcclInlet final : public Inlet {
 public:
  NcclInlet(Carrier& carrier, std::shared_ptr<NcclLink> link, std::shared_ptr<Fuse> fuse)
      : carrier_(carrier), link_(std::move(link)), fuse_(std::move(fuse)) {}
  ~NcclInlet() override { link_->stop(); }

  Bytes request() const override { return {}; }

  void connect(ByteView answer, Completion<> ready) override {
    nccl::UniqueId id{};
    if (answer.size() != id.size()) {
      return ready(fail(Code::kProtocol, "{} bytes do not name a communicator", answer.size()));
    }
    std::ranges::copy(answer, id.begin());
    const Status started = carrier_.stage(1).and_then([&](Buffer greeting) {
      return link_->start(id, nccl::Role::kReceiver, std::move(greeting), {},
                          [ready = std::move(ready)] { ready({}); });
    });
    if (!started) give_up(started.error());
  }

  void fetch(Fetch fetch) override {
    Buffer into{.bytes = fetch.into()->runs().front()};  // The fetch keeps it.
    receive(std::move(fetch), std::move(into));
  }

  // The source has posted it, so it must be received.
  void skip(Fetch unwanted) override {
    Result<Buffer> drain = carrier_.stage(unwanted.size_bytes());
    if (!drain) return give_up(drain.error());
    receive(std::move(unwanted), std::move(*drain));
  }

  void fence(ReadId /*id*/) override {}

 private:
  void receive(Fetch fetch, Buffer into) {
    const NcclPlace expected{++last_number_, fetch.size_bytes()};
    if (!std::ranges::equal(fetch.place(), object_bytes(expected))) {
      return give_up(make_error(Code::kProtocol,
                                "the source did not post operation {}, of {} bytes",
                                expected.number, expected.size_bytes));
    }
    link_->post(std::move(into), [fetch = std::move(fetch)]() mutable { fetch.finish({}); });
  }

  // No later operation could find its partner.
  void give_up(const Error& why) {
    fuse_->blow(why);
    link_->stop();
  }

  Carrier& carrier_;
  const std::shared_ptr<NcclLink> link_;
  const std::shared_ptr<Fuse> fuse_;
  uint64_t last_number_ = 0;
};

class NcclOutlet final : public Outlet {
 public:
  NcclOutlet(std::shared_ptr<NcclLink> link, const nccl::UniqueId& id)
      : link_(std::move(link)), id_(id) {}
  ~NcclOutlet() override { link_->stop(); }

  Bytes answer() const override { return {id_.begin(), id_.end()}; }

  Result<Bytes> serve(Parcel parcel) override {
    const NcclPlace place{++last_number_, parcel.runs.front().size()};
    link_->post({std::move(parcel.pin), parcel.runs.front()}, {});
    return to_bytes(object_bytes(place));
  }

 private:
  const std::shared_ptr<NcclLink> link_;
  const nccl::UniqueId id_;
  uint64_t last_number_ = 0;
};

class NcclCarrier final : public Carrier {
 public:
  NcclCarrier(nccl::Library& library, const gpu::DeviceMemory& memory)
      : library_(library), memory_(memory) {}

  Traits traits() const override {
    return {"nccl", Reach::kTrustedFabric, false, kNcclPieceBytes, kMaxWindowBytes};
  }

  Result<Buffer> stage(uint64_t size_bytes) override {
    return memory_.scratch(gpu::Place::kDevice).take(size_bytes);
  }

  Result<std::unique_ptr<Inlet>> open_inlet(PeerId /*source*/,
                                            std::shared_ptr<Fuse> fuse) override {
    return std::make_unique<NcclInlet>(*this, add_link(fuse), fuse);
  }

  Result<std::unique_ptr<Outlet>> open_outlet(PeerId /*destination*/, ByteView /*request*/,
                                              std::shared_ptr<Fuse> fuse) override {
    if (unjoined_id_count >= kMaxUnjoinedIds) {
      return fail(Code::kOverloaded, "{} NCCL links have not been joined; restart the process",
                  kMaxUnjoinedIds);
    }
    KVSAFE_ASSIGN(Buffer greeting, stage(1));
    const auto id = library_.make_id();
    if (!id) return fail(Code::kIo, "NCCL cannot make a communicator: {}", id.error().name);
    ++unjoined_id_count;
    const std::shared_ptr<NcclLink> link = add_link(std::move(fuse));
    auto outlet = std::make_unique<NcclOutlet>(link, *id);
    KVSAFE_TRY(link->start(*id, nccl::Role::kSender, std::move(greeting),
                           [] { --unjoined_id_count; }, {}));
    return outlet;
  }

 private:
  // Aborting takes a while, so links are kept here until they have stopped, and the loop never
  // waits.
  std::shared_ptr<NcclLink> add_link(std::shared_ptr<Fuse> fuse) {
    std::erase_if(links_,
                  [](const auto& link) { return link.use_count() == 1 && link->is_idle(); });
    return links_.emplace_back(
        std::make_shared<NcclLink>(library_, memory_.gpu(), std::move(fuse)));
  }

  nccl::Library& library_;
  const gpu::DeviceMemory& memory_;
  std::vector<std::shared_ptr<NcclLink>> links_;
};

}  // namespace

Status check_nccl() {
  return load_nccl().map([](nccl::Library* /*library*/) {});
}

Result<std::unique_ptr<Carrier>> make_nccl_carrier(const CarrierContext& context) {
  const gpu::DeviceMemory* const memory = gpu::DeviceMemory::of(context.pool);
  if (!memory) return fail(Code::kUnsupported, "the transport nccl needs a pool on a GPU");
  KVSAFE_ASSIGN(nccl::Library* const library, load_nccl());
  return std::make_unique<NcclCarrier>(*library, *memory);
}

}  // namespace kvsafe
