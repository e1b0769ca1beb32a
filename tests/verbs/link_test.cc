// What a link does on any stack: the fake, and the kernel's own in the virtual machine.

#include <linux/capability.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>

#include "carrier/verbs_wire.h"
#include "tests/verbs/rig.h"

namespace kvsafe::verbs {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe, bugprone-command-processor): fixed commands and environment.
bool is_in_machine() { return std::getenv("KVSAFE_VM") != nullptr; }
void shell(const char* command) { ASSERT_EQ(std::system(command), 0) << command; }
// NOLINTEND(concurrency-mt-unsafe, bugprone-command-processor)

constexpr const char* kWhyNot = "it needs Soft-RoCE: run `./dev vm build/release/tests/verbs_test`";

class Link : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "fake") return;
    if (!is_in_machine()) GTEST_SKIP() << kWhyNot;
    stack = must(load_stack());
  }

  FakeStack fake;
  Stack* stack = &fake;
};

INSTANTIATE_TEST_SUITE_P(, Link, testing::Values("fake", "soft_roce"),
                         [](const auto& it) { return it.param; });

TEST_P(Link, MovesRunsOfEveryShapeAndTouchesNothingBetweenThem) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {.devices = "rxe1", .listens = false});
  Wire wire(destination, source);
  const Runs gaps = destination.runs(1, 100, 2 * kPageBytes);
  for (const auto gap : gaps) std::memset(gap.data(), 7, gap.size());

  const std::pair<Runs, Runs> shapes[] = {
      {source.runs(0, 40), destination.runs(0, 40, 2 * kPageBytes)},
      {source.runs(100, 40, 3 * kPageBytes), destination.runs(80, 40, 2 * kPageBytes)},
      {source.runs(300, 40, 2 * kPageBytes), destination.runs(300, 40)},
      {source.runs(400, 256), destination.runs(400, 256)},
      {source.runs(700, 30, 1001, 700), destination.runs(700, 70, 501, 300)},
      {source.runs(800, 3000, 128, 64), destination.runs(800, 1, 0, 192000)},  // Over a queueful.
      {source.runs(900, 1, 0, 3), destination.runs(900, 1, 0, 3)}};
  std::vector<Reading> readings;
  for (const auto& [from, into] : shapes) {
    ASSERT_FALSE(hold_the_same(from, into));
    readings.push_back(
        wire.read(from, into, {.lane = from.size() == 1 ? Lane::kExpress : Lane::kBulk}));
  }
  for (size_t index = 0; const auto& [from, into] : shapes) {
    const Reading& reading = readings[index++];
    ASSERT_TRUE(is_ok(reading.get())) << index;
    EXPECT_TRUE(hold_the_same(from, into)) << index;
    EXPECT_EQ(*reading.landed_bytes, from.size() * from.front().size());
    EXPECT_TRUE(reading.landing.expired());
  }
  Bytes sevens(100 * kPageBytes, std::byte{7});
  EXPECT_TRUE(hold_the_same(gaps, {sevens}));
  EXPECT_FALSE(wire.fuse.has_come());
}

TEST_P(Link, BouncesStagedBytesAtEitherEndOnEveryRail) {
  Host source(*stack, {});
  Host destination(*stack, {});
  Wire wire(destination, source);
  for (int round = 0; round < 12; ++round) {
    const ReadSpec spec{round % 3 != 0, round % 3 != 1};
    Bytes sent(5 * kPageBytes, static_cast<std::byte>(round + 1));
    Bytes received(sent.size());
    const Runs from = spec.is_source_staged ? Runs{sent} : source.runs(round, 5, 2 * kPageBytes);
    const Runs into = spec.is_destination_staged ? Runs{received} : destination.runs(0, 5);
    ASSERT_TRUE(is_ok(wire.read(from, into, spec).get()));
    EXPECT_TRUE(hold_the_same(from, into)) << round;
  }
  EXPECT_EQ(destination.log, "");
}

TEST_P(Link, ABadPlaceFailsItsOwnReadAndSparesTheLink) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {"rxe1"});
  Wire wire(destination, source);
  const Runs into = destination.runs(0, 2);
  const auto last = source.runs(kPageCount - 1, 1).front();
  for (const Bytes& place :
       {Bytes(), Bytes(40, std::byte{9}), encode(Place{{last}}), encode(Place{{last, last, last}}),
        encode(Place{source.runs(kPageCount - 1, 1, 0, 2 * kPageBytes)}), encode(Place{into}),
        encode(Place{{last, last}, {1}})}) {
    const Reading reading = wire.fetch(place, into);
    EXPECT_TRUE(is_error(reading.get(), Code::kProtocol));
    EXPECT_EQ(*reading.landed_bytes, 0);
  }
  EXPECT_TRUE(is_ok(wire.read(source.runs(0, 2), into).get()));
  EXPECT_FALSE(wire.fuse.has_come());
}

TEST_P(Link, ARefusedReadBlowsTheFuseAndANewLinkWorks) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {"rxe1"});
  const Runs from = source.runs(0, 1);
  const Runs into = destination.runs(0, 1);
  Wire wire(destination, source);
  const Reading refused = wire.fetch(encode(Place{from, {0xbad00}}), into);
  EXPECT_TRUE(is_error(refused.get(), Code::kProtocol, {"the source refused", "rxe0:1"}));
  EXPECT_TRUE(is_error(wire.fuse.get(), Code::kPeerUnavailable));
  EXPECT_FALSE(hold_the_same(from, into));

  EXPECT_TRUE(is_ok(Wire(destination, source).read(from, into).get()));
  EXPECT_TRUE(hold_the_same(from, into));
}

TEST_P(Link, DestroyingTheOutletFencesThatReaderAlone) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {"rxe1"});
  const Runs from = source.runs(0, 1);
  const Runs into = destination.runs(0, 1);
  const Bytes place = encode(Place{from});
  Wire fenced(destination, source);
  Wire other(destination, source);
  fenced.close_outlet();
  EXPECT_TRUE(is_error(fenced.fetch(place, into).get(), Code::kPeerUnavailable));
  EXPECT_FALSE(hold_the_same(from, into));
  EXPECT_TRUE(is_ok(other.fetch(place, into).get()));
  EXPECT_TRUE(hold_the_same(from, into));
}

TEST_P(Link, ANodeThatDoesNotListenServesNothing) {
  Host source(*stack, {.devices = "rxe0", .listens = false});
  Host destination(*stack, {"rxe1"});
  EXPECT_TRUE(is_error(Wire(destination, source).ready, Code::kUnsupported, {"does not listen"}));
  EXPECT_EQ(fake.cards["rxe0"].readable_count, 0);
}

TEST_P(Link, LeavesNoDescriptorBehind) {
  const auto descriptor_count = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  };
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {"rxe1"});
  // The first link starts the workers.
  std::optional<Wire> wire(std::in_place, destination, source);
  const auto with_one = descriptor_count();
  for (int round = 0; round < 3; ++round)
    ASSERT_TRUE(is_ok(wire.emplace(destination, source).ready));
  EXPECT_TRUE(comes_true([&] { return descriptor_count() == with_one; }));
}

class SoftRoce : public testing::Test {
 protected:
  void SetUp() override {
    if (!is_in_machine()) GTEST_SKIP() << kWhyNot;
    stack = must(load_stack());
  }

  Stack* stack = nullptr;
};

TEST_F(SoftRoce, FindsThePortAndGidOfAnAddress) {
  sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = 80};
  const auto locate = [&](const char* text) {
    std::memcpy(&address.sin6_addr, gid_of(text).data(), sizeof(address.sin6_addr));
    sockaddr_storage storage{};
    std::memcpy(&storage, &address, sizeof(address));
    return stack->locate(storage);
  };
  EXPECT_FALSE(locate("127.0.0.1"));
  const std::optional<Location> found = locate("192.0.2.2");
  ASSERT_TRUE(found);
  const Port port{stack->open("rxe1").value(), "rxe1", 1};
  const RailEnd end = must(end_of(port, Role::kReader, found));
  EXPECT_TRUE(end.has_control_gid);
  EXPECT_EQ(describe(end), "rxe1:1 (RoCE v2 192.0.2.2)");
  EXPECT_EQ(end.gids.front().prefix_bits, 120);
  EXPECT_GT(end.speed_mbps, 0);
}

TEST_F(SoftRoce, SaysThatTooLittleMemoryMayBeLocked) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
  const rlimit low{65536, before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  EXPECT_EQ(inspect_verbs({}).at(1).result, Code::kOk) << "root may exceed the limit";
  // A thread's privileges are its own.
  std::thread unprivileged([&] {
    __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> none{};
    ASSERT_EQ(syscall(SYS_capset, &self, none.data()), 0);
    const Finding finding = inspect_verbs({}).at(1);
    EXPECT_TRUE(is_error(Error(finding.result, finding.message), Code::kUnsupported,
                         {"65536 bytes", "ulimit -l"}));
    EXPECT_TRUE(is_error(Host(*stack, {"rxe0"}).carrier, Code::kOutOfMemory,
                         {"8388608 bytes", "65536 bytes", "ulimit -l"}));
  });
  unprivileged.join();
  setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST_F(SoftRoce, NothingLandsOnceAClosedInletHasLetGo) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {"rxe1"});
  Wire wire(destination, source);
  const Runs from = source.runs(0, 64);
  const Runs into = destination.runs(0, 64);
  shell("tc qdisc replace dev wire0 root netem rate 1mbit");
  const Reading reading = wire.read(from, into);
  EXPECT_TRUE(comes_true([&] { return hold_the_same({from[0]}, {into[0]}); }));
  wire.close_inlet();
  EXPECT_TRUE(is_error(reading.get(), Code::kPeerUnavailable));

  // The rest is still on the wire.
  Bytes zeros(64 * kPageBytes);
  std::memset(into[0].data(), 0, zeros.size());
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
  shell("tc qdisc del dev wire0 root");
  EXPECT_TRUE(hold_the_same(into, {zeros}));
}

TEST_F(SoftRoce, LeavesOutARailThatLosesEveryPacket) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {});
  shell("tc qdisc replace dev wire1 root netem loss 100%");
  Wire wire(destination, source);
  shell("tc qdisc del dev wire1 root");
  EXPECT_TRUE(is_ok(wire.read(source.runs(0, 4), destination.runs(0, 4)).get()));
  EXPECT_TRUE(wire.is_degraded());
  EXPECT_NE(destination.log.find("leaving out a rail"), std::string::npos);
  EXPECT_NE(destination.log.find("from rxe1:1"), std::string::npos) << destination.log;
}

TEST_F(SoftRoce, SaysThatAPortIsDownAndUsesItOnceItIsBack) {
  Host source(*stack, {"rxe0"});
  Host destination(*stack, {"rxe1"});
  const auto read = [&](Wire& wire) {
    return wire.read(source.runs(0, 4), destination.runs(0, 4)).get();
  };
  Wire wire(destination, source);
  shell("ip link set wire0 down");
  EXPECT_TRUE(is_error(read(wire), Code::kPeerUnavailable));
  EXPECT_TRUE(is_error(check_verbs({.rdma_devices = "rxe0"}), Code::kUnsupported,
                       {"rxe0:1 is down", "ip link set"}));
  EXPECT_TRUE(is_error(Wire(destination, source).ready, Code::kPeerUnavailable, {"is down"}));
  shell("ip link set wire0 up");
  EXPECT_TRUE(comes_true([&] {
    Wire again(destination, source);
    return again.ready && read(again);
  }));
}

}  // namespace
}  // namespace kvsafe::verbs
