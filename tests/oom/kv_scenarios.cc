#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

#include "tests/oom/scenarios.h"
#include "tests/support/toy_model.h"

namespace kvsafe::oom {
namespace {

constexpr uint32_t kPageTokens = 4;
constexpr uint32_t kBlockTokens = 2;  // So that a pull can begin inside a page.
constexpr uint64_t kPromptTokens = 10;

enum : uint64_t { kSealing = 1, kVerifying, kOffering, kPulling, kLiving };

kvsafe_region positions(uint64_t first, uint64_t end) {
  return {sizeof(kvsafe_region), first, end - first};
}

// Only a pull of over 4 MiB reaches the workers.
enum class Size { kSmall, kBulk };

// A pool, and one request's lease in it.
class Engine {
 public:
  explicit Engine(Trial& given, Size size = Size::kSmall) : trial(given) {
    std::vector<kvsafe_plane> planes = toy::planes();
    if (size == Size::kBulk) planes.back().head_size = 513 << 10;
    kvsafe_layout layout = toy::layout_of(planes, kPageTokens, 8);
    layout.block_tokens = kBlockTokens;
    const kvsafe_pool_config config{.struct_size = sizeof config,
                                    .layout = &layout,
                                    .model_id = "a model with a long name",
                                    .context_tokens = 32};
    SWEEP(kvsafe_pool_create, &config, &pool);
    trial.watch(pool);
    kvsafe_pool_info limits{.struct_size = sizeof limits};
    NEVER_FAILS(kvsafe_pool_get_info, pool, &limits);
    for (uint32_t index = 0; index < planes.size(); ++index) {
      planes_.push_back({.struct_size = sizeof(kvsafe_plane)});
      NEVER_FAILS(kvsafe_pool_get_plane, pool, index, &planes_.back());
    }

    const std::string_view name = "too long to be kept inline";
    const std::vector<uint32_t> prompt = toy::prompt(kPromptTokens);
    kvsafe_scope scope{};
    SWEEP(kvsafe_scope_create, name.data(), name.size(), name.data(), name.size(), name.data(),
          name.size(), &scope);
    SWEEP(kvsafe_lease_claim, pool, scope, prompt.data(), prompt.size(), &lease);
    NEVER_FAILS(kvsafe_scope_release, scope);
    SWEEP(kvsafe_lease_grow, lease, 16);
    for (uint32_t group = 0; group < tables_.size(); ++group) {
      size_t count = 0;
      SWEEP(kvsafe_lease_get_pages, lease, group, tables_[group].data(), 4, &count);
      CHECK(count == 4);
    }
  }

  ~Engine() {
    if (endpoint.id != 0) NEVER_FAILS(kvsafe_endpoint_release, endpoint);
    NEVER_FAILS(kvsafe_lease_release, lease);
    kvsafe_stats stats{.struct_size = sizeof stats};
    NEVER_FAILS(kvsafe_pool_get_stats, pool, &stats);
    CHECK(stats.pages_in_use == 0 && stats.pages_allocated_total == 4 * toy::kGroupCount);
    NEVER_FAILS(kvsafe_pool_release, pool);
  }

  void go_online(kvsafe_network_config network, const char* transport = "auto") {
    network.transport = transport;
    network.transfer_threads = 1;
    const kvsafe_endpoint_config config{
        .struct_size = sizeof config, .network = &network, .log = discard_log};
    SWEEP(kvsafe_endpoint_create, pool, &config, &endpoint);
    SWEEP(kvsafe_endpoint_get_info, endpoint, &info);
  }

  void fill(const kvsafe_region& region) const {
    for_each_word(region.first_position, region.first_position + region.position_count,
                  [](void* at, uint64_t word) { std::memcpy(at, &word, sizeof word); });
  }

  kvsafe_pin write(const kvsafe_region& region) {
    kvsafe_pin pin{};
    SWEEP(kvsafe_pin_write, lease, &region, nullptr, &pin);
    fill(region);
    return pin;
  }

  void compute(const kvsafe_region& region) {
    const kvsafe_pin pin = write(region);
    SWEEP(kvsafe_pin_commit, pin);
  }

  kvsafe_seal seal() {
    kvsafe_seal made{};
    SWEEP(kvsafe_seal_create, lease, nullptr, nullptr, trial.queue(), kSealing, &made);
    CHECK(trial.ends(kSealing));
    return made;
  }

  // An abandoned write that began inside a page would forbid this shorter one. A failed call must
  // not.
  void expect_no_write_was_begun_at(uint64_t position) {
    const kvsafe_region shorter = positions(position, position + 1);
    kvsafe_pin pin{};
    OK(kvsafe_pin_write, lease, &shorter, nullptr, &pin);
    OK(kvsafe_pin_release, pin);
  }

  void expect_no_plane_is_written_at(uint64_t position) const {
    for (uint32_t plane = 0; plane < planes_.size(); ++plane) {
      const kvsafe_region slot{sizeof slot, position, 1, plane, 1};
      kvsafe_seal made{};
      CHECK(kvsafe_seal_create(lease, &slot, nullptr, trial.queue(), 0, &made, nullptr) ==
            KVSAFE_E_INVALID_STATE);
    }
  }

  bool is_readable() const {
    return kvsafe_lease_check(lease, 0, tables_[0].data(), 4, kPromptTokens, nullptr) == KVSAFE_OK;
  }

  void expect_exact() {
    for (uint32_t group = 0; group < tables_.size(); ++group) {
      NEVER_FAILS(kvsafe_lease_check, lease, group, tables_[group].data(), 4, kPromptTokens);
    }
    for_each_word(0, kPromptTokens,
                  [](void* at, uint64_t word) { CHECK(std::memcmp(at, &word, sizeof word) == 0); });
  }

  Trial& trial;
  kvsafe_pool pool{};
  kvsafe_lease lease{};
  kvsafe_endpoint endpoint{};
  kvsafe_endpoint_info info{sizeof info};

 private:
  // Visits each head of each slot, with what belongs there.
  void for_each_word(uint64_t first, uint64_t end, void (*visit)(void*, uint64_t)) const {
    for (uint64_t position = first; position < end; ++position) {
      uint64_t word = (position + 1) << 8;
      for (const kvsafe_plane& plane : planes_) {
        char* slot = static_cast<char*>(plane.base) +
                     tables_[plane.group][position / kPageTokens] * plane.page_stride +
                     position % kPageTokens * plane.token_stride;
        for (uint64_t head = 0; head < plane.head_count; ++head) {
          visit(slot + head * plane.head_stride, ++word);
        }
      }
    }
  }

  std::vector<kvsafe_plane> planes_;
  std::array<std::array<uint32_t, 4>, toy::kGroupCount> tables_{};
};

// Two engines on the network, of which the source has the whole prompt.
struct Pair {
  enum class Exposed { kSource, kDestination };

  explicit Pair(Trial& given, Exposed exposed = Exposed::kSource, const char* transport = "auto",
                Size size = Size::kSmall)
      : trial(given), source(trial, size), destination(trial, size) {
    source.compute(positions(0, kPromptTokens));
    destination.compute(positions(0, kBlockTokens));
    seal = source.seal();
    const std::function<void()> listen = [&] { source.go_online(kListening, transport); };
    const std::function<void()> dial = [&] { destination.go_online(kDialling, transport); };
    trial.expose_threads(exposed == Exposed::kSource ? listen : dial);
    (exposed == Exposed::kSource ? dial : listen)();
    trial.set_sparing(false);
    SWEEP(kvsafe_ticket_create, 2 * kPatienceMs, ticket.data(), ticket.size(), &ticket_size);
  }

  ~Pair() { NEVER_FAILS(kvsafe_seal_release, seal); }

  kvsafe_transfer offer() {
    kvsafe_transfer transfer{};
    SWEEP(kvsafe_transfer_offer, source.endpoint, ticket.data(), ticket_size, source.lease, nullptr,
          nullptr, trial.queue(), kOffering, &transfer);
    return transfer;
  }

  kvsafe_transfer pull() {
    const kvsafe_region rest = positions(kBlockTokens, kPromptTokens);
    kvsafe_transfer transfer{};
    trial.after_failure = [this] { destination.expect_no_write_was_begun_at(kBlockTokens); };
    SWEEP(kvsafe_transfer_pull, destination.endpoint, source.info.address, ticket.data(),
          ticket_size, destination.lease, &rest, nullptr, trial.queue(), kPulling, &transfer);
    trial.after_failure = {};
    return transfer;
  }

  Trial& trial;
  Engine source;
  Engine destination;
  kvsafe_seal seal{};
  std::array<char, KVSAFE_TICKET_SIZE> ticket{};
  size_t ticket_size = 0;
};

void basics(Trial& trial) {
  const auto gives_text = [&](const char* name, const char* (*function)()) {
    trial.never_fails(name, [=](kvsafe_error*) { return *function() ? KVSAFE_OK : KVSAFE_E_IO; });
  };
  gives_text("kvsafe_version", kvsafe_version);
  trial.never_fails("kvsafe_version_number", [](kvsafe_error*) {
    return kvsafe_version_number() == KVSAFE_VERSION_NUMBER ? KVSAFE_OK : KVSAFE_E_IO;
  });
  gives_text("kvsafe_code_name", [] { return kvsafe_code_name(KVSAFE_E_OUT_OF_MEMORY); });
  gives_text("kvsafe_state_name", [] { return kvsafe_state_name(KVSAFE_STATE_FAILED); });
  gives_text("kvsafe_phase_name", [] { return kvsafe_phase_name(KVSAFE_PHASE_QUEUE); });

  kvsafe_queue queue{};
  int fd = -1;
  SWEEP(kvsafe_queue_create, &queue);
  NEVER_FAILS(kvsafe_queue_get_fd, queue, &fd);
  NEVER_FAILS(kvsafe_queue_release, queue);

  std::array<char, KVSAFE_TICKET_SIZE> ticket{};
  std::array<kvsafe_route, 4> routes{};
  size_t size = 0;
  OK(kvsafe_ticket_create, 0, ticket.data(), ticket.size(), &size);
  SWEEP(kvsafe_ticket_derive, ticket.data(), size, 1, ticket.data(), ticket.size(), &size);
  SWEEP(kvsafe_route_list, 4, 4, 2, routes.data(), routes.size(), sizeof routes[0], &size);

  const char* path = "a-key-that-is-never-used";
  SWEEP(kvsafe_key_generate, path);
  CHECK(unlink(path) == 0);
}

void own_transport(Trial& trial) {
  Engine source(trial);
  source.compute(positions(0, 1));
  trial.after_failure = [&] { source.expect_no_write_was_begun_at(1); };
  const kvsafe_pin abandoned = source.write(positions(1, 6));
  trial.after_failure = {};
  NEVER_FAILS(kvsafe_pin_release, abandoned);
  // Out of order, and plane by plane, so that the record of written slots splits and merges.
  source.compute({sizeof(kvsafe_region), 1, 7, 1, 1});
  trial.after_failure = [&] { source.expect_no_plane_is_written_at(8); };
  source.compute(positions(8, kPromptTokens));
  trial.after_failure = {};
  for (const uint32_t plane : {0, 2}) source.compute({sizeof(kvsafe_region), 1, 7, plane, 1});
  source.expect_exact();

  const kvsafe_seal seal = source.seal();
  std::array<char, 1024> manifest{};
  size_t size = 0;
  SWEEP(kvsafe_seal_get_manifest, seal, manifest.data(), manifest.size(), &size);
  NEVER_FAILS(kvsafe_seal_release, seal);

  Engine destination(trial);
  kvsafe_pin reader{};
  SWEEP(kvsafe_pin_read, destination.lease, nullptr, &reader);
  kvsafe_pin writer{};
  SWEEP(kvsafe_pin_receive, destination.lease, nullptr, nullptr, &writer);
  destination.fill(positions(0, kPromptTokens));
  trial.after_failure = [&] { CHECK(!destination.is_readable()); };
  SWEEP(kvsafe_pin_verify, writer, manifest.data(), size, trial.queue(), kVerifying);
  CHECK(trial.ends(kVerifying));
  SWEEP(kvsafe_pin_get_verdict, writer);
  SWEEP(kvsafe_pin_commit, writer);
  trial.after_failure = {};
  destination.expect_exact();
  NEVER_FAILS(kvsafe_pin_release, reader);
}

void picked_pages(Trial& trial) {
  std::array<std::array<uint32_t, 64>, 2> memory{};
  std::vector<kvsafe_plane> planes(memory.size());
  for (size_t index = 0; index < planes.size(); ++index) {
    planes[index] = {sizeof(kvsafe_plane), &memory[index], 0, 0, 0, KVSAFE_DTYPE_F32, 1, 1};
  }
  const kvsafe_group group{.struct_size = sizeof group, .window_tokens = 3};
  kvsafe_layout layout = toy::layout_of(planes, kPageTokens, 16);
  layout.groups = &group;
  layout.group_count = 1;
  layout.group_stride = sizeof group;
  const kvsafe_pool_config config{.struct_size = sizeof config,
                                  .layout = &layout,
                                  .model_id = "m",
                                  .context_tokens = 32,
                                  .host_picks_pages = 1,
                                  .reserved_pages = 1,
                                  .end_queue = trial.queue(),
                                  .end_user_data = kLiving};
  kvsafe_pool pool{};
  SWEEP(kvsafe_pool_create, &config, &pool);
  trial.watch(pool);

  const std::vector<uint32_t> tokens = toy::prompt(12);
  const std::array<uint32_t, 6> pages = {1, 2, 3, 4, 5, 6};
  kvsafe_scope scope{};
  std::array<kvsafe_lease, 3> leases{};
  OK(kvsafe_scope_create, "alice", 5, nullptr, 0, nullptr, 0, &scope);
  for (const size_t index : {0, 1}) {
    SWEEP(kvsafe_lease_claim, pool, scope, tokens.data(), 6, &leases[index]);
    SWEEP(kvsafe_lease_add_tokens, leases[index], &tokens[6], index == 0 ? 6 : 2);
    SWEEP(kvsafe_lease_add_pages, leases[index], 0, &pages[3 * index], 3, 0, nullptr);
  }
  const kvsafe_step_tables tables{sizeof tables, pages.data(), 3};
  for (const uint64_t first : {0, 5}) {
    const std::array<kvsafe_row, 2> rows = {
        {{sizeof rows[0], leases[0], first, 5}, {sizeof rows[0], leases[1], first, 5}}};
    kvsafe_pin pin{};
    SWEEP(kvsafe_pin_step, pool, rows.data(), rows.size(), sizeof rows[0], &tables, 1,
          sizeof tables, nullptr, nullptr, &pin);
    SWEEP(kvsafe_pin_advance, pin, 1, 1);
    SWEEP(kvsafe_pin_commit, pin);
  }
  SWEEP(kvsafe_lease_truncate, leases[1], 8);
  SWEEP(kvsafe_lease_share_pages, leases[1], 0, pages.data(), 2);
  SWEEP(kvsafe_lease_trim_pages, leases[1], 0, 1, 2);
  NEVER_FAILS(kvsafe_lease_check, leases[1], 0, pages.data(), 2, 8);
  uint64_t pin_count = 1;
  NEVER_FAILS(kvsafe_lease_get_pin_count, leases[1], &pin_count);
  CHECK(pin_count == 0);

  // A probe that fails has had its pages, and given them back.
  trial.unwatch_all();
  SWEEP(kvsafe_lease_claim_probe, pool, 0, KVSAFE_PROBE_FILL, nullptr, &leases[2]);
  for (const kvsafe_lease lease : leases) NEVER_FAILS(kvsafe_lease_release, lease);
  kvsafe_stats stats{.struct_size = sizeof stats};
  OK(kvsafe_pool_get_stats, pool, &stats);
  CHECK(stats.pages_in_use == 0);
  OK(kvsafe_scope_release, scope);
  NEVER_FAILS(kvsafe_pool_release, pool);
  CHECK(trial.ends(kLiving));
}

void endpoint(Trial& trial) {
  trial.set_sparing(true);
  Engine engine(trial);
  trial.set_sparing(false);
  engine.go_online(kListening);
  SWEEP(kvsafe_endpoint_reload_keys, engine.endpoint);
}

void transfer(Trial& trial) {
  trial.set_sparing(true);
  Pair pair(trial);
  const kvsafe_transfer offer = pair.offer();
  const kvsafe_transfer pull = pair.pull();
  SWEEP(kvsafe_transfer_add_seal, offer, pair.seal);
  CHECK(trial.ends(kPulling) && trial.ends(kOffering));
  pair.destination.expect_exact();
  kvsafe_stats stats{.struct_size = sizeof stats};
  NEVER_FAILS(kvsafe_endpoint_get_stats, pair.destination.endpoint, &stats);
  CHECK(stats.kv_bytes_verified_total == (kPromptTokens - kBlockTokens) * toy::kTokenBytes);
  for (const kvsafe_transfer side : {offer, pull}) NEVER_FAILS(kvsafe_transfer_release, side);
}

void cancelled_transfer(Trial& trial) {
  trial.set_sparing(true);
  Pair pair(trial);
  const kvsafe_transfer offer = pair.offer();
  const kvsafe_transfer pull = pair.pull();
  NEVER_FAILS(kvsafe_transfer_cancel, pull);
  CHECK(trial.ends(kPulling, KVSAFE_STATE_CANCELLED) &&
        trial.ends(kOffering, KVSAFE_STATE_CANCELLED));
  for (const kvsafe_transfer side : {offer, pull}) NEVER_FAILS(kvsafe_transfer_release, side);
}

void refused_transfer(Trial& trial) {
  trial.set_sparing(true);
  Pair pair(trial);
  const kvsafe_transfer offer = pair.offer();
  SWEEP(kvsafe_transfer_refuse, pair.destination.endpoint, pair.source.info.address,
        pair.ticket.data(), pair.ticket_size, KVSAFE_E_POOL_FULL, "there is no room for it here");
  CHECK(trial.ends(kOffering, KVSAFE_STATE_FAILED));
  NEVER_FAILS(kvsafe_transfer_release, offer);
}

void endpoints_released_in_use(Trial& trial) {
  trial.set_sparing(true);
  Pair pair(trial);
  const kvsafe_transfer offer = pair.offer();
  const kvsafe_transfer pull = pair.pull();
  for (Engine* engine : {&pair.destination, &pair.source}) {
    NEVER_FAILS(kvsafe_endpoint_release, std::exchange(engine->endpoint, {}));
  }
  trial.stops(kPulling);
  trial.stops(kOffering);
  for (const kvsafe_transfer side : {offer, pull}) NEVER_FAILS(kvsafe_transfer_release, side);
}

void exposed_transfer(Trial& trial, Pair::Exposed exposed, const char* transport, Size size) {
  Pair pair(trial, exposed, transport, size);
  const kvsafe_transfer offer = pair.offer();
  const kvsafe_transfer pull = pair.pull();
  MAY_FAIL(kvsafe_transfer_add_seal, offer, pair.seal);
  const bool arrived = trial.ends(kPulling);
  if (arrived || pair.destination.is_readable()) pair.destination.expect_exact();
  // A source that the pull never reached would rightly wait for it until the ticket expired.
  if (!arrived) OK(kvsafe_transfer_cancel, offer);
  trial.stops(kOffering);
  for (const Engine* engine : {&pair.source, &pair.destination}) {
    kvsafe_stats stats{.struct_size = sizeof stats};
    OK(kvsafe_endpoint_get_stats, engine->endpoint, &stats);
    CHECK(stats.pages_in_use == 4 * toy::kGroupCount);
  }
  for (const kvsafe_transfer side : {offer, pull}) OK(kvsafe_transfer_release, side);
}

using enum Pair::Exposed;
using enum Scenario::Victim;

constexpr auto kKvScenarios = std::to_array<Scenario>({
    {"basics", kCaller, basics},
    {"own_transport", kCaller, own_transport},
    {"picked_pages", kCaller, picked_pages},
    {"endpoint", kCaller, endpoint, /*fails_openssl=*/true},
    {"transfer", kCaller, transfer},
    {"cancelled_transfer", kCaller, cancelled_transfer},
    {"refused_transfer", kCaller, refused_transfer},
    {"endpoints_released_in_use", kCaller, endpoints_released_in_use},
    {"source_thread", kLibraryThreads,
     [](Trial& trial) { exposed_transfer(trial, kSource, "auto", Size::kSmall); }, true},
    {"destination_thread", kLibraryThreads,
     [](Trial& trial) { exposed_transfer(trial, kDestination, "auto", Size::kSmall); }, true},
    {"source_streams", kLibraryThreads,
     [](Trial& trial) { exposed_transfer(trial, kSource, "tcp", Size::kSmall); }},
    {"destination_streams", kLibraryThreads,
     [](Trial& trial) { exposed_transfer(trial, kDestination, "tcp", Size::kSmall); }},
    {"sending_workers", kWorkers,
     [](Trial& trial) { exposed_transfer(trial, kSource, "tcp", Size::kBulk); }},
    {"receiving_workers", kWorkers,
     [](Trial& trial) { exposed_transfer(trial, kDestination, "tcp", Size::kBulk); }},
});

}  // namespace

std::span<const Scenario> kv_scenarios() { return kKvScenarios; }

}  // namespace kvsafe::oom
