#include <ifaddrs.h>
#include <netinet/in.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "modules/verbs/objects.h"

namespace kvsafe::verbs {
namespace {

constexpr size_t kMaxGids = 1024;  // Valid ones, on all of a device's ports.

// An IP address or mask as a GID, where IPv4 has `lead` in its first ten bytes.
Gid as_gid(const sockaddr* address, uint8_t lead) {
  Gid gid{};
  if (address->sa_family == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
  } else {
    std::fill_n(gid.begin(), 10, lead);
    gid[10] = gid[11] = 0xff;
    std::memcpy(&gid[12], &reinterpret_cast<const sockaddr_in*>(address)->sin_addr, 4);
  }
  return gid;
}

void find_subnets(std::vector<GidEntry>& entries) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return;
  const Owned<ifaddrs, freeifaddrs> list(first);
  for (const ifaddrs* at = first; at; at = at->ifa_next) {
    if (!at->ifa_addr || !at->ifa_netmask) continue;
    if (at->ifa_addr->sa_family != AF_INET && at->ifa_addr->sa_family != AF_INET6) continue;
    int bits = 0;
    for (const uint8_t byte : as_gid(at->ifa_netmask, 0xff)) bits += std::popcount(byte);
    for (GidEntry& entry : entries) {
      if (entry.gid == as_gid(at->ifa_addr, 0)) entry.prefix_bits = static_cast<uint8_t>(bits);
    }
  }
}

Protocol protocol_of(uint32_t gid_type) {
  if (gid_type == IBV_GID_TYPE_ROCE_V2) return Protocol::kRoceV2;
  return gid_type == IBV_GID_TYPE_ROCE_V1 ? Protocol::kRoceV1 : Protocol::kInfiniBand;
}

// Each of the two codes is one bit, which stands for an entry of a table.
uint32_t speed_mbps_of(const ibv_port_attr& port) {
  constexpr std::array<uint32_t, 8> kLaneMbps{2500,  5000,  10000, 10000,
                                              14000, 25000, 50000, 100000};
  constexpr std::array<uint32_t, 5> kLaneCounts{1, 4, 8, 12, 2};
  const auto speed = static_cast<size_t>(std::countr_zero(port.active_speed));
  const auto width = static_cast<size_t>(std::countr_zero(port.active_width));
  if (speed >= kLaneMbps.size() || width >= kLaneCounts.size()) return 0;
  return kLaneMbps[speed] * kLaneCounts[width];
}

class MemoryRegion final : public Registration {
 public:
  using Handle = Owned<ibv_mr, ibv_dereg_mr>;

  explicit MemoryRegion(Handle region) : region_(std::move(region)) {}
  uint32_t local_key() const override { return region_->lkey; }
  uint32_t remote_key() const override { return region_->rkey; }
  bool deregister() noexcept override { return ibv_dereg_mr(region_.release()) == 0; }

 private:
  Handle region_;
};

class OpenDevice final : public Device {
 public:
  Outcome<> open(ibv_device* device) {
    if (device->transport_type != IBV_TRANSPORT_IB) return failure(EPROTONOSUPPORT);
    context_.reset(ibv_open_device(device));
    if (!context_) return failure();
    if (auto asked = outcome_of(ibv_query_device(context_.get(), &attributes_)); !asked) {
      return asked;
    }
    domain_.reset(ibv_alloc_pd(context_.get()));
    if (!domain_) return failure();
    return {};
  }

  DeviceLimits limits() const override {
    const auto count = [](int value) { return static_cast<uint32_t>(std::max(value, 0)); };
    return {
        .port_count = attributes_.phys_port_cnt,
        .max_requests = count(attributes_.max_qp_wr),
        .max_completions = count(attributes_.max_cqe),
        // A driver may leave the limit for READ unset, and one entry always works.
        .max_scatter = count(std::max(std::min(attributes_.max_sge_rd, attributes_.max_sge), 1)),
        .max_reads_asked = count(attributes_.max_qp_init_rd_atom),
        .max_reads_answered = count(attributes_.max_qp_rd_atom),
        .max_region_bytes = attributes_.max_mr_size};
  }

  Outcome<PortState> query_port(uint8_t port) const override {
    ibv_port_attr found{};
    if (auto asked = outcome_of(ibv_query_port(context_.get(), port, &found)); !asked) {
      return failure(asked.error());
    }
    PortState state{.is_active = found.state == IBV_PORT_ACTIVE,
                    .is_ethernet = found.link_layer == IBV_LINK_LAYER_ETHERNET,
                    .needs_global_route = (found.flags & IBV_QPF_GRH_REQUIRED) != 0,
                    .state = ibv_port_state_str(found.state),
                    .lid = found.lid,
                    .mtu_bytes = 128U << found.active_mtu,
                    .max_message_bytes = found.max_msg_sz,
                    .speed_mbps = speed_mbps_of(found)};

    std::vector<ibv_gid_entry> table(kMaxGids);
    const ssize_t count = ibv_query_gid_table(context_.get(), table.data(), table.size(), 0);
    if (count < 0) return failure(static_cast<int>(-count));
    for (const ibv_gid_entry& entry : std::span(table).first(count)) {
      if (entry.port_num != port) continue;
      state.gids.push_back(
          {std::to_array(entry.gid.raw), entry.gid_index, protocol_of(entry.gid_type)});
    }
    if (state.is_ethernet) find_subnets(state.gids);
    return state;
  }

  Outcome<std::unique_ptr<Registration>> register_memory(std::span<std::byte> range, int dma_buf,
                                                         bool peers_may_read) override {
    // Nothing reads the bytes before their completion, so the bus may write them in any order.
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING |
                       (peers_may_read ? IBV_ACCESS_REMOTE_READ : 0);
    const auto address = reinterpret_cast<uintptr_t>(range.data());
    const uint64_t skew = address % sysconf(_SC_PAGESIZE);  // A dma-buf starts with a page.
    MemoryRegion::Handle region(
        dma_buf < 0
            ? ibv_reg_mr_iova2(domain_.get(), range.data(), range.size(), address, access)
            : ibv_reg_dmabuf_mr(domain_.get(), skew, range.size(), address, dma_buf, access));
    if (!region) return failure();
    return std::make_unique<MemoryRegion>(std::move(region));
  }

  Outcome<std::unique_ptr<QueuePair>> create_queue_pair(const QueueShape& shape) override {
    return open_queue_pair(domain_.get(), shape);
  }

 private:
  Owned<ibv_context, ibv_close_device> context_;
  Owned<ibv_pd, ibv_dealloc_pd> domain_;
  ibv_device_attr attributes_{};
};

}  // namespace

Outcome<std::unique_ptr<Device>> open_device(ibv_device* device) {
  auto made = std::make_unique<OpenDevice>();
  if (const auto opened = made->open(device); !opened) return failure(opened.error());
  return made;
}

}  // namespace kvsafe::verbs
