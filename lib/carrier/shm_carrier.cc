#include "carrier/shm_carrier.h"

#include <array>
#include <cstring>

#include "base/entropy.h"
#include "carrier/local_socket.h"
#include "carrier/runs.h"
#include "carrier/shm_source.h"

// The request is the name of the destination's Unix socket. The source sends its pool's descriptor
// there, and then an ShmAnswer. A place is a list of runs.

namespace kvsafe {
namespace {

// Each piece wakes both nodes' loops, which takes as long as copying a quarter of a megabyte.
constexpr uint64_t kShmPieceBytes = uint64_t{4} << 20;

using ShmSecret = std::array<std::byte, 16>;

struct ShmAnswer {
  ShmSecret witness;         // It came with the descriptor too.
  uint64_t pool_address;     // Zero if the pool cannot be mapped.
  uint64_t witness_address;  // In that case, proves that the right process is being read.
};

void copy_for(Fetch& fetch, const ShmSource& source) {
  fetch.finish(decode_runs(fetch.place(), fetch.size_bytes()).and_then([&](const Runs& from) {
    return source.copy(from, *fetch.into());
  }));
}

// A copy needs nothing of the peer and soon ends, so it is its own fence.
class ShmInlet final : public Inlet {
 public:
  ShmInlet(Workers& workers, const ShmSecret& name, UniqueFd listener)
      : workers_(workers), name_(name), listener_(std::move(listener)) {}

  // Unmapping a large pool takes too long for the node's loop.
  ~ShmInlet() override {
    if (source_) workers_.dispose_of(std::move(source_));
  }

  Bytes request() const override { return {name_.begin(), name_.end()}; }
  void connect(ByteView answer, Completion<> ready) override { ready(open(answer)); }

  void fetch(Fetch fetch) override {
    if (fetch.lane() == Lane::kExpress) return copy_for(fetch, *source_);
    workers_.next().loop().post(
        [fetch = std::move(fetch), source = source_]() mutable { copy_for(fetch, *source); });
  }

  void fence(ReadId /*id*/) override {}

 private:
  Status open(ByteView bytes) {
    ShmAnswer answer{};
    if (bytes.size() < sizeof answer) {
      return fail(Code::kProtocol, "{} bytes do not describe a pool", bytes.size());
    }
    std::memcpy(&answer, bytes.data(), sizeof answer);
    const auto delivery = receive_locally(std::exchange(listener_, {}), answer.witness);
    if (!delivery || (answer.pool_address != 0 && !delivery->file)) {
      return fail(Code::kIo,
                  "the source's pool did not arrive; is this process out of descriptors?");
    }
    KVSAFE_TRY(workers_.start());
    KVSAFE_ASSIGN(source_,
                  delivery->file
                      ? ShmSource::map(delivery->file, answer.pool_address)
                      : ShmSource::reach(delivery->sender, answer.witness_address, answer.witness));
    return {};
  }

  Workers& workers_;
  const ShmSecret name_;
  UniqueFd listener_;
  std::shared_ptr<const ShmSource> source_;
};

class ShmOutlet final : public Outlet {
 public:
  explicit ShmOutlet(const Mapping& pool)
      : answer_{SystemEntropy().draw<ShmSecret>(),
                pool.file() < 0 ? 0 : reinterpret_cast<uintptr_t>(pool.data())} {
    answer_.witness_address = reinterpret_cast<uintptr_t>(witness().data());
  }

  ByteView witness() const { return answer_.witness; }

  Bytes answer() const override { return to_bytes(object_bytes(answer_)); }

  Result<Bytes> serve(Parcel parcel) override { return encode_runs(parcel.runs); }

 private:
  ShmAnswer answer_;
};

class ShmCarrier final : public Carrier {
 public:
  explicit ShmCarrier(const CarrierContext& context)
      : pool_(context.pool), workers_(context.workers) {}

  Traits traits() const override {
    return {.name = "shm",
            .reach = Reach::kThisHost,
            .reaches_pool = pool_.memory().is_host(),
            .piece_bytes = kShmPieceBytes,
            .window_bytes = workers_.window_for(kShmPieceBytes)};
  }

  Result<std::unique_ptr<Inlet>> open_inlet(PeerId /*source*/,
                                            std::shared_ptr<Fuse> /*fuse*/) override {
    const auto name = SystemEntropy().draw<ShmSecret>();
    KVSAFE_ASSIGN(UniqueFd listener, listen_locally(name));
    return std::make_unique<ShmInlet>(workers_, name, std::move(listener));
  }

  Result<std::unique_ptr<Outlet>> open_outlet(PeerId /*destination*/, ByteView request,
                                              std::shared_ptr<Fuse> /*fuse*/) override {
    if (request.size() != sizeof(ShmSecret)) {
      return fail(Code::kProtocol, "{} bytes do not name a socket", request.size());
    }
    if (!pool_.memory().is_host()) return fail(Code::kUnsupported, "the pool is on a device");
    auto outlet = std::make_unique<ShmOutlet>(pool_.allocation());
    KVSAFE_TRY(send_locally(request, outlet->witness(), pool_.allocation().file()));
    return outlet;
  }

 private:
  const Pool& pool_;
  Workers& workers_;
};

}  // namespace

std::unique_ptr<Carrier> make_shm_carrier(const CarrierContext& context) {
  return std::make_unique<ShmCarrier>(context);
}

}  // namespace kvsafe
