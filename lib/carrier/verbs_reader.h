#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "carrier/verbs_memory.h"
#include "carrier/verbs_wire.h"
#include "carrier/workers.h"
#include "transfer/carrier.h"

namespace kvsafe::verbs {

// A fetch, and how far its requests have got.
struct Read {
  explicit Read(Fetch given) : fetch(std::move(given)) {}

  Fetch fetch;
  Place place;
  std::optional<Registry::Bounce> bounce;
  std::span<std::byte> bounce_run;
  Window local_bounce;
  Window remote_bounce;
  std::optional<Plan> plan;
  uint64_t end_id = 0;          // After its last posted request.
  std::optional<Error> ending;  // If it has been cut short.
  std::shared_ptr<Landing> quarantined_landing;
};

// Reads whose queue pair could not be destroyed. Each has finished, and is kept for the landing or
// the bounce buffer that the device may still write.
struct Quarantine {
  std::mutex mutex;
  std::list<Read> reads;
  Quarantine* next_leaked = nullptr;
};

// What a reader must know of the rail that it is on.
struct ReaderRoute {
  std::string name;
  size_t remote_device = 0;
  std::vector<Window> remote_keys;
  uint32_t max_message_bytes = 0;
};

// One queue pair at the destination, and the reads that it carries, in order. It posts, reaps and
// hashes on one worker, and sleeps on its completion channel. Thread-safe.
//
// A read ends only when its last posted request has completed, or the queue pair is destroyed,
// or what it may write is in quarantine.
class Reader : public std::enable_shared_from_this<Reader> {
 public:
  // On the node's loop. Call close() before `registry` or `quarantine` is destroyed.
  static Result<std::shared_ptr<Reader>> open(const Port& port, Worker& home, Registry& registry,
                                              Quarantine& quarantine);

  uint32_t number() const { return number_; }
  uint64_t backlog_bytes() const { return backlog_bytes_; }

  // May block for a second.
  Status connect(const Path& path, std::shared_ptr<const ReaderRoute> route);
  // From now on its failure is the link's.
  void join(std::shared_ptr<Fuse> fuse);

  void fetch(Fetch fetch);
  // False if it has no such read.
  bool fence(ReadId id);
  void close() noexcept;

 private:
  // The part that lives and dies on the worker's thread.
  struct Vigil {
    Worker& worker;
    std::unique_ptr<Watch> watch;
  };

  Reader(const Port& port, const QueueShape& shape, std::shared_ptr<QueuePair> pair, Worker& home,
         Registry& registry, Quarantine& quarantine);

  void move_in(Worker& worker, UniqueFd events) noexcept;
  void await_event(Vigil& vigil);
  void pump(bool was_signalled) noexcept;
  void shut(const Error& why) noexcept;
  void quarantine(std::list<Read>& reads, const Error& why) noexcept;

  // These need the lock. A failure of the first two is the queue pair's.
  Status reap();
  Status post_waiting();
  Status prepare(Read& read);
  void take_settled(std::list<Read>& into) noexcept;
  Error failure_of(const char* what, int error_number) const;

  static void settle(Read& read) noexcept;

  const std::shared_ptr<EventLoop> home_;
  Registry& registry_;
  Quarantine& quarantine_;
  const size_t device_;
  const QueueShape shape_;
  const uint32_t number_;
  std::atomic<uint64_t> backlog_bytes_ = 0;

  std::mutex mutex_;
  std::shared_ptr<QueuePair> pair_;  // Null once closed. Shared only while it connects.
  std::shared_ptr<const ReaderRoute> route_;
  std::shared_ptr<Fuse> fuse_;
  std::weak_ptr<Vigil> vigil_;
  std::list<Read> posted_;   // Nothing more of these will be posted.
  std::list<Read> waiting_;  // Only the first can have begun.
  uint64_t next_id_ = 0;
  uint64_t completed_id_ = 0;  // Every request before this one has completed.
  Chain chain_;
};

}  // namespace kvsafe::verbs
