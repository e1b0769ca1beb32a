// RDMA's messages as 1.0 wrote them. Whole sessions of them would need a device.

#include "carrier/verbs_wire.h"

#include <gmock/gmock.h>

#include <bit>
#include <string>

namespace kvsafe::verbs {
namespace {

constexpr std::string_view kRequest =
    "0c00000008000e000700080008000000000000010c0000000000060008000400060000000400000002000000"
    "9c0000000400000086ffffff01100300640000002400000000040000000001004d00000008000000a8610000"
    "020000000b0000000c0000000300000000000000000000000000ffff7f000009027800000000000000000000"
    "ffff7f000009027800000000000000000000ffff7f00000902780000080000006d6c78355f313a3100001a00"
    "240008000c0004000000060010001400050018001c0020001a00000001100300400000002400000000040000"
    "000001004d00000008000000a8610000020000000b0000000c0000000100000000000000000000000000ffff"
    "7f00000902780000080000006d6c78355f303a3100000000";
constexpr std::string_view kAnswer =
    "100000000000000008000c00070008000800000000000002100000000c001c00040008000c0010000c000000"
    "180000001c000000200000008877665544332211000000000100000094000000010000005800000048000000"
    "0c00000008000c000700080008000000000000030c00000008000c0004000800080000000800000018000000"
    "1000000000200100000000000010000000000000010000004200000008000c00040008000800000008000000"
    "180000000200000000000100000000000080010000000000010000003700000000000a001200040008000c00"
    "0a00000028000000010000000200000000001a00240008000c0004000000060010001400050018001c002000"
    "1a00000001100300400000002400000000040000000001004d00000008000000a8610000020000000b000000"
    "0c0000000100000000000000000000000000ffff7f00000902780000080000006d6c78355f303a3100000000";
constexpr std::string_view kPlace =
    "0c00000008000c000700080008000000000000030c00000008000c0004000800080000000800000018000000"
    "10000000002001000000000000100000000000000100000042000000";

Bytes bytes_of(std::string_view hex) {
  Bytes bytes;
  for (; !hex.empty(); hex.remove_prefix(2)) {
    bytes.push_back(static_cast<std::byte>(std::stoi(std::string(hex.substr(0, 2)), nullptr, 16)));
  }
  return bytes;
}

// So that both what is read and what would be written are checked.
template <typename Decode>
auto both_ways(std::string_view hex, Decode decode) {
  const auto read = decode(bytes_of(hex)).value();
  return std::vector{read, decode(encode(read)).value()};
}

void expect_recorded_end(const RailEnd& end) {
  EXPECT_EQ(end.name, "mlx5_0:1");
  ASSERT_EQ(end.gids.size(), 1U);
  EXPECT_EQ(end.gids[0].gid[15], 9);
  EXPECT_EQ(end.gids[0].protocol, Protocol::kRoceV2);
  EXPECT_EQ(end.gids[0].prefix_bits, 120);
  EXPECT_TRUE(end.has_control_gid);
  EXPECT_FALSE(end.needs_global_route);
  EXPECT_EQ(end.lid, 3);
  EXPECT_EQ(end.mtu_bytes, 1024U);
  EXPECT_EQ(end.max_message_bytes, 65536U);
  EXPECT_EQ(end.speed_mbps, 25000U);
  EXPECT_EQ(end.max_reads, 16);
  EXPECT_EQ(end.psn, 77U);
  EXPECT_THAT(end.queue_pairs, testing::ElementsAre(11, 12));
}

TEST(RdmaMessagesOf1_0, ARequestMeansTheSame) {
  for (const LinkRequest& request : both_ways(kRequest, decode_request)) {
    ASSERT_EQ(request.ends.size(), 2U);
    expect_recorded_end(request.ends[0]);
  }
}

TEST(RdmaMessagesOf1_0, AnAnswerMeansTheSame) {
  const LinkRequest request = decode_request(bytes_of(kRequest)).value();
  const auto decode = [&](ByteView bytes) { return decode_answer(bytes, request); };
  for (const LinkAnswer& answer : both_ways(kAnswer, decode)) {
    ASSERT_EQ(answer.rails.size(), 1U);
    expect_recorded_end(answer.rails[0].end);
    EXPECT_EQ(answer.rails[0].partner, 1U);
    EXPECT_EQ(answer.rails[0].partner_gid, 2U);
    EXPECT_EQ(answer.rails[0].device, 0U);
    const Window window = answer.devices.at(0).at(0);
    EXPECT_EQ(window.stretch.address, 0x10000U);
    EXPECT_EQ(window.stretch.size_bytes, 0x8000U);
    EXPECT_EQ(window.key, 55U);
    EXPECT_EQ(answer.probe, bytes_of(kPlace));
    EXPECT_EQ(answer.probe_digest, 0x1122334455667788U);
  }
}

TEST(RdmaMessagesOf1_0, APlaceMeansTheSame) {
  const auto decode = [](ByteView bytes) { return decode_place(bytes, 4096); };
  for (const Place& place : both_ways(kPlace, decode)) {
    ASSERT_EQ(place.runs.size(), 1U);
    EXPECT_EQ(std::bit_cast<uintptr_t>(place.runs[0].data()), 0x12000U);
    EXPECT_THAT(place.bounce_keys, testing::ElementsAre(66));
  }
}

}  // namespace
}  // namespace kvsafe::verbs
