#include "carrier/ipc_carrier.h"

#include <unistd.h>

#include <cstring>
#include <map>

#include "base/entropy.h"
#include "base/handle_table.h"

// The request is empty. The answer, and each place, is an IpcPlace.

namespace kvsafe {
namespace {

using Slab = gpu::Scratch::Slab;

constexpr uint64_t kIpcPieceBytes = uint64_t{8} << 20;
constexpr uint64_t kMaxOpenSlabs = 1024;

struct IpcPlace {
  uint64_t process;  // A process cannot open its own handles, so it finds the slab by its id.
  uint64_t slab_id;
  cuda::IpcHandle handle;
  uint64_t offset;
};

uint64_t this_process() {
  static const auto token = SystemEntropy().draw<uint64_t>();
  return token + static_cast<uint64_t>(getpid());
}

class IpcInlet final : public Inlet {
 public:
  IpcInlet(const gpu::DeviceMemory& memory, Workers& workers, std::shared_ptr<Fuse> fuse)
      : memory_(memory), workers_(workers), fuse_(std::move(fuse)) {}

  // Closing a handle may wait for the whole device, which the node's loop must not.
  ~IpcInlet() override {
    if (!slabs_.empty()) workers_.dispose_of(std::move(slabs_));
  }

  Bytes request() const override { return {}; }

  void connect(ByteView answer, Completion<> ready) override {
    ready(workers_.start().and_then([&] { return find(answer, 1); }).map([](const Buffer&) {}));
  }

  void fetch(Fetch fetch) override {
    const Result<Buffer> from = find(fetch.place(), fetch.size_bytes());
    if (!from && from.error().code == Code::kProtocol) return fetch.finish(fail(from.error()));
    if (!from) return fuse_->blow(from.error());
    std::byte* const to = fetch.into()->runs().front().data();
    memory_.watcher().run(
        memory_.own_stream(),
        [fetch = std::move(fetch), slab = from->pin](Status result) mutable {
          fetch.finish(std::move(result));
        },
        [&] {
          return memory_.gpu()->copy(to, from->bytes.data(), from->bytes.size(),
                                     memory_.own_stream());
        });
  }

  // A copy needs nothing of the peer, and writes no page.
  void fence(ReadId /*id*/) override {}

 private:
  Result<Buffer> find(ByteView bytes, uint64_t size_bytes) {
    IpcPlace place{};
    if (bytes.size() != sizeof place) {
      return fail(Code::kProtocol, "{} bytes do not name a place on a GPU", bytes.size());
    }
    std::memcpy(&place, bytes.data(), sizeof place);
    if (!slabs_.contains(place.slab_id)) {
      KVSAFE_ASSIGN(Slab opened, open(place));
      slabs_.emplace(place.slab_id, std::move(opened));
    }
    const Slab& slab = slabs_.at(place.slab_id);
    if (place.offset > slab.size_bytes || size_bytes > slab.size_bytes - place.offset) {
      return fail(Code::kProtocol, "{} bytes at {} lie outside a buffer of {}", size_bytes,
                  place.offset, slab.size_bytes);
    }
    return Buffer{slab.memory, {slab.memory.get() + place.offset, size_bytes}, true};
  }

  Result<Slab> open(const IpcPlace& place) const {
    if (slabs_.size() == kMaxOpenSlabs) {
      return fail(Code::kProtocol, "the source has named over {} buffers", kMaxOpenSlabs);
    }
    if (place.process == this_process()) {
      if (const auto slab = HandleTable<const Slab>::instance().find(place.slab_id)) return *slab;
      return fail(Code::kPeerUnavailable, "the source's buffer has gone");
    }
    const std::shared_ptr<gpu::Gpu>& gpu = memory_.gpu();
    const auto opened = gpu->device().open_ipc(place.handle);
    if (!opened) {
      return fail(slabs_.empty() ? Code::kUnsupported : Code::kPeerUnavailable,
                  "cuda:{} cannot open the source's memory: {}", gpu->ordinal(),
                  opened.error().name);
    }
    return Slab{{opened->data(), [gpu](std::byte* memory) { gpu->device().close_ipc(memory); }},
                opened->size()};
  }

  const gpu::DeviceMemory& memory_;
  Workers& workers_;
  const std::shared_ptr<Fuse> fuse_;
  std::map<uint64_t, Slab> slabs_;
};

// Staging buffers that other processes can open. Its links share them, and they outlive every link.
class SharedBuffers {
 public:
  explicit SharedBuffers(std::shared_ptr<gpu::Gpu> gpu)
      : gpu_(std::move(gpu)), scratch_(std::make_shared<gpu::Scratch>(gpu_, gpu::Place::kDevice)) {}
  SharedBuffers(const SharedBuffers&) = delete;
  ~SharedBuffers() {
    for (const auto& entry : shared_) {
      HandleTable<const Slab>::instance().take(entry.second.slab_id);
    }
  }

  Result<Buffer> take(uint64_t size_bytes) { return scratch_->take(size_bytes); }

  Result<Bytes> place_of(const std::byte* buffer) {
    const Slab slab = scratch_->slab_of(buffer);
    IpcPlace& known = shared_[slab.memory.get()];
    if (known.slab_id == 0) {
      const auto handle = gpu_->device().export_ipc(slab.memory.get());
      if (!handle) {
        return fail(Code::kUnsupported, "cuda:{} cannot share its memory: {}", gpu_->ordinal(),
                    handle.error().name);
      }
      known = {this_process(),
               HandleTable<const Slab>::instance().add(std::make_shared<Slab>(slab)), *handle};
    }
    IpcPlace place = known;
    place.offset = buffer - slab.memory.get();
    return to_bytes(object_bytes(place));
  }

 private:
  const std::shared_ptr<gpu::Gpu> gpu_;
  const std::shared_ptr<gpu::Scratch> scratch_;
  std::map<const std::byte*, IpcPlace> shared_;
};

// It cannot fence a reader. One that is late copies a later read's bytes, which do not verify.
class IpcOutlet final : public Outlet {
 public:
  IpcOutlet(SharedBuffers& buffers, Bytes answer) : buffers_(buffers), answer_(std::move(answer)) {}

  Bytes answer() const override { return answer_; }
  Result<Bytes> serve(Parcel parcel) override {
    return buffers_.place_of(parcel.runs.front().data());
  }

 private:
  SharedBuffers& buffers_;
  const Bytes answer_;
};

class IpcCarrier final : public Carrier {
 public:
  IpcCarrier(const gpu::DeviceMemory& memory, Workers& workers)
      : memory_(memory), workers_(workers), buffers_(memory.gpu()) {}

  Traits traits() const override {
    return {"cuda-ipc", Reach::kThisHost, false, kIpcPieceBytes, kMaxWindowBytes};
  }

  Result<Buffer> stage(uint64_t size_bytes) override { return buffers_.take(size_bytes); }

  Result<std::unique_ptr<Inlet>> open_inlet(PeerId /*source*/,
                                            std::shared_ptr<Fuse> fuse) override {
    return std::make_unique<IpcInlet>(memory_, workers_, std::move(fuse));
  }

  // The answer is a buffer for the destination to try.
  Result<std::unique_ptr<Outlet>> open_outlet(PeerId /*destination*/, ByteView /*request*/,
                                              std::shared_ptr<Fuse> /*fuse*/) override {
    KVSAFE_ASSIGN(const Buffer sample, buffers_.take(1));
    KVSAFE_ASSIGN(Bytes answer, buffers_.place_of(sample.bytes.data()));
    return std::make_unique<IpcOutlet>(buffers_, std::move(answer));
  }

 private:
  const gpu::DeviceMemory& memory_;
  Workers& workers_;
  SharedBuffers buffers_;
};

}  // namespace

std::unique_ptr<Carrier> make_ipc_carrier(const gpu::DeviceMemory& memory, Workers& workers) {
  return std::make_unique<IpcCarrier>(memory, workers);
}

}  // namespace kvsafe
