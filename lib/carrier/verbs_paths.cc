#include "carrier/verbs_paths.h"

#include <algorithm>
#include <tuple>

#include "base/entropy.h"

namespace kvsafe::verbs {
namespace {

constexpr uint8_t kRetryCount = 6;  // Some drivers take 7 to mean for ever.
constexpr uint32_t kMaxReadsAtOnce = 128;

bool is_link_local(const Gid& gid) { return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80; }

bool share_prefix(const Gid& one, const Gid& other, unsigned bits) {
  for (unsigned bit = 0; bit < bits; ++bit) {
    if ((one.at(bit / 8) ^ other.at(bit / 8)) & (0x80 >> bit % 8)) return false;
  }
  return true;
}

bool can_talk(const GidEntry& one, const GidEntry& other) {
  if (one.protocol != other.protocol) return false;
  if (one.protocol == Protocol::kInfiniBand) return share_prefix(one.gid, other.gid, 64);
  return is_ipv4(one.gid) == is_ipv4(other.gid) &&
         is_link_local(one.gid) == is_link_local(other.gid);
}

// Greater is better.
auto merit_of(const GidEntry& entry) {
  if (entry.protocol == Protocol::kInfiniBand) return std::tuple(true, true, true);
  return std::tuple(entry.protocol != Protocol::kRoceV1, !is_link_local(entry.gid),
                    entry.prefix_bits != 0);
}

// All the tries together take at most half the timeout, since a card may double each of them.
uint8_t timeout_exponent_for(Duration peer_timeout) {
  constexpr uint8_t kLeast = 14;  // 67 ms a try.
  constexpr uint8_t kMost = 18;   // 1.1 s.
  uint8_t exponent = kMost;
  while (exponent > kLeast &&
         Duration(int64_t{4096} << exponent) * (kRetryCount + 1) > peer_timeout / 2) {
    --exponent;
  }
  return exponent;
}

}  // namespace

Result<RailEnd> end_of(const Port& port, Role role, const std::optional<Location>& control) {
  KVSAFE_ASSIGN(PortState state, port.examine());
  const auto is_control = [&](const GidEntry& entry) {
    return control && control->device == port.device_name && control->port == port.number &&
           control->gid == entry.gid;
  };
  std::ranges::sort(state.gids, std::greater(), [&](const GidEntry& entry) {
    return std::tuple(is_control(entry), merit_of(entry), is_ipv4(entry.gid), ~entry.index);
  });
  state.gids.resize(std::min(state.gids.size(), kMaxOfferedGids));

  // At random, so that a packet of an earlier link with the same numbers is out of sequence.
  const auto psn = SystemEntropy().draw<uint32_t>();
  const DeviceLimits limits = port.device->limits();
  const uint32_t reads = role == Role::kReader ? limits.max_reads_asked : limits.max_reads_answered;
  return RailEnd{.name = port.name(),
                 .gids = state.gids,
                 .has_control_gid = is_control(state.gids.front()),
                 .needs_global_route = state.is_ethernet || state.needs_global_route,
                 .lid = state.lid,
                 .mtu_bytes = state.mtu_bytes,
                 .max_message_bytes = state.max_message_bytes,
                 .speed_mbps = state.speed_mbps,
                 .max_reads = static_cast<uint8_t>(std::min(reads, kMaxReadsAtOnce)),
                 .psn = psn & kSequenceMask};
}

std::vector<Pairing> pair_ends(const std::vector<RailEnd>& destination,
                               const std::vector<RailEnd>& source) {
  std::vector<int> uses(source.size());
  const auto merit = [&](const Pairing& pairing) {
    const RailEnd& near = destination[pairing.destination];
    const RailEnd& far = source[pairing.source];
    const GidEntry& one = near.gids[pairing.destination_gid];
    const GidEntry& other = far.gids[pairing.source_gid];
    const bool is_control = near.has_control_gid && far.has_control_gid &&
                            one.gid == near.gids[0].gid && other.gid == far.gids[0].gid;
    const bool is_one_subnet = one.prefix_bits != 0 && one.prefix_bits == other.prefix_bits &&
                               share_prefix(one.gid, other.gid, one.prefix_bits);
    const uint32_t share_mbps =
        std::min(near.speed_mbps, far.speed_mbps / static_cast<uint32_t>(uses[pairing.source] + 1));
    // A sign that the two reach each other outranks speed, since a port gets only one partner.
    // Where each port has a subnet of its own, like hosts cable like names to one switch.
    return std::tuple(std::min(merit_of(one), merit_of(other)), is_control || is_one_subnet,
                      share_mbps, is_control, is_one_subnet, -uses[pairing.source],
                      near.name == far.name);
  };

  std::vector<Pairing> candidates;
  for (size_t near = 0; near < destination.size(); ++near) {
    for (size_t far = 0; far < source.size(); ++far) {
      for (size_t one = 0; one < destination[near].gids.size(); ++one) {
        for (size_t other = 0; other < source[far].gids.size(); ++other) {
          if (can_talk(destination[near].gids[one], source[far].gids[other])) {
            candidates.push_back({near, one, far, other});
          }
        }
      }
    }
  }
  const auto speed_of = [&](const Pairing& it) {
    return std::min(destination[it.destination].speed_mbps, source[it.source].speed_mbps);
  };
  std::vector<Pairing> chosen;
  while (!candidates.empty()) {
    const Pairing best = *std::ranges::max_element(candidates, {}, merit);
    chosen.insert(std::ranges::upper_bound(chosen, speed_of(best), std::greater(), speed_of), best);
    ++uses[best.source];
    std::erase_if(candidates,
                  [&](const Pairing& it) { return it.destination == best.destination; });
  }
  return chosen;
}

Path path_between(const RailEnd& local, const RailEnd& remote, size_t index,
                  const CarrierContext& context) {
  return {.is_global = local.needs_global_route || remote.needs_global_route,
          .local_gid_index = local.gids.front().index,
          .remote_gid = remote.gids.front().gid,
          .remote_lid = remote.lid,
          .remote_number = remote.queue_pairs.at(index),
          .local_psn = local.psn,
          .remote_psn = remote.psn,
          .mtu_bytes = std::min(local.mtu_bytes, remote.mtu_bytes),
          .max_reads = std::min(local.max_reads, remote.max_reads),
          .timeout_exponent = timeout_exponent_for(context.peer_timeout),
          .retry_count = kRetryCount,
          .traffic_class = context.settings.rdma_traffic_class,
          .service_level = context.settings.rdma_service_level};
}

std::string describe(const RailEnd& end) {
  return fmt::format("{} ({})", end.name, describe(end.gids.front()));
}

}  // namespace kvsafe::verbs
