#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "gpu/gpu.h"
#include "gpu/nccl_module.h"
#include "transfer/carrier.h"

namespace kvsafe {

// One end of a communicator, with a stream and a thread of its own: NCCL's calls can block, and its
// kernels wait for the peer. Thread-safe.
class NcclLink {
 public:
  NcclLink(nccl::Library& library, std::shared_ptr<gpu::Gpu> gpu, std::shared_ptr<Fuse> fuse)
      : library_(library), gpu_(std::move(gpu)), fuse_(std::move(fuse)) {}
  NcclLink(const NcclLink&) = delete;
  // Stops it, and waits.
  ~NcclLink();

  // Its first operation moves zeros through `greeting`, and then calls `on_ready`. Before that,
  // `on_met` hears that the other end has come, even if NCCL then refuses the pair.
  Status start(const nccl::UniqueId& id, nccl::Role role, Buffer greeting, Task on_met,
               Task on_ready);
  // Sends or receives, in order. NCCL cannot cancel one operation, so `buffer` is kept until it is
  // done or the link has been aborted. In that case `done` is dropped.
  void post(Buffer buffer, Task done);

  // Starts to abort it, which needs nothing of the peer.
  void stop() noexcept;
  // Whether its thread has ended, or never started. Only whoever calls start() may ask.
  bool is_idle() const { return has_stopped_ || !thread_.joinable(); }

 private:
  struct Transfer {
    Buffer buffer;
    Task done;
    cuda::Event event = cuda::Event::kNone;
  };

  void run(const nccl::UniqueId& id, nccl::Role role) noexcept;
  Status serve(const nccl::UniqueId& id, nccl::Role role);
  Status enqueue(Transfer& transfer);
  Status finish_those_done();
  Status await_settled();
  // Waits for new work, or a little while if some is under way. Fails once it is told to stop.
  Status pause(bool is_busy);

  nccl::Library& library_;
  const std::shared_ptr<gpu::Gpu> gpu_;
  const std::shared_ptr<Fuse> fuse_;
  std::thread thread_;
  std::atomic<bool> has_stopped_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Transfer> waiting_;
  bool is_stopping_ = false;

  // These are the thread's own.
  Task on_met_;
  std::span<std::byte> greeting_;
  std::shared_ptr<void> stream_;
  std::unique_ptr<nccl::Communicator> communicator_;
  std::list<Transfer> running_;
};

}  // namespace kvsafe
