#pragma once

#include <cstddef>
#include <memory>
#include <set>
#include <vector>

#include "net/event_loop.h"

namespace kvsafe {

// A thread that moves and hashes KV, and the objects that live on it.
class Worker {
 public:
  explicit Worker(std::shared_ptr<EventLoop> loop) : loop_(std::move(loop)) {}

  // A task that throws is dropped, so whatever it holds must report its own destruction.
  EventLoop& loop() const { return *loop_; }

  // On this thread only. Keeps an object until it is dismissed or the workers stop, so that the
  // tasks that wait for its descriptors need hold it only weakly.
  void host(std::shared_ptr<void> resident) { residents_.insert(std::move(resident)); }
  void dismiss(const std::shared_ptr<void>& resident) noexcept { residents_.erase(resident); }

 private:
  std::shared_ptr<EventLoop> loop_;
  std::set<std::shared_ptr<void>> residents_;
};

// The workers of one node, which all its carriers share. Use it on the node's loop.
class Workers {
 public:
  static constexpr size_t kMaxCount = 64;

  Workers(std::shared_ptr<EventLoop> node_loop, size_t count);
  Workers(const Workers&) = delete;
  ~Workers() { stop(); }

  size_t count() const { return count_; }
  // Enough bytes in flight that none of them waits for its next piece.
  uint64_t window_for(uint64_t piece_bytes) const;

  // Starts the threads, unless they run already. A node that never moves KV has none.
  Status start();
  // Joins them, and destroys their tasks and residents. Call it on the node's loop, or once that
  // has stopped.
  void stop() noexcept;

  // Each started worker in turn.
  Worker& next();
  // Destroys on one of them what would take too long on the node's loop.
  template <typename T>
  void dispose_of(T object) noexcept {
    try {
      next().loop().post([doomed = std::move(object)] {});
    } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory, so it is destroyed here.
    }
  }
  // The node's own thread. Small transfers stay there: waking another takes longer than they do.
  // Its tasks can outlive stop(), and one that throws stops the node.
  Worker& express() { return *express_; }

 private:
  const size_t count_;
  std::unique_ptr<Worker> express_;
  std::vector<std::unique_ptr<Worker>> started_;
  size_t turn_ = 0;
};

}  // namespace kvsafe
