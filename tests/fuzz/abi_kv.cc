// The KV layer's calls. Every write puts a word that names the request and the place in each head,
// so whatever kvsafe_lease_check() lets a kernel read can be compared with what it should be.

#include <list>
#include <thread>

#include "tests/fuzz/abi.h"

namespace kvsafe::fuzz {
namespace {

constexpr uint64_t kUsualTokens = 10;

struct PoolFacts {
  std::vector<kvsafe_plane> planes;
  uint64_t page_tokens;
};

struct LeaseFacts {
  uint64_t pool;
  uint64_t token_count;
  uint64_t identity;
};

// One head of one slot, and what belongs there.
struct Word {
  uint64_t* address;
  uint64_t value;
};

class KvLayer final : public Layer {
 public:
  using Layer::Layer;

  void make(Call call) override {
    switch (call) {
      case Call::kPoolCreate:
        return create_pool();
      case Call::kPoolCreateWild:
        return create_wild_pool();
      case Call::kPoolRelease:
        return release(kvsafe_pool_release);
      case Call::kClaim:
        return claim();
      case Call::kGrow:
        return grow();
      case Call::kCheck:
        return check_table();
      case Call::kLeaseRelease:
        return release(kvsafe_lease_release);
      case Call::kPinRead:
        caller_.create<kvsafe_pin>(kvsafe_pin_read, pick<kvsafe_lease>(), nullptr);
        return;
      case Call::kPinWrite:
        return pin_write();
      case Call::kCommit:
        caller_.release(kvsafe_pin_commit, written_pin());
        return;
      case Call::kVerify:
        return verify();
      case Call::kPinRelease:
        return release(kvsafe_pin_release);
      case Call::kSealCreate:
        return create_seal();
      case Call::kSealRelease:
        return release(kvsafe_seal_release);
      case Call::kEndpointCreate:
        return create_endpoint();
      case Call::kEndpointRead:
        return read_endpoint();
      case Call::kEndpointRelease:
        return release(kvsafe_endpoint_release);
      case Call::kTicketCreate:
        return create_ticket();
      case Call::kOffer:
      case Call::kPull:
        return start_transfer(call);
      case Call::kAddSeal:
        return add_seal();
      case Call::kRefuse:
        return refuse();
      case Call::kTransferCancel:
        caller_.call(kvsafe_transfer_cancel, pick<kvsafe_transfer>());
        return;
      default:
        return release(kvsafe_transfer_release);
    }
  }

  void finish() override {
    for (const kvsafe_lease lease : caller_.live<kvsafe_lease>()) audit(lease);
    caller_.release_all(kvsafe_lease_release);
    caller_.release_all(kvsafe_pin_release);
    caller_.release_all(kvsafe_seal_release);
    const auto deadline = std::chrono::steady_clock::now() + kPatience;
    for (const kvsafe_pool pool : caller_.live<kvsafe_pool>()) {
      kvsafe_stats stats{.struct_size = sizeof stats};
      while (caller_.call(kvsafe_pool_get_stats, pool, &stats) && stats.pages_in_use > 0) {
        require(std::chrono::steady_clock::now() < deadline, "every page comes back");
        std::this_thread::yield();
      }
      require(stats.pages_total > 0 && stats.pages_quarantined == 0, "no page stays quarantined");
    }
    caller_.release_all(kvsafe_pool_release);
    caller_.release_all(kvsafe_endpoint_release);
  }

 private:
  uint32_t number32() { return static_cast<uint32_t>(choices_.number()); }

  kvsafe_region choose_region() {
    return {caller_.size_of<kvsafe_region>(), choices_.number(), choices_.number(), number32(),
            number32()};
  }

  kvsafe_pool create_pool_of(const kvsafe_layout& layout, uint64_t context_tokens) {
    const kvsafe_pool_config config{.struct_size = caller_.size_of<kvsafe_pool_config>(),
                                    .layout = caller_.pointer(&layout),
                                    .model_id = choices_.one_of({"toy", "other", "\xc3", ""}),
                                    .context_tokens = context_tokens,
                                    .allow_short_pool = choices_.below(3)};
    return caller_.create<kvsafe_pool>(kvsafe_pool_create, caller_.pointer(&config));
  }

  void create_pool() {
    std::vector<kvsafe_plane> planes = toy::planes();
    kvsafe_layout layout = toy::layout_of(planes, choices_.one_of({4U, 8U, 1U}));
    layout.block_tokens = choices_.one_of({0U, 4U, 2U});
    layout.page_count = choices_.one_of({64U, 32U, 8U}) / layout.page_tokens;
    planes[1].flags = choices_.below(2);
    if (choices_.flag()) {
      planes[0].head_stride = sizeof(uint64_t);
      planes[0].token_stride = 2 * sizeof(uint64_t);
    }
    // AddressSanitizer knows the bounds of adopted memory, but not of a mapping.
    const bool adopts = !choices_.flag();
    for (kvsafe_plane& plane : std::span(planes).first(adopts ? planes.size() : 0)) {
      const size_t word_count = layout.page_count * layout.page_tokens * plane.head_count;
      plane.base = adopted_.emplace_back(word_count, UINT64_MAX).data();
    }
    const kvsafe_pool pool = create_pool_of(layout, kContextTokens);
    if (pool.id == 0) return;
    caller_.spoil(0);
    for (size_t index = 0; index < planes.size(); ++index) {
      require(caller_.call(kvsafe_pool_get_plane, pool, index, &planes[index]), "planes are known");
    }
    pools_[pool.id] = {planes, layout.page_tokens};
  }

  // Any numbers at all. Its memory could be vast, so it is never used.
  void create_wild_pool() {
    std::vector<kvsafe_plane> planes(1 + choices_.below(2));
    kvsafe_layout layout = toy::layout_of(planes, number32());
    layout.block_tokens = number32();
    layout.page_count = choices_.number();
    const uint64_t context_tokens = 1 + choices_.number();
    for (kvsafe_plane& plane : planes) {
      plane = {.struct_size = caller_.size_of<kvsafe_plane>(),
               // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing reads it.
               .base = reinterpret_cast<void*>(choices_.number()),
               .page_stride = choices_.number(),
               .token_stride = choices_.number(),
               .head_stride = choices_.number(),
               .dtype = 1 + number32(),
               .head_count = number32(),
               .head_size = 1 + number32(),
               .group = number32(),
               .flags = choices_.number(),
               .size_bytes = choices_.number()};
    }
    layout.tensor_rank = number32();
    layout.tensor_ranks = number32();
    layout.flags = choices_.below(3);
    std::vector<kvsafe_group> groups(choices_.below(3));
    for (kvsafe_group& group : groups) {
      group = {caller_.size_of<kvsafe_group>(),
               choices_.number(),
               choices_.number(),
               number32(),
               number32(),
               number32(),
               choices_.below(3)};
    }
    layout.groups = groups.data();
    layout.group_count = groups.size();
    layout.group_stride = sizeof(kvsafe_group);
    const kvsafe_pool pool = create_pool_of(layout, context_tokens);
    if (pool.id != 0) caller_.release(kvsafe_pool_release, pool);
  }

  void claim() {
    const auto pool = pick<kvsafe_pool>();
    const auto scope = caller_.pick_optional<kvsafe_scope>(choices_);
    const uint64_t token_count = (kUsualTokens + choices_.byte()) % (kContextTokens + 2);
    const uint32_t token = choices_.below(2);
    const std::vector<uint32_t> tokens(token_count, token);
    const auto lease =
        caller_.create<kvsafe_lease>(kvsafe_lease_claim, pool, scope, tokens.data(), tokens.size());
    if (lease.id != 0) {
      leases_[lease.id] = {pool.id, token_count, (scope.id * 64 + token_count) * 2 + token};
    }
  }

  void grow() {
    const auto lease = pick<kvsafe_lease>();
    caller_.call(kvsafe_lease_grow, lease, choices_.number());
  }

  std::vector<uint32_t> table_of(kvsafe_lease lease, uint32_t group) {
    return caller_.fetch<uint32_t>(kvsafe_lease_get_pages, lease, group)
        .value_or(std::vector<uint32_t>());
  }

  void append_words(kvsafe_lease lease, size_t plane_index, const std::vector<uint32_t>& table,
                    uint64_t position, std::vector<Word>& words) const {
    const LeaseFacts& facts = leases_.at(lease.id);
    const auto& [planes, page_tokens] = pools_.at(facts.pool);
    const kvsafe_plane& plane = planes.at(plane_index);
    for (uint64_t head = 0; head < plane.head_count; ++head) {
      const uint64_t offset = table.at(position / page_tokens) * plane.page_stride +
                              position % page_tokens * plane.token_stride +
                              head * plane.head_stride;
      words.push_back({reinterpret_cast<uint64_t*>(static_cast<std::byte*>(plane.base) + offset),
                       facts.identity << 16 | position << 8 | plane_index << 4 | head});
    }
  }

  void require_own(kvsafe_lease lease, uint32_t group, const std::vector<uint32_t>& table,
                   uint64_t position_count) const {
    const std::vector<kvsafe_plane>& planes = pools_.at(leases_.at(lease.id).pool).planes;
    std::vector<Word> words;
    for (size_t plane = 0; plane < planes.size(); ++plane) {
      for (uint64_t at = 0; planes[plane].group == group && at < position_count; ++at) {
        append_words(lease, plane, table, at, words);
      }
    }
    for (const auto [address, value] : words) {
      require(*address == value, "what may be read is this request's KV, in its place");
    }
  }

  // With its own table or another lease's, and perhaps with one entry changed.
  void check_table() {
    const auto owner = pick<kvsafe_lease>();
    const uint32_t group = choices_.below(toy::kGroupCount + 1);
    std::vector<uint32_t> table = table_of(owner, group);
    const auto lease = pick<kvsafe_lease>();
    const uint64_t position_count = kUsualTokens ^ choices_.number();
    if (!table.empty()) {
      uint32_t& entry = table[choices_.below(table.size())];
      entry ^= number32();
    }
    if (caller_.call(kvsafe_lease_check, lease, group, table.data(), table.size(),
                     position_count)) {
      require_own(lease, group, table, position_count);
    }
  }

  void audit(kvsafe_lease lease) {
    for (uint32_t group = 0; group < toy::kGroupCount; ++group) {
      const std::vector<uint32_t> table = table_of(lease, group);
      uint64_t readable = 0;
      while (kvsafe_lease_check(lease, group, table.data(), table.size(), readable + 1, nullptr) ==
             KVSAFE_OK) {
        ++readable;
      }
      require_own(lease, group, table, readable);
    }
  }

  void pin_write() {
    const auto lease = pick<kvsafe_lease>();
    const kvsafe_region region = choose_region();
    const bool receives = choices_.flag();
    const auto pin = caller_.create<kvsafe_pin>(receives ? kvsafe_pin_receive : kvsafe_pin_write,
                                                lease, &region, nullptr);
    if (pin.id == 0) return;
    caller_.spoil(0);
    const LeaseFacts& facts = leases_.at(lease.id);
    const std::vector<kvsafe_plane>& planes = pools_.at(facts.pool).planes;
    const uint64_t end_plane =
        region.plane_count == 0 ? planes.size() : region.first_plane + region.plane_count;
    const uint64_t end = region.position_count == 0 ? facts.token_count
                                                    : region.first_position + region.position_count;
    for (size_t plane = region.first_plane; plane < end_plane; ++plane) {
      const std::vector<uint32_t> table = table_of(lease, planes.at(plane).group);
      for (uint64_t at = region.first_position; at < end; ++at) {
        append_words(lease, plane, table, at, pinned_[pin.id]);
      }
    }
  }

  // A pin, whose slots have been written, once, if it is a live one for writing.
  kvsafe_pin written_pin(uint64_t damage = 0) {
    const auto pin = pick<kvsafe_pin>();
    if (!caller_.is_live(pin.id)) return pin;
    for (const auto [address, value] : pinned_[pin.id]) *address = value ^ std::exchange(damage, 0);
    pinned_.erase(pin.id);
    return pin;
  }

  void verify() {
    const auto manifest =
        caller_.fetch<std::byte>(kvsafe_seal_get_manifest, pick<kvsafe_seal>()).value_or(Bytes());
    const kvsafe_pin pin = written_pin(choices_.below(2));
    const auto queue = pick<kvsafe_queue>();
    if (caller_.call(kvsafe_pin_verify, pin, manifest.data(), manifest.size(), queue,
                     caller_.next_user_data())) {
      caller_.started(queue);
    }
  }

  void create_seal() {
    const auto lease = pick<kvsafe_lease>();
    const kvsafe_region region = choose_region();
    const auto queue = pick<kvsafe_queue>();
    const auto seal = caller_.create<kvsafe_seal>(kvsafe_seal_create, lease, &region, nullptr,
                                                  queue, caller_.next_user_data());
    if (seal.id != 0) caller_.started(queue);
  }

  void create_endpoint() {
    const auto pool = pick<kvsafe_pool>();
    const kvsafe_network_config network = choose_network(choices_, !choices_.flag());
    const kvsafe_endpoint_config config{caller_.size_of<kvsafe_endpoint_config>(),
                                        caller_.pointer(&network), check_log_line};
    const auto endpoint = caller_.create<kvsafe_endpoint>(kvsafe_endpoint_create, pool, &config);
    if (endpoint.id != 0) endpoint_pools_[endpoint.id] = pool.id;
  }

  void read_endpoint() {
    const auto endpoint = pick<kvsafe_endpoint>();
    if (choices_.flag()) {
      kvsafe_endpoint_info info{caller_.size_of<kvsafe_endpoint_info>()};
      caller_.call(kvsafe_endpoint_get_info, endpoint, caller_.pointer(&info));
    } else if (kvsafe_stats stats{caller_.size_of<kvsafe_stats>()};
               caller_.call(kvsafe_endpoint_get_stats, endpoint, caller_.pointer(&stats))) {
      require(
          stats.pages_quarantined <= stats.pages_in_use && stats.pages_in_use <= stats.pages_total,
          "the counts of pages agree");
    }
  }

  void create_ticket() {
    const auto lifetime_ms = choices_.one_of({600'000U, 0U, 1U, 600'001U});
    if (auto ticket = caller_.fetch<std::byte>(kvsafe_ticket_create, lifetime_ms)) {
      tickets_.push_back(std::move(*ticket));
    }
  }

  Bytes choose_ticket() {
    const size_t age = choices_.byte();
    return age < tickets_.size() ? tickets_[tickets_.size() - 1 - age] : Bytes(age);
  }

  void start_transfer(Call call) {
    const auto endpoint = pick<kvsafe_endpoint>();
    const auto lease = pick<kvsafe_lease>();
    if (endpoint_pools_.contains(endpoint.id) && leases_.contains(lease.id) &&
        endpoint_pools_.at(endpoint.id) != leases_.at(lease.id).pool) {
      caller_.expect_bad_handle();
    }
    const Bytes ticket = choose_ticket();
    const kvsafe_region region = choose_region();
    const kvsafe_transfer_options options{caller_.size_of<kvsafe_transfer_options>(),
                                          choices_.number()};
    const auto queue = pick<kvsafe_queue>();
    const auto start = [&](auto function, auto... address) {
      return caller_.create<kvsafe_transfer>(function, endpoint, address..., ticket.data(),
                                             ticket.size(), lease, &region, &options, queue,
                                             caller_.next_user_data());
    };
    const kvsafe_transfer transfer = call == Call::kOffer
                                         ? start(kvsafe_transfer_offer)
                                         : start(kvsafe_transfer_pull, choose_address(choices_));
    if (transfer.id != 0) caller_.started(queue);
  }

  void add_seal() {
    const auto transfer = pick<kvsafe_transfer>();
    caller_.call(kvsafe_transfer_add_seal, transfer, pick<kvsafe_seal>());
  }

  void refuse() {
    const auto endpoint = pick<kvsafe_endpoint>();
    const Bytes ticket = choose_ticket();
    const char* address = choices_.flag() ? choose_address(choices_) : nullptr;
    const auto reason = choices_.one_of<kvsafe_code>({KVSAFE_E_POOL_FULL, KVSAFE_LENGTH, -1});
    const std::string message = "no: " + std::string(choices_.rest());
    caller_.call(kvsafe_transfer_refuse, endpoint, address, ticket.data(), ticket.size(), reason,
                 message.c_str());
  }

  std::list<std::vector<uint64_t>> adopted_;
  std::vector<Bytes> tickets_;
  // By the id of a handle.
  std::map<uint64_t, PoolFacts> pools_;
  std::map<uint64_t, LeaseFacts> leases_;
  std::map<uint64_t, std::vector<Word>> pinned_;
  std::map<uint64_t, uint64_t> endpoint_pools_;
};

}  // namespace

std::unique_ptr<Layer> make_kv_layer(Caller& caller) { return std::make_unique<KvLayer>(caller); }

}  // namespace kvsafe::fuzz
