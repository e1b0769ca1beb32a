#include "carrier/verbs_reader.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>

namespace kvsafe::verbs {
namespace {

constexpr uint32_t kQueueDepth = 1024;
// Every slot of the queue has room for this many entries, used or not.
constexpr uint32_t kMaxScatter = 16;
// A chain fills at most this share of the queue, so the rest keeps the wire busy while it is
// reaped.
constexpr uint32_t kChainsInQueue = 4;

}  // namespace

Result<std::shared_ptr<Reader>> Reader::open(const Port& port, Worker& home, Registry& registry,
                                             Quarantine& quarantine) {
  const DeviceLimits limits = port.device->limits();
  const QueueShape shape{Role::kReader, port.number,
                         std::min({kQueueDepth, limits.max_requests, limits.max_completions}),
                         std::min(kMaxScatter, limits.max_scatter)};
  auto pair = port.device->create_queue_pair(shape);
  if (!pair) return fail(locking_error("make a queue pair", port, pair.error()));
  const Outcome<> armed = (*pair)->rearm();
  UniqueFd events(armed ? fcntl((*pair)->event_fd(), F_DUPFD_CLOEXEC, 0) : -1);
  if (!events) {
    return fail(Code::kIo, "cannot wait for completions on the RDMA port {}: {}", port.name(),
                errno_text(armed ? errno : armed.error()));
  }
  std::shared_ptr<Reader> reader(
      new Reader(port, shape, std::move(*pair), home, registry, quarantine));
  reader->home_->dispatch([reader, &home, events = std::move(events)]() mutable {
    reader->move_in(home, std::move(events));
  });
  return reader;
}

Reader::Reader(const Port& port, const QueueShape& shape, std::shared_ptr<QueuePair> pair,
               Worker& home, Registry& registry, Quarantine& quarantine)
    : home_(std::static_pointer_cast<EventLoop>(home.loop().shared_from_this())),
      registry_(registry),
      quarantine_(quarantine),
      device_(registry.index_of(port)),
      shape_(shape),
      number_(pair->number()),
      pair_(std::move(pair)) {}

void Reader::move_in(Worker& worker, UniqueFd events) noexcept {
  try {
    auto watch = worker.loop().watch(std::move(events));
    if (!watch) return shut(watch.error());
    const auto vigil = std::make_shared<Vigil>(Vigil{worker, std::move(*watch)});
    const std::lock_guard lock(mutex_);
    if (!pair_) return;
    await_event(*vigil);
    worker.host(vigil);
    vigil_ = vigil;
  } catch (...) {
    shut(current_exception_error());
  }
}

void Reader::await_event(Vigil& vigil) {
  vigil.watch->when_readable([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->pump(/*was_signalled=*/true);
  });
}

Status Reader::connect(const Path& path, std::shared_ptr<const ReaderRoute> route) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<QueuePair> pair = pair_;
  if (!pair) return fail(Code::kPeerUnavailable, "{} has closed", route->name);
  route_ = std::move(route);
  lock.unlock();
  const Outcome<> connected = pair->connect(path);
  if (!connected) return fail(failure_of("connect", connected.error()));
  return {};
}

void Reader::join(std::shared_ptr<Fuse> fuse) {
  const std::lock_guard lock(mutex_);
  fuse_ = std::move(fuse);
}

void Reader::fetch(Fetch fetch) {
  {
    const std::lock_guard lock(mutex_);
    if (!pair_) return;
    backlog_bytes_ += waiting_.emplace_back(std::move(fetch)).fetch.size_bytes();
    // The worker is due already, for the one before it or for the completion that makes room.
    if (waiting_.size() > 1) return;
  }
  home_->dispatch([self = shared_from_this()] { self->pump(/*was_signalled=*/false); });
}

bool Reader::fence(ReadId id) {
  std::list<Read> settled;
  {
    const std::lock_guard lock(mutex_);
    const auto id_of = [](const Read& read) { return read.fetch.id(); };
    auto read = std::ranges::find(waiting_, id, id_of);
    if (read == waiting_.end()) {
      read = std::ranges::find(posted_, id, id_of);
      if (read == posted_.end()) return false;
    } else {
      posted_.splice(read->end_id <= completed_id_ ? posted_.begin() : posted_.end(), waiting_,
                     read);
    }
    read->ending.emplace(Code::kCancelled, "fenced");
    // The device writes only the bounce buffer.
    if (read->bounce) read->fetch.let_go();
    take_settled(settled);
  }
  for (Read& read : settled) settle(read);
  return true;
}

void Reader::close() noexcept {
  join(nullptr);
  shut(Error(Code::kPeerUnavailable, "link closed"));
}

void Reader::pump(bool was_signalled) noexcept {
  std::list<Read> settled;
  Status health;
  try {
    const std::lock_guard lock(mutex_);
    if (!pair_) return;
    if (was_signalled) {
      // Before reaping, so that no completion falls between the two.
      if (const Outcome<> armed = pair_->rearm(); !armed) {
        health = fail(failure_of("wait for completions", armed.error()));
      } else if (const auto vigil = vigil_.lock()) {
        await_event(*vigil);
      }
    }
    if (health) health = reap();
    // Before hashing, so that the device is busy meanwhile.
    if (health) health = post_waiting();
    take_settled(settled);
  } catch (...) {
    health = fail(current_exception_error());
  }
  for (; !settled.empty(); settled.pop_front()) settle(settled.front());
  if (!health) shut(health.error());
}

Status Reader::reap() {
  std::array<Completed, 16> batch;
  while (completed_id_ < next_id_) {
    const Outcome<size_t> count = pair_->poll(batch);
    if (!count) return fail(failure_of("poll for completions", count.error()));
    if (*count == 0) break;
    for (const Completed& completed : std::span(batch).first(*count)) {
      if (completed.verdict == Completed::Verdict::kDone) {
        completed_id_ = completed.id + 1;
        continue;
      }
      const auto holds_it = [&](const Read& read) { return completed.id < read.end_id; };
      std::list<Read>& reads = std::ranges::any_of(posted_, holds_it) ? posted_ : waiting_;
      const auto guilty = std::ranges::find_if(reads, holds_it);
      if (guilty != reads.end() && completed.verdict != Completed::Verdict::kLost) {
        const bool is_refused = completed.verdict == Completed::Verdict::kRefused;
        guilty->ending = make_error(
            is_refused ? Code::kProtocol : Code::kIo, "{} refused a read on {}: {}",
            is_refused ? "the source" : "this node's device", route_->name, completed.words);
      }
      return fail(Code::kPeerUnavailable, "{} has failed: {}", route_->name, completed.words);
    }
  }
  return {};
}

Status Reader::post_waiting() {
  // Waiting for room for a whole chain keeps the chains long, and so the signals few.
  const uint32_t chain_length = std::max(shape_.depth / kChainsInQueue, 1U);
  while (!waiting_.empty() && next_id_ - completed_id_ + chain_length <= shape_.depth) {
    Read& read = waiting_.front();
    Status planned = read.plan ? Status() : prepare(read);
    if (planned) {
      planned =
          read.plan->next(chain_, chain_length, {shape_.max_scatter, route_->max_message_bytes});
    }
    if (!planned) {
      read.ending = std::move(planned).error();
    } else if (!chain_.requests.empty()) {
      // First, since a post that fails may have posted some.
      const uint64_t first_id = std::exchange(next_id_, next_id_ + chain_.requests.size());
      read.end_id = next_id_;
      const Outcome<> posted = pair_->post(chain_, first_id);
      if (!posted) return fail(failure_of("post a read", posted.error()));
    }
    if (read.ending || read.plan->is_complete()) {
      posted_.splice(posted_.end(), waiting_, waiting_.begin());
    }
  }
  return {};
}

Status Reader::prepare(Read& read) {
  KVSAFE_ASSIGN(read.place, decode_place(read.fetch.place(), read.fetch.size_bytes()));
  std::span<const Window> remote_keys = route_->remote_keys;
  if (const auto& keys = read.place.bounce_keys; !keys.empty()) {
    if (route_->remote_device >= keys.size()) {
      return fail(Code::kProtocol, "the source gave no key for {}", route_->name);
    }
    read.remote_bounce = {Stretch::of(read.place.runs.front()), keys[route_->remote_device]};
    remote_keys = {&read.remote_bounce, 1};
  }
  if (!read.fetch.into()->is_staged()) {
    read.plan.emplace(read.place.runs, remote_keys, read.fetch.into()->runs(),
                      registry_.local_keys(device_));
    return {};
  }
  KVSAFE_ASSIGN(Registry::Bounce bounce, registry_.borrow(read.fetch.size_bytes()));
  read.bounce_run = bounce.bytes();
  read.local_bounce = {Stretch::of(read.bounce_run), bounce.local_key(device_)};
  read.bounce.emplace(std::move(bounce));
  read.plan.emplace(read.place.runs, remote_keys, std::span(&read.bounce_run, 1),
                    std::span(&read.local_bounce, 1));
  return {};
}

void Reader::take_settled(std::list<Read>& into) noexcept {
  while (!posted_.empty() && posted_.front().end_id <= completed_id_) {
    backlog_bytes_ -= posted_.front().fetch.size_bytes();
    into.splice(into.end(), posted_, posted_.begin());
  }
}

void Reader::settle(Read& read) noexcept {
  if (read.ending) return read.fetch.finish(fail(std::move(*read.ending)));
  try {
    Landing& landing = *read.fetch.into();
    if (read.bounce) {
      const std::byte* next = read.bounce_run.data();
      for (const auto run : landing.runs()) {
        std::copy_n(std::exchange(next, next + run.size()), run.size(), run.data());
      }
    }
    landing.note_landed(read.fetch.size_bytes());
    read.fetch.finish({});
  } catch (...) {
    read.fetch.finish(fail(current_exception_error()));
  }
}

void Reader::shut(const Error& why) noexcept {
  std::list<Read> reads;
  std::list<Read> unstopped;
  std::unique_lock lock(mutex_);
  if (!pair_) return;
  // With nothing outstanding there is nothing to prove, and connect() may still be using it.
  const bool has_stopped = next_id_ == completed_id_ || pair_->destroy();
  pair_.reset();
  for (std::list<Read>* from : {&posted_, &waiting_}) {
    while (!from->empty()) {
      std::list<Read>& into =
          has_stopped || from->front().end_id <= completed_id_ ? reads : unstopped;
      into.splice(into.end(), *from, from->begin());
    }
  }
  const std::shared_ptr<Fuse> fuse = std::move(fuse_);
  const std::weak_ptr<Vigil> vigil = std::move(vigil_);
  lock.unlock();

  if (fuse) fuse->blow(why);
  quarantine(unstopped, why);
  for (Read& read : reads) {
    if (!read.ending) read.ending.emplace(why).code = Code::kPeerUnavailable;
    settle(read);
  }
  try {
    home_->post([vigil] {
      if (const auto resident = vigil.lock()) resident->worker.dismiss(resident);
    });
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it goes with its worker.
  }
}

void Reader::quarantine(std::list<Read>& reads, const Error& why) noexcept {
  for (Read& read : reads) {
    if (!read.bounce) read.quarantined_landing = read.fetch.take_landing();
    // The failure is final, since another try would land in the same pages.
    try {
      read.fetch.finish(fail(Code::kIo,
                             "the device would not stop a read on {} ({}), so the memory that it "
                             "may write is quarantined; see the kernel's log",
                             route_->name, why.message));
    } catch (const std::bad_alloc&) {
      read.fetch.finish(fail(Error(Code::kIo, "quarantined")));
    }
  }
  const std::lock_guard lock(quarantine_.mutex);
  quarantine_.reads.splice(quarantine_.reads.end(), reads);
}

Error Reader::failure_of(const char* what, int error_number) const {
  return make_error(Code::kPeerUnavailable, "cannot {} on {}: {}", what,
                    route_ ? route_->name : "an RDMA port", errno_text(error_number));
}

}  // namespace kvsafe::verbs
