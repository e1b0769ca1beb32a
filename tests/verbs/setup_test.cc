// Loading the module, choosing ports and GIDs, and what an operator is told.

#include <sys/resource.h>

#include "base/module.h"
#include "carrier/verbs_paths.h"
#include "tests/support/temp_dir.h"
#include "tests/verbs/rig.h"

namespace kvsafe::verbs {
namespace {

TEST(Module, LoadsOnlyItsOwnVersion) {
#ifndef KVSAFE_HAVE_VERBS_MODULE
  GTEST_SKIP() << "this build has no verbs module";
#endif
  EXPECT_TRUE(is_ok(load_stack()));
  EXPECT_TRUE(is_error(load_module<Stack>("verbs", "kvsafe-0/verbs-0", ""), Code::kUnsupported,
                       {"verbs.so", "kvsafe-0/verbs-0", "one build"}));
}

TEST(Module, SaysWhatToInstall) {
  const TempDir folder;
  const auto load = [&] {
    return load_module_from(folder.path(), "verbs", kModuleVersion, "rdma-core");
  };
  EXPECT_TRUE(is_error(load(), Code::kUnsupported, {"not installed", folder.path(), "rdma-core"}));
  folder.write("verbs.so", "not a library");
  EXPECT_TRUE(is_error(load(), Code::kUnsupported, {"cannot load", "install rdma-core"}));
}

TEST(Ports, RefusesAMalformedListOnAnyMachine) {
  std::string many = "a";
  for (int index = 0; index < 16; ++index) many += fmt::format(",b{}", index);
  for (const char* text :
       {",", "a,", ":1", "a:", "a:0", "a:256", "a:-1", "a:1:", "a:1:256", "a:1:2:3", "a, b", "a:1x",
        "\xff", "a,a:1", "a:1:0,a:1:2", many.c_str()}) {
    EXPECT_TRUE(
        is_error(check_verbs({.rdma_devices = text}), Code::kInvalidArgument, {"rdma_devices"}))
        << text;
  }
}

Status verdict_on(FakeStack& fake, const char* devices) {
  const Finding finding = inspect(&fake, {.rdma_devices = devices}).front();
  return finding.result == Code::kOk ? Status() : fail(Error(finding.result, finding.message));
}

TEST(Ports, SaysHowToMendWhatIsMissing) {
  FakeStack fake;
  const auto says = [&](const char* devices, std::initializer_list<std::string_view> words) {
    return is_error(verdict_on(fake, devices), Code::kUnsupported, words);
  };
  EXPECT_TRUE(says("mlx5_0", {"mlx5_0", "only rxe0, rxe1"}));
  EXPECT_TRUE(says("rxe0:2", {"port 2", "last port is 1"}));
  EXPECT_TRUE(says("rxe0:1:5", {"no GID at index 5"}));

  FakeStack::Card& card = fake.cards["rxe0"];
  card.port.is_active = false;
  EXPECT_TRUE(says("rxe0", {"rxe0:1 is down", "ip link set"}));
  card.port.is_ethernet = false;
  EXPECT_TRUE(says("rxe0", {"rxe0:1 is down", "subnet manager"}));
  card.limits.max_reads_asked = 0;
  EXPECT_TRUE(says("rxe0", {"no READ"}));
  card.open_error = EACCES;
  EXPECT_TRUE(says("rxe0", {"/dev/infiniband"}));
  EXPECT_TRUE(is_ok(verdict_on(fake, "")));
  fake.cards.clear();
  EXPECT_TRUE(says("", {"no RDMA device", "ibverbs-providers", "/dev/infiniband"}));
}

TEST(Ports, ListsEveryPort) {
  FakeStack fake;
  fake.cards["rxe0"].port.is_active = false;
  const std::vector<Finding> findings = inspect(&fake, {.trusted_fabric = true});
  ASSERT_EQ(findings.size(), 4);
  EXPECT_EQ(findings[0].message, "RDMA can use rxe1:1");
  EXPECT_EQ(findings[1].name, "memlock");
  EXPECT_EQ(findings[2].result, Code::kUnsupported);
  EXPECT_TRUE(findings[3].message.starts_with("rxe1:1 (RoCE v2 192.0.2.2) is active: GID index 1"));
}

TEST(Ports, ALowLimitOnLockedMemoryIsNamedWithWhatIsNeeded) {
  rlimit before{};
  ASSERT_EQ(getrlimit(RLIMIT_MEMLOCK, &before), 0);
  const rlimit low{std::min<rlim_t>(before.rlim_max, 65536), before.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &low), 0);
  FakeStack fake;
  fake.cards["rxe1"].large_region_error = ENOMEM;
  EXPECT_TRUE(is_error(Host(fake, {}).carrier, Code::kOutOfMemory,
                       {"rxe1", "16777216 bytes", fmt::format("is {} bytes", low.rlim_cur),
                        "ulimit -l", "LimitMEMLOCK", "--ulimit memlock"}));
  setrlimit(RLIMIT_MEMLOCK, &before);
}

TEST(Ports, AnIndexOverridesTheChoiceOfGid) {
  FakeStack fake;
  Host source(fake, {"rxe0"});
  Host destination(fake, {"rxe1:1:0"});
  ASSERT_TRUE(is_ok(Wire(destination, source).ready));
  EXPECT_EQ(fake.cards["rxe1"].last_path.local_gid_index, 0);
  EXPECT_EQ(fake.cards["rxe1"].last_path.remote_gid, gid_of("fe80::1"));
}

TEST(Ports, EachEndMarksItsPathAsItsOwnSettingsSay) {
  FakeStack fake;
  Host source(fake, {.devices = "rxe0", .traffic_class = 106, .service_level = 3});
  Host destination(fake, {.devices = "rxe1", .traffic_class = 162, .service_level = 5});
  ASSERT_TRUE(is_ok(Wire(destination, source).ready));
  EXPECT_EQ(fake.cards["rxe0"].last_path.traffic_class, 106);
  EXPECT_EQ(fake.cards["rxe0"].last_path.service_level, 3);
  EXPECT_EQ(fake.cards["rxe1"].last_path.traffic_class, 162);
  EXPECT_EQ(fake.cards["rxe1"].last_path.service_level, 5);
}

TEST(Ports, InfiniBandGoesByLidAndDoesNotTalkToRoce) {
  FakeStack fake;
  for (const uint16_t lid : {5, 6}) {
    PortState& port = fake.add(fmt::format("ib{}", lid), "::").port;
    port.is_ethernet = false;
    port.lid = lid;
    port.gids = {{gid_of(lid == 5 ? "fe80::5" : "fe80::6"), 0, Protocol::kInfiniBand}};
  }
  Host source(fake, {"ib5"});
  Host destination(fake, {"rxe0,ib6"});
  ASSERT_TRUE(is_ok(Wire(destination, source).ready));
  EXPECT_EQ(fake.cards["ib6"].last_path.remote_lid, 5);
  EXPECT_FALSE(fake.cards["ib6"].last_path.is_global);

  Host stranger(fake, {"rxe1"});
  EXPECT_TRUE(is_error(Wire(stranger, source).ready, Code::kMismatch, {"RoCE v2", "InfiniBand"}));
}

RailEnd roce_end(const char* name, std::initializer_list<const char*> addresses) {
  RailEnd end{name};
  for (const char* address : addresses) {
    for (const Protocol protocol : {Protocol::kRoceV1, Protocol::kRoceV2}) {
      const Gid gid = gid_of(address);
      end.gids.push_back({gid, 0, protocol, static_cast<uint8_t>(is_ipv4(gid) ? 120 : 64)});
    }
  }
  return end;
}

std::string rails_between(const std::vector<RailEnd>& near, const std::vector<RailEnd>& far) {
  std::string text;
  for (const Pairing& it : pair_ends(near, far)) {
    text += fmt::format("{} > {};", describe(near[it.destination].gids[it.destination_gid]),
                        describe(far[it.source].gids[it.source_gid]));
  }
  return text;
}

TEST(Pairing, PrefersTheControlConnectionsAddressesThenOneSubnetAndAlwaysRoceV2) {
  RailEnd near = roce_end("a", {"10.0.0.1", "fe80::1", "10.0.7.1", "fd00::1"});
  RailEnd far = roce_end("a", {"10.0.9.2", "fe80::2", "10.0.7.2"});
  EXPECT_EQ(rails_between({near}, {far}), "RoCE v2 10.0.7.1 > RoCE v2 10.0.7.2;");
  near.has_control_gid = far.has_control_gid = true;
  EXPECT_EQ(rails_between({near}, {far}), "RoCE v2 10.0.0.1 > RoCE v2 10.0.9.2;");
  EXPECT_EQ(rails_between({near}, {roce_end("a", {"fe80::2", "fd01::2"})}),
            "RoCE v2 fd00::1 > RoCE v2 fd01::2;");
  EXPECT_EQ(rails_between({far}, {roce_end("a", {"fd01::2"})}), "");
}

TEST(Pairing, RanksSpeedAboveTheControlConnectionButNotAboveReach) {
  const auto port = [](const char* address, uint32_t gbps, bool has_control = false) {
    RailEnd end = roce_end("a", {address});
    end.speed_mbps = gbps * 1000;
    end.has_control_gid = has_control;
    return end;
  };
  const std::vector<RailEnd> far{port("10.0.0.2", 25, true), port("10.0.7.2", 400)};
  EXPECT_EQ(rails_between({port("10.0.0.1", 25, true), port("10.0.8.1", 400)}, far),
            "RoCE v2 10.0.8.1 > RoCE v2 10.0.7.2;RoCE v2 10.0.0.1 > RoCE v2 10.0.0.2;");
  EXPECT_EQ(rails_between({port("10.0.7.1", 400, true)}, far),
            "RoCE v2 10.0.7.1 > RoCE v2 10.0.7.2;");
  EXPECT_EQ(rails_between({port("10.0.0.1", 400, true)}, far),
            "RoCE v2 10.0.0.1 > RoCE v2 10.0.0.2;");
}

TEST(Pairing, SpreadsRoutedRailsByName) {
  EXPECT_EQ(rails_between({roce_end("a", {"10.1.0.1"}), roce_end("b", {"10.2.0.1"})},
                          {roce_end("b", {"10.4.0.1"}), roce_end("a", {"10.3.0.1"})}),
            "RoCE v2 10.1.0.1 > RoCE v2 10.3.0.1;RoCE v2 10.2.0.1 > RoCE v2 10.4.0.1;");
}

}  // namespace
}  // namespace kvsafe::verbs
