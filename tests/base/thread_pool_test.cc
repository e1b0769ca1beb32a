#include "base/thread_pool.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <fstream>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/matchers.h"

namespace kvsafe {
namespace {

using namespace std::chrono_literals;

// Runs body(worker) once on each worker, which no one thread can do alone.
template <typename Body>
void on_every_worker(ThreadPool& pool, const Body& body) {
  std::latch all_busy(static_cast<ptrdiff_t>(pool.worker_count()));
  pool.for_each(pool.worker_count(), [&](size_t /*task*/, size_t worker) {
    all_busy.arrive_and_wait();
    body(worker);
  });
}

// Whether a thread is asleep at each of several looks. One that spins is always runnable.
bool stays_asleep(pid_t thread) {
  for (int look = 0; look < 10; ++look) {
    std::this_thread::sleep_for(1ms);
    std::string status;
    std::getline(std::ifstream("/proc/self/task/" + std::to_string(thread) + "/stat"), status);
    if (status.find(") S ") == std::string::npos) return false;
  }
  return true;
}

bool falls_asleep(pid_t thread) {
  for (int attempt = 0; attempt < 5000; ++attempt) {
    if (stays_asleep(thread)) return true;
  }
  return false;
}

TEST(ThreadPool, RunsEveryTaskOnceAndPublishesItsWrites) {
  for (const size_t worker_count : {1, 2, 7}) {
    const auto pool = must(ThreadPool::create(worker_count));
    for (size_t round = 0; round < 5000; ++round) {
      std::vector<int> runs(round % 23);
      pool->for_each(runs.size(), [&](size_t task, size_t /*worker*/) { ++runs.at(task); });
      ASSERT_EQ(runs, std::vector<int>(round % 23, 1));
    }
  }
}

TEST(ThreadPool, TheCallerIsWorkerZeroAndEachOtherHasItsOwnThread) {
  const auto pool = must(ThreadPool::create(4));
  std::vector<pid_t> threads(4);
  on_every_worker(*pool, [&](size_t worker) { threads.at(worker) = gettid(); });
  EXPECT_EQ(threads[0], gettid());
  std::ranges::sort(threads);
  EXPECT_NE(threads[0], 0);
  EXPECT_EQ(std::ranges::adjacent_find(threads), threads.end());
}

TEST(ThreadPool, AnIdleWorkerSleepsAndWakesForTheNextLoop) {
  const auto pool = must(ThreadPool::create(2));
  for (int round = 0; round < 3; ++round) {
    pid_t threads[2] = {};
    on_every_worker(*pool, [&](size_t worker) { threads[worker] = gettid(); });
    ASSERT_TRUE(falls_asleep(threads[1]));
  }
}

TEST(ThreadPool, TheCallerSleepsUntilASlowTaskEnds) {
  const auto pool = must(ThreadPool::create(2));
  const pid_t caller = gettid();
  bool slept = false;
  on_every_worker(*pool, [&](size_t worker) {
    if (worker == 1) slept = falls_asleep(caller);
  });
  EXPECT_TRUE(slept);
}

std::atomic<bool> frozen = false;

TEST(ThreadPool, AStalledWorkerThatHoldsNoTaskIsNotWaitedFor) {
  const auto pool = must(ThreadPool::create(2));
  pthread_t thread{};
  pid_t thread_id = 0;
  on_every_worker(*pool, [&](size_t worker) {
    if (worker == 0) return;
    thread = pthread_self();
    thread_id = gettid();
    sigset_t open;
    sigemptyset(&open);
    sigaddset(&open, SIGUSR1);
    pthread_sigmask(SIG_UNBLOCK, &open, nullptr);
  });
  ASSERT_TRUE(falls_asleep(thread_id));
  const auto previous = std::signal(SIGUSR1, [](int) {
    for (frozen = true; frozen;) {
    }
  });
  pthread_kill(thread, SIGUSR1);
  while (!frozen) std::this_thread::yield();

  size_t run_by_caller = 0;
  pool->for_each(100, [&](size_t /*task*/, size_t worker) { run_by_caller += worker == 0; });
  frozen = false;
  std::signal(SIGUSR1, previous);
  EXPECT_EQ(run_by_caller, 100);
}

TEST(ThreadPool, WorkersDoNotInheritTheCreatorsRoundingMode) {
  std::fesetround(FE_UPWARD);
  const auto pool = must(ThreadPool::create(2));
  std::fesetround(FE_TONEAREST);
  on_every_worker(*pool, [](size_t /*worker*/) { EXPECT_EQ(std::fegetround(), FE_TONEAREST); });
}

}  // namespace
}  // namespace kvsafe
