#include "carrier/nccl_link.h"

#include "base/thread.h"

namespace kvsafe {
namespace {

constexpr std::chrono::microseconds kNcclPollInterval{50};

template <typename T>
Result<T> from_nccl(nccl::Outcome<T> outcome) {
  return std::move(outcome).map_error([](const cuda::Fault& fault) {
    if (fault.kind == cuda::Fault::Kind::kMisuse) {
      return make_error(Code::kUnsupported, "NCCL refused ({}); are both ends on one GPU?",
                        fault.name);
    }
    return make_error(Code::kPeerUnavailable, "NCCL failed: {}", fault.name);
  });
}

}  // namespace

NcclLink::~NcclLink() {
  stop();
  if (thread_.joinable()) thread_.join();
}

Status NcclLink::start(const nccl::UniqueId& id, nccl::Role role, Buffer greeting, Task on_met,
                       Task on_ready) {
  on_met_ = std::move(on_met);
  greeting_ = greeting.bytes;
  post(std::move(greeting), std::move(on_ready));
  KVSAFE_ASSIGN(thread_, start_thread("kvsafe-nccl", [this, id, role] { run(id, role); }));
  return {};
}

void NcclLink::post(Buffer buffer, Task done) {
  const std::lock_guard lock(mutex_);
  if (is_stopping_) return;
  waiting_.push_back({std::move(buffer), std::move(done)});
  changed_.notify_one();
}

void NcclLink::stop() noexcept {
  std::list<Transfer> unstarted;
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  unstarted.swap(waiting_);
  changed_.notify_one();
}

void NcclLink::run(const nccl::UniqueId& id, nccl::Role role) noexcept {
  try {
    fuse_->blow(serve(id, role).error());
  } catch (...) {
    fuse_->blow(current_exception_error());
  }
  stop();
  communicator_.reset();
  // Only now can no kernel touch a buffer.
  if (stream_) std::ignore = gpu_->await(stream_.get());
  for (const Transfer& transfer : running_) {
    if (transfer.event != cuda::Event::kNone) gpu_->device().destroy(transfer.event);
  }
  running_.clear();
  stream_.reset();
  has_stopped_ = true;
}

// It returns only a failure.
Status NcclLink::serve(const nccl::UniqueId& id, nccl::Role role) {
  KVSAFE_TRY(gpu_->check(gpu_->device().bind_thread()));
  KVSAFE_ASSIGN(stream_, gpu_->create_stream());
  KVSAFE_ASSIGN(communicator_, from_nccl(library_.join(id, role)));
  const Status joined = await_settled();
  if (on_met_ && (joined || joined.error().code == Code::kUnsupported)) on_met_();
  KVSAFE_TRY(joined);
  for (;;) {
    KVSAFE_TRY(await_settled());
    KVSAFE_TRY(finish_those_done());
    std::unique_lock lock(mutex_);
    const bool has_next = !waiting_.empty();
    if (has_next) running_.splice(running_.end(), waiting_, waiting_.begin());
    lock.unlock();
    KVSAFE_TRY(has_next ? enqueue(running_.back()) : pause(!running_.empty()));
  }
}

Status NcclLink::enqueue(Transfer& transfer) {
  if (const std::span greeting = std::exchange(greeting_, {}); !greeting.empty()) {
    KVSAFE_TRY(gpu_->check(gpu_->device().zero(greeting.data(), greeting.size(), stream_.get())));
  }
  KVSAFE_TRY(from_nccl(communicator_->post(transfer.buffer.bytes, stream_.get())));
  KVSAFE_TRY(await_settled());  // Before that, its kernel may not be on the stream.
  KVSAFE_ASSIGN(transfer.event, gpu_->check(gpu_->device().create_event()));
  return gpu_->check(gpu_->device().record(transfer.event, stream_.get()));
}

Status NcclLink::finish_those_done() {
  while (!running_.empty()) {
    KVSAFE_ASSIGN(const bool is_done,
                  gpu_->check(gpu_->device().has_happened(running_.front().event)));
    if (!is_done) break;
    KVSAFE_TRY(await_settled());  // A kernel ends on an error too.
    const Transfer transfer = std::move(running_.front());
    running_.pop_front();
    gpu_->device().destroy(transfer.event);
    if (transfer.done) transfer.done();
  }
  return {};
}

Status NcclLink::await_settled() {
  for (;;) {
    KVSAFE_ASSIGN(const bool is_settled, from_nccl(communicator_->is_settled()));
    if (is_settled) return {};
    KVSAFE_TRY(pause(true));
  }
}

Status NcclLink::pause(bool is_busy) {
  std::unique_lock lock(mutex_);
  if (!is_busy) {
    changed_.wait(lock, [this] { return is_stopping_ || !waiting_.empty(); });
  } else if (!is_stopping_) {
    changed_.wait_for(lock, kNcclPollInterval);
  }
  return is_stopping_ ? fail(Error(Code::kCancelled, "link closed")) : Status();
}

}  // namespace kvsafe
