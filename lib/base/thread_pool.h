#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/result.h"

namespace kvsafe {

// A parallel for loop. Tasks go to whichever worker is free, and a loop waits for its tasks rather
// than for the workers, so a worker that has lost its processor delays nobody unless it holds one.
class ThreadPool {
 public:
  // The caller of for_each() is worker 0, so this starts `worker_count` - 1 threads.
  static Result<std::unique_ptr<ThreadPool>> create(size_t worker_count);
  ~ThreadPool();

  size_t worker_count() const { return threads_.size() + 1; }

  // Calls body(task, worker) for each task below `task_count`, lowest first, and returns when all
  // have ended. One loop runs at a time, and `body` must not throw. Does not allocate.
  template <typename Body>
  void for_each(size_t task_count, const Body& body) {
    const auto call = [](const void* context, size_t task, size_t worker) noexcept {
      (*static_cast<const Body*>(context))(task, worker);
    };
    run({call, &body, task_count});
  }

 private:
  struct Job {
    void (*call)(const void* context, size_t task, size_t worker) noexcept;
    const void* context;
    size_t task_count;
  };

  // Where threads wait for a change to atomic variables: they spin briefly, and then sleep.
  class alignas(64) Signal {
   public:
    template <typename Condition>
    void await(const Condition& holds);
    void notify();

   private:
    std::atomic<size_t> sleeper_count_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  ThreadPool() = default;

  void run(const Job& job);
  void serve(size_t worker);
  void take_tasks(size_t worker);

  // A worker reads the job only while it holds one of its tasks, when it cannot change.
  Job job_{};
  std::atomic<size_t> unclaimed_ = 0;
  std::atomic<size_t> unfinished_ = 0;
  std::atomic<bool> stopping_ = false;
  Signal work_;
  Signal done_;
  std::vector<std::thread> threads_;
};

}  // namespace kvsafe
