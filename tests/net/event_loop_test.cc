// The loop, and what runs on it before there is a connection: resolving and dialling.

#include <atomic>
#include <numeric>

#include "tests/net/harness.h"

namespace kvsafe {
namespace {

using namespace std::chrono_literals;

TEST(EventLoop, RunsEachThreadsTasksInOrderOnItsOwnThread) {
  const RunningLoop loop;
  std::array<std::vector<int>, 3> seen;
  {
    std::vector<std::jthread> posters;
    posters.reserve(seen.size());
    for (auto& numbers : seen) {
      posters.emplace_back([&] {
        for (int i = 0; i < 1000; ++i) loop->post([&numbers, i] { numbers.push_back(i); });
      });
    }
  }
  EXPECT_TRUE(loop.run([&] { return loop->in_loop_thread(); }));
  EXPECT_FALSE(loop->in_loop_thread());
  std::vector<int> expected(1000);
  std::iota(expected.begin(), expected.end(), 0);
  for (const auto& numbers : seen) EXPECT_EQ(numbers, expected);
}

TEST(EventLoop, ReportsExceptionsOnItsThreadAndGoesOn) {
  std::vector<Error> errors;
  std::atomic<int> count = 0;
  Timer timer;
  const RunningLoop loop([&](Error error) {
    EXPECT_TRUE(loop->in_loop_thread());
    errors.push_back(std::move(error));
    ++count;
    throw std::runtime_error("from the handler itself");
  });
  loop->post([&] {
    timer = loop->after(0ms, [] { throw std::bad_alloc(); });
    throw std::runtime_error("from a task");
  });
  ASSERT_TRUE(eventually([&] { return count == 2; }));
  EXPECT_EQ(loop.run([] { return 7; }), 7);
  EXPECT_TRUE(is_error(errors[0], Code::kInternal, {"from a task"}));
  EXPECT_TRUE(is_error(errors[1], Code::kOutOfMemory));
}

TEST(EventLoop, StopDestroysPendingAndLaterTasksUnrun) {
  const auto loop = must(EventLoop::create());
  const auto held = std::make_shared<int>();
  // Its destructor posts, as a pin's may.
  std::shared_ptr<void> poster(nullptr, [&](void*) { loop->post([held] { FAIL(); }); });
  loop->post([held, poster = std::move(poster)] { FAIL(); });
  EXPECT_EQ(held.use_count(), 2);
  loop->stop();
  EXPECT_EQ(held.use_count(), 1);
  loop->stop();
  EXPECT_TRUE(is_error(loop->start([](const Error&) {}), Code::kInvalidState));
}

TEST(EventLoop, ATaskThatRepostsItselfStarvesNeitherTimersNorStop) {
  std::atomic<bool> fired = false;
  std::function<void()> spin;
  Timer timer;
  const RunningLoop loop;
  spin = [&] { loop->post(spin); };
  loop.run([&] {
    spin();
    timer = loop->after(1ms, [&] { fired = true; });
  });
  EXPECT_TRUE(eventually([&] { return fired.load(); }));
}

TEST(EventLoop, TimersFireInOrderUnlessDestroyedEvenWhenAlreadyDue) {
  const auto loop = must(EventLoop::create());
  std::string order;
  std::promise<Instant> last;
  std::array<Timer, 3> timers;
  const Instant began = loop->now();
  timers[0] = loop->after(0ms, [&] {
    timers[0].reset();
    timers[1].reset();
    order += 'a';
  });
  timers[1] = loop->after(1us, [&] { order += 'b'; });
  timers[2] = loop->after(20ms, [&] {
    order += 'c';
    last.set_value(loop->now());
  });
  const Timer endless = loop->after(Duration::max(), [&] { order += 'd'; });
  must(loop->start([](const Error&) { FAIL(); }));
  EXPECT_GE(last.get_future().get() - began, 20ms);
  loop->stop();
  EXPECT_EQ(order, "ac");
}

TEST(EventLoop, ATimerMayOutliveItsLoopAndNothingIsLeftOpen) {
  const size_t before = count_entries("/proc/self/fd");
  Timer timer = must(EventLoop::create())->after(0ms, [] { FAIL(); });
  timer.reset();
  EXPECT_EQ(count_entries("/proc/self/fd"), before);
}

// Dials through a made-up name service: "slow..." names hang until released, "missing" does not
// exist, and the others have `addresses`.
class Dialling : public testing::Test {
 protected:
  ~Dialling() override {
    released = true;
    loop->stop();
  }

  std::future<Status> dial(const std::string& address, Duration timeout = kNever) {
    std::promise<Status> promise;
    auto result = promise.get_future();
    loop.run([&] {
      dials.push_back(std::make_unique<Dial>(
          *loop, *resolver, address, timeout,
          [promise = std::move(promise)](const Result<std::unique_ptr<Watch>>& socket) mutable {
            promise.set_value(socket ? Status() : fail(socket.error()));
          }));
    });
    return result;
  }

  Result<SocketAddresses> look_up(const Address& address) {
    ++started_count;
    if (address.host.starts_with("slow")) eventually([&] { return released.load(); });
    ++ended_count;
    if (address.host == "missing") return fail(Code::kPeerUnavailable, "no such name");
    return addresses;
  }

  const PlainListener server;
  const ClosedPort closed;
  SocketAddresses addresses = {socket_address(server.address)};
  std::atomic<bool> released = false;
  std::atomic<size_t> started_count = 0;
  std::atomic<size_t> ended_count = 0;
  const RunningLoop loop;
  std::optional<Resolver> resolver{std::in_place, *loop,
                                   [this](const Address& address) { return look_up(address); }};
  std::vector<std::unique_ptr<Dial>> dials;
};

TEST_F(Dialling, TriesEveryAddressOfAName) {
  addresses = {socket_address(closed.address), socket_address(server.address)};
  EXPECT_TRUE(is_ok(dial("name:1").get()));
  addresses[1] = addresses[0];
  EXPECT_TRUE(is_error(dial("name:1").get(), Code::kPeerUnavailable, {"refused", "2 addresses"}));
  EXPECT_TRUE(is_error(dial("missing:1").get(), Code::kPeerUnavailable, {"no such name"}));
}

TEST_F(Dialling, AnAddressThatNeverAnswersLeavesTimeForTheNext) {
  // A listener whose queue is full drops further attempts in silence.
  const PlainListener full;
  ASSERT_EQ(::listen(full.socket.get(), 0), 0);
  std::vector<UniqueFd> queued;
  do {
    queued.push_back(must(start_connecting(socket_address(full.address))));
  } while (is_ready(queued.back(), POLLOUT, 100ms) && queued.size() < 100);

  EXPECT_TRUE(is_error(dial(full.address, 50ms).get(), Code::kPeerUnavailable, {"after 50 ms"}));
  addresses = {socket_address(full.address), socket_address(server.address)};
  EXPECT_TRUE(is_ok(dial("name:1", 2s).get()));
}

TEST_F(Dialling, AHungNameHoldsOneThreadAndDelaysNoOtherDial) {
  for (size_t i = 0; i < 2 * Resolver::kMaxThreads; ++i) {
    EXPECT_TRUE(is_error(dial("slow:1", 1ms).get(), Code::kPeerUnavailable, {"resolving slow"}));
  }
  EXPECT_TRUE(is_ok(dial("name:1").get()));
  EXPECT_TRUE(is_ok(dial(server.address).get()));
  EXPECT_TRUE(eventually([&] { return started_count == 2; }));
  EXPECT_EQ(ended_count, 1);
}

TEST_F(Dialling, NamesBeyondTheLimitOnThreadsWaitTheirTurn) {
  std::vector<std::future<Status>> results(Resolver::kMaxThreads + 5);
  for (size_t i = 0; i < results.size(); ++i) results[i] = dial(fmt::format("slow{}:1", i));
  EXPECT_TRUE(eventually([&] { return started_count == Resolver::kMaxThreads; }));
  EXPECT_TRUE(is_ok(dial(server.address).get()));
  EXPECT_EQ(started_count, Resolver::kMaxThreads);
  released = true;
  for (auto& result : results) EXPECT_TRUE(is_ok(result.get()));
}

TEST_F(Dialling, DestroyingTheResolverWaitsForItsThreads) {
  dial("slow:1");
  const std::jthread releaser([&] {
    std::this_thread::sleep_for(50ms);
    released = true;
  });
  loop.run([&] {
    dials.clear();
    resolver.reset();
    EXPECT_EQ(ended_count, 1);
  });
  loop.run([] {});  // The late result runs before this, and must find the resolver gone.
}

}  // namespace
}  // namespace kvsafe
