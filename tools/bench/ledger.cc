// What the KV layer costs an engine that picks its own pages. It uses the public header alone, and
// prints a JSON line with the turns of each measurement.

#include <fmt/ranges.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <map>
#include <numeric>
#include <random>
#include <span>
#include <thread>

#include "tools/kvsafe/library.h"

namespace kvsafe::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Lease = Owned<kvsafe_lease, kvsafe_lease_release>;
using Pin = Owned<kvsafe_pin, kvsafe_pin_release>;
using Seal = Owned<kvsafe_seal, kvsafe_seal_release>;
using Endpoint = Owned<kvsafe_endpoint, kvsafe_endpoint_release>;
using Transfer = Owned<kvsafe_transfer, kvsafe_transfer_release>;

constexpr uint32_t kPageTokens = 16;
constexpr uint64_t kLongestTokens = 1 << 20;
constexpr int kTurns = 15;

std::map<std::string, std::vector<double>> results;

template <typename Work>
double time_ns(Work work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double, std::nano>(Clock::now() - start).count();
}

// All that is mapped for data, less what malloc() has been given back.
double allocated_bytes() {
  std::ifstream counts("/proc/self/statm");
  double pages = 0;
  for (int field = 0; field < 6; ++field) counts >> pages;
  return pages * getpagesize() - static_cast<double>(mallinfo2().fordblks);
}

// Its pages are in a random order, as after long use.
class Engine {
 public:
  Engine(uint64_t token_count, uint32_t plane_count, uint32_t token_bytes)
      : plane_count_(plane_count),
        token_bytes_(token_bytes),
        memory_(token_count * plane_count * token_bytes, 1),
        pages_(token_count / kPageTokens),
        tokens_(token_count) {
    std::iota(pages_.begin(), pages_.end(), 0);
    std::ranges::shuffle(pages_, std::mt19937(1));
    std::iota(tokens_.begin(), tokens_.end(), 0);
  }

  void adopt() {
    std::vector<kvsafe_plane> planes(plane_count_, defaults<kvsafe_plane>());
    for (size_t index = 0; index < planes.size(); ++index) {
      planes[index].base = &memory_[index * tokens_.size() * token_bytes_];
      planes[index].dtype = KVSAFE_DTYPE_U8;
      planes[index].head_size = token_bytes_;
    }
    const kvsafe_layout layout{sizeof layout,    planes.data(), planes.size(),
                               sizeof planes[0], pages_.size(), kPageTokens};
    const kvsafe_pool_config config{.struct_size = sizeof config,
                                    .layout = &layout,
                                    .model_id = "bench",
                                    .context_tokens = tokens_.size(),
                                    .host_picks_pages = 1};
    pool = decltype(pool)::create(kvsafe_pool_create, &config);
  }

  std::span<const uint32_t> pages() const { return pages_; }

  Lease claim(uint64_t token_count, std::span<const uint32_t> own, uint32_t flags = 0) const {
    Lease lease =
        Lease::create(kvsafe_lease_claim, pool.get(), scope_.get(), tokens_.data(), token_count);
    call(kvsafe_lease_add_pages, lease.get(), 0, own.data(), own.size(), flags, nullptr);
    return lease;
  }

  static void write(const Lease& lease) {
    call(kvsafe_pin_commit, Pin::create(kvsafe_pin_write, lease.get(), nullptr, nullptr).get());
  }

  Seal seal(const Lease& lease, const kvsafe_region* region = nullptr) const {
    Seal made = Seal::create(kvsafe_seal_create, lease.get(), region, nullptr, seals_.get(), 0);
    await(seals_);
    return made;
  }

  static void await(const Queue& queue) {
    kvsafe_event event{};
    for (size_t count = 0; event.kind != KVSAFE_EVENT_END;) {
      call(kvsafe_queue_poll, queue.get(), &event, 1, sizeof event, &count, -1);
    }
    if (event.state != KVSAFE_STATE_FINISHED) throw Failure(event.reason, event.message);
  }

 private:
  uint32_t plane_count_;
  uint32_t token_bytes_;
  std::vector<char> memory_;
  std::vector<uint32_t> pages_;
  std::vector<uint32_t> tokens_;
  Scope scope_ = Scope::create(kvsafe_scope_create, "bench", 5, nullptr, 0, nullptr, 0);
  Queue seals_ = Queue::create(kvsafe_queue_create);

 public:
  Owned<kvsafe_pool, kvsafe_pool_release> pool;
};

// A live request keeps its tokens twice, and a cached page once.
void measure_bookkeeping() {
  constexpr uint64_t kRequestTokens = 8192;
  constexpr size_t kRequestPages = kRequestTokens / kPageTokens;
  Engine engine(8 * kLongestTokens, 1, 1);
  const double before = allocated_bytes();
  const auto note = [&](const char* name) {
    results[name] = {(allocated_bytes() - before) / static_cast<double>(engine.pages().size())};
  };
  engine.adopt();
  std::vector<Lease> leases;
  for (size_t first = 0; first < engine.pages().size(); first += kRequestPages) {
    leases.push_back(engine.claim(kRequestTokens, engine.pages().subspan(first, kRequestPages)));
    Engine::write(leases.back());
  }
  note("live_bytes");
  leases.clear();
  note("cached_bytes");
}

// A decode step, with its slot mapping.
void measure_check() {
  constexpr size_t kRows = 256;
  constexpr uint64_t kTokens = 8192;
  constexpr size_t kStride = kTokens / kPageTokens + 2;
  Engine engine(kRows * kStride * kPageTokens, 1, 1);
  engine.adopt();
  std::vector<Lease> leases;
  std::vector<kvsafe_row> rows;
  for (size_t row = 0; row < kRows; ++row) {
    leases.push_back(engine.claim(kTokens, engine.pages().subspan(row * kStride, kStride)));
    Engine::write(leases.back());
    rows.push_back({sizeof(kvsafe_row), leases.back().get(), kTokens, 1});
  }
  std::vector<int64_t> slots(kRows);
  std::vector<uint32_t> table(engine.pages().size());
  std::vector<char> other_work(size_t{64} << 20);
  for (int turn = 0; turn < 2 * kTurns; ++turn) {
    const bool is_cold = turn % 2 == 0;
    if (is_cold) std::ranges::for_each(other_work, [](char& byte) { ++byte; });
    std::ranges::copy(engine.pages(), table.begin());
    const uint64_t position = kTokens + turn;
    for (size_t row = 0; row < kRows; ++row) {
      rows[row].position_count = position;
      slots[row] = static_cast<int64_t>(table[row * kStride + position / kPageTokens] *
                                            uint64_t{kPageTokens} +
                                        position % kPageTokens);
    }
    const kvsafe_step_tables tables{sizeof tables, table.data(), kStride, slots.data(), kRows};
    kvsafe_pin pin{};
    const double taken = time_ns([&] {
      call(kvsafe_pin_step, engine.pool.get(), rows.data(), kRows, sizeof rows[0], &tables, 1,
           sizeof tables, nullptr, nullptr, &pin);
    });
    call(kvsafe_pin_commit, pin);
    results[is_cold ? "check_cold_ns" : "check_warm_ns"].push_back(taken * kPageTokens /
                                                                   (kRows * kTokens));
  }
}

// Each size works through the same pool, so that none has more of it in the processor's caches.
void measure_growth() {
  Engine engine(kLongestTokens, 1, 8);
  engine.adopt();
  for (int turn = 0; turn < kTurns; ++turn) {
    for (const uint64_t token_count : {kLongestTokens / 64, kLongestTokens / 8, kLongestTokens}) {
      const size_t page_count = token_count / kPageTokens;
      std::vector<Lease> leases;
      const auto note = [&](const char* name, const auto& work) {
        results[fmt::format("{}_{}_ns", name, token_count)].push_back(
            time_ns(work) / static_cast<double>(engine.pages().size()));
      };
      note("claim", [&] {
        for (size_t first = 0; first < engine.pages().size(); first += page_count) {
          leases.push_back(engine.claim(token_count, engine.pages().subspan(first, page_count)));
        }
      });
      std::ranges::for_each(leases, Engine::write);
      note("seal", [&] {
        for (const Lease& lease : leases) engine.seal(lease);
      });
      note("release", [&] { leases.clear(); });
    }
  }
}

// A prompt of Llama 3 8B's, whose kernels run on a device that leaves the processors free.
class Layers {
 public:
  Layers(const char* key_file, const char* transport, uint64_t token_count)
      : token_count_(token_count) {
    const kvsafe_network_config network{sizeof network, key_file, "127.0.0.1:0", transport};
    const kvsafe_endpoint_config config{sizeof config, &network};
    for (size_t side = 0; side < 2; ++side) {
      engines_[side].adopt();
      endpoints_[side] =
          Endpoint::create(kvsafe_endpoint_create, engines_[side].pool.get(), &config);
    }
    address_ = kvsafe::cli::address_of(endpoints_[0].get());
  }

  // How long the destination waits after the last kernel.
  double exposed_ns(Clock::duration compute, uint32_t layers_in_part) {
    const Lease source = engines_[0].claim(token_count_, engines_[0].pages());
    const Lease destination =
        engines_[1].claim(token_count_, engines_[1].pages(), KVSAFE_PAGES_INCOMING);
    std::array<char, KVSAFE_TICKET_SIZE> ticket{};
    size_t size = 0;
    call(kvsafe_ticket_create, 0, ticket.data(), ticket.size(), &size);
    const auto offer = Transfer::create(kvsafe_transfer_offer, endpoints_[0].get(), ticket.data(),
                                        size, source.get(), nullptr, nullptr, offers_.get(), 0);
    const auto pull =
        Transfer::create(kvsafe_transfer_pull, endpoints_[1].get(), address_.data(), ticket.data(),
                         size, destination.get(), nullptr, nullptr, pulls_.get(), 0);
    const Pin step = Pin::create(kvsafe_pin_write, source.get(), nullptr, nullptr);
    const auto start = Clock::now();
    for (uint32_t first = 0; first < kLayers; first += layers_in_part) {
      std::this_thread::sleep_until(start + compute * (first + layers_in_part) / kLayers);
      const kvsafe_region part{sizeof part, 0, 0, 2 * first, 2 * layers_in_part};
      call(kvsafe_pin_advance, step.get(), part.first_plane, part.plane_count);
      call(kvsafe_transfer_add_seal, offer.get(), engines_[0].seal(source, &part).get());
    }
    Engine::await(pulls_);
    const std::chrono::duration<double, std::nano> exposed = Clock::now() - start - compute;
    Engine::await(offers_);
    call(kvsafe_pin_commit, step.get());
    for (const Lease* lease : {&source, &destination}) {
      for (uint64_t count = 1; count != 0;) call(kvsafe_lease_get_pin_count, lease->get(), &count);
    }
    return exposed.count();
  }

  static constexpr uint32_t kLayers = 32;

 private:
  uint64_t token_count_;
  std::array<Engine, 2> engines_{Engine(token_count_, 2 * kLayers, 2048),
                                 Engine(token_count_, 2 * kLayers, 2048)};
  std::array<Endpoint, 2> endpoints_;
  std::string address_;
  Queue offers_ = Queue::create(kvsafe_queue_create);
  Queue pulls_ = Queue::create(kvsafe_queue_create);
};

void measure_overlap(const char* key_file, const std::string& transport, uint64_t token_count) {
  Layers layers(key_file, transport.c_str(), token_count);
  layers.exposed_ns({}, Layers::kLayers);
  for (int turn = 0; turn < kTurns; ++turn) {
    const double whole = layers.exposed_ns({}, Layers::kLayers);
    const std::chrono::nanoseconds compute(static_cast<int64_t>(1.5 * whole));
    results[transport + "_whole_ns"].push_back(whole);
    results[transport + "_exposed_ns"].push_back(layers.exposed_ns(compute, 1));
  }
}

}  // namespace
}  // namespace kvsafe::cli

int main(int argc, char** argv) {
  using namespace kvsafe::cli;
  try {
    if (argc != 3) throw std::runtime_error("usage: kvsafe_bench_ledger KEY_FILE PROMPT_TOKENS");
    measure_bookkeeping();
    measure_check();
    measure_growth();
    for (const char* transport : {"shm", "tcp"}) {
      measure_overlap(argv[1], transport, std::stoull(argv[2]));
    }
    fmt::print("{}\n", results);
    return 0;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    return 1;
  }
}
