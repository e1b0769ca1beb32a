// kvsafe_bench_transfer HOST KEY_FILE [RDMA_DEVICES] is one side of a transfer, on the C ABI alone.
//   open ROLE TRANSPORT TRUSTED THREADS ADOPTED PAGES   answers with the endpoint's address
//   claim N COUNT             replace the leases with N of COUNT pages, in the order of the table
//   offer                     offer each lease; answers with the tickets
//   seal COUNT                seal the offers, COUNT pages at a time; answers with the seconds
//   pull ADDRESS TICKET...    pull each lease in turn; answers with the transport, and the seconds
//   check                     fail unless the leases hold the source's bytes
//   mark, growth              answers with the most memory, in bytes, added since the mark

#include <fmt/format.h>
#include <malloc.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <optional>
#include <thread>

#include "kvsafe.h"
#include "tools/bench/transfer_worker.h"
#include "tools/kvsafe/library.h"

namespace kvsafe::bench {
namespace {

using cli::call;
using cli::defaults;
using Endpoint = cli::Owned<kvsafe_endpoint, kvsafe_endpoint_release>;
using Lease = cli::Owned<kvsafe_lease, kvsafe_lease_release>;
using Pool = cli::Owned<kvsafe_pool, kvsafe_pool_release>;
using Seal = cli::Owned<kvsafe_seal, kvsafe_seal_release>;
using Transfer = cli::Owned<kvsafe_transfer, kvsafe_transfer_release>;

constexpr uint32_t kPageTokens = 16;
constexpr size_t kHugePageBytes = 2 << 20;
constexpr uint32_t kPatienceMs = 60'000;

struct Place {
  std::string host;
  std::string key_file;
  const char* rdma_devices;
};

std::vector<unsigned char> from_hex(const std::string& text) {
  std::vector<unsigned char> bytes(text.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<unsigned char>(std::stoul(text.substr(2 * i, 2), nullptr, 16));
  }
  return bytes;
}

class Party {
 public:
  Party(const Place& place, Words& words) : is_source_(next<std::string>(words) == "source") {
    const auto transport = next<std::string>(words);
    const std::string listen_address = place.host + ":0";
    auto network = defaults<kvsafe_network_config>();
    network.key_file = place.key_file.c_str();
    network.listen_address = is_source_ ? listen_address.c_str() : nullptr;
    network.transport = transport.c_str();
    network.trusted_fabric = next<uint32_t>(words);
    network.transfer_threads = next<uint32_t>(words);
    network.rdma_devices = place.rdma_devices;
    const bool adopts = next<bool>(words);
    pages_ = Pages::parse(words);

    make_pool(adopts);
    pages_.fill(is_source_);
    scatter();
    auto config = defaults<kvsafe_endpoint_config>();
    config.network = &network;
    endpoint_ = Endpoint::create(kvsafe_endpoint_create, pool_.get(), &config);
  }

  std::string address() const { return kvsafe::cli::address_of(endpoint_.get()); }

  // Slots are written once in a lease's life, so each run needs new leases on the same pages.
  void claim(size_t lease_count, size_t page_count) {
    if (page_count == 0 || lease_count > pages_.table.size() / page_count) {
      throw std::runtime_error("the pool has too few pages");
    }
    release_leases();
    lease_pages_ = page_count;
    std::vector<uint32_t> table;
    for (size_t index = 0; index < lease_count; ++index) {
      leases_.push_back(claim_lease(page_count, static_cast<uint32_t>(index)));
      const std::vector<uint32_t> part = table_of(leases_.back());
      table.insert(table.end(), part.begin(), part.end());
      if (!is_source_) continue;
      kvsafe_pin pin{};
      call(kvsafe_pin_write, leases_.back().get(), nullptr, nullptr, &pin);
      call(kvsafe_pin_commit, pin);
    }
    if (!std::equal(table.begin(), table.end(), pages_.table.begin())) {
      throw std::runtime_error("the pool did not hand out its pages in the scattered order");
    }
  }

  std::string offer() {
    std::string tickets;
    for (const Lease& lease : leases_) {
      std::array<unsigned char, KVSAFE_TICKET_SIZE> ticket{};
      size_t size = 0;
      call(kvsafe_ticket_create, kPatienceMs, ticket.data(), ticket.size(), &size);
      offers_.push_back(Transfer::create(kvsafe_transfer_offer, endpoint_.get(), ticket.data(),
                                         size, lease.get(), nullptr, nullptr, offers_queue_.get(),
                                         0));
      tickets += fmt::format("{:02x} ", fmt::join(std::span(ticket).first(size), ""));
    }
    return tickets;
  }

  double seal(size_t part_pages) {
    if (part_pages == 0) throw std::runtime_error("a seal needs a page");
    double seconds = 0;
    for (size_t index = 0; index < offers_.size(); ++index) {
      for (size_t first = 0; first < lease_pages_; first += part_pages) {
        auto region = defaults<kvsafe_region>();
        region.first_position = first * kPageTokens;
        region.position_count = std::min(part_pages, lease_pages_ - first) * kPageTokens;
        Seal seal;
        seconds += seconds_of([&] {
          seal = Seal::create(kvsafe_seal_create, leases_[index].get(), &region, nullptr,
                              queue_.get(), 0);
          await_finished();
        });
        call(kvsafe_transfer_add_seal, offers_[index].get(), seal.get());
      }
    }
    return seconds;
  }

  std::string pull(const std::string& address, const std::vector<std::string>& tickets) {
    if (tickets.size() != leases_.size()) throw std::runtime_error("give a ticket for each lease");
    std::string transport;
    std::vector<double> seconds;
    for (size_t index = 0; index < leases_.size(); ++index) {
      const std::vector<unsigned char> ticket = from_hex(tickets[index]);
      Transfer transfer;
      kvsafe_event end{};
      seconds.push_back(seconds_of([&] {
        transfer = Transfer::create(kvsafe_transfer_pull, endpoint_.get(), address.c_str(),
                                    ticket.data(), ticket.size(), leases_[index].get(), nullptr,
                                    nullptr, queue_.get(), 0);
        end = await_finished();
      }));
      if (end.kv_bytes_verified != lease_pages_ * pages_.page_bytes) {
        throw std::runtime_error(fmt::format("a pull verified {} bytes", end.kv_bytes_verified));
      }
      if (index > 0 && transport != end.transport) throw std::runtime_error("transports differ");
      transport = end.transport;
    }
    return fmt::format("{} {}", transport, fmt::join(seconds, " "));
  }

  void check() const { pages_.check(leases_.size() * lease_pages_); }

 private:
  void make_pool(bool adopts) {
    if (adopts) {
      const size_t size = (pages_.size_bytes() / kHugePageBytes + 1) * kHugePageBytes;
      adopted_.reset(std::aligned_alloc(kHugePageBytes, size));
      if (!adopted_) throw std::bad_alloc();
      madvise(adopted_.get(), size, MADV_HUGEPAGE);
    }
    auto plane = defaults<kvsafe_plane>();
    plane.base = adopted_.get();
    plane.dtype = KVSAFE_DTYPE_U8;
    plane.head_size = static_cast<uint32_t>(pages_.page_bytes / kPageTokens);
    auto layout = defaults<kvsafe_layout>();
    layout.planes = &plane;
    layout.plane_count = 1;
    layout.plane_stride = sizeof(plane);
    layout.page_count = pages_.table.size();
    layout.page_tokens = kPageTokens;
    auto config = defaults<kvsafe_pool_config>();
    config.layout = &layout;
    config.model_id = "bench transfer";
    config.context_tokens = layout.page_count * kPageTokens;
    pool_ = Pool::create(kvsafe_pool_create, &config);
    call(kvsafe_pool_get_plane, pool_.get(), 0, &plane);
    if (plane.page_stride != pages_.page_bytes) throw std::runtime_error("the pages have gaps");
    pages_.base = static_cast<std::byte*>(plane.base);
  }

  Lease claim_lease(size_t page_count, uint32_t token) const {
    const std::vector<uint32_t> tokens(page_count * kPageTokens, token);
    return Lease::create(kvsafe_lease_claim, pool_.get(), kvsafe_scope{}, tokens.data(),
                         tokens.size());
  }

  std::vector<uint32_t> table_of(const Lease& lease) const {
    std::vector<uint32_t> table(lease_pages_);
    size_t count = 0;
    call(kvsafe_lease_get_pages, lease.get(), 0, table.data(), table.size(), &count);
    return table;
  }

  // A pool hands out the page that was freed last, so free them in the reverse of the table.
  void scatter() {
    std::vector<Lease> holders(pages_.table.size());
    for (size_t i = 0; i < holders.size(); ++i) {
      Lease lease = claim_lease(1, 0);
      const uint32_t page = table_of(lease).front();
      holders.at(page) = std::move(lease);
    }
    for (size_t i = holders.size(); i-- > 0;) holders[pages_.table[i]] = {};
  }

  // Leaves the free list as scatter() did: a lease frees its last page first.
  void release_leases() {
    for (size_t unended = std::exchange(offers_, {}).size(); unended > 0; --unended) {
      await_end(offers_queue_);
    }
    while (!leases_.empty()) {
      leases_.pop_back();
      await_pages_in_use(leases_.size() * lease_pages_);
    }
  }

  void await_pages_in_use(size_t count) const {
    for (uint32_t waited_ms = 0; waited_ms < kPatienceMs; ++waited_ms) {
      auto stats = defaults<kvsafe_stats>();
      call(kvsafe_pool_get_stats, pool_.get(), &stats);
      if (stats.pages_in_use == count) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    throw std::runtime_error("the pages of a released lease did not come back");
  }

  static kvsafe_event await_end(const cli::Queue& queue) {
    kvsafe_event event{};
    while (event.kind != KVSAFE_EVENT_END) {
      size_t count = 0;
      call(kvsafe_queue_poll, queue.get(), &event, 1, sizeof(event), &count, kPatienceMs);
      if (count == 0) throw std::runtime_error("an operation did not end");
    }
    return event;
  }

  kvsafe_event await_finished() const {
    const kvsafe_event end = await_end(queue_);
    if (end.state != KVSAFE_STATE_FINISHED) throw cli::Failure(end.reason, end.message);
    return end;
  }

  bool is_source_;
  Pages pages_;
  std::unique_ptr<void, decltype(&std::free)> adopted_{nullptr, std::free};
  Pool pool_;
  cli::Queue queue_ = cli::Queue::create(kvsafe_queue_create);
  cli::Queue offers_queue_ = cli::Queue::create(kvsafe_queue_create);
  Endpoint endpoint_;
  size_t lease_pages_ = 1;
  std::vector<Lease> leases_;
  std::vector<Transfer> offers_;
};

// The most that this process has held, without shared memory: that is its pool, or its peer's.
int64_t peak_private_bytes() {
  std::map<std::string, int64_t> kib;
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    Words words(line);
    words >> kib[next<std::string>(words)];
  }
  return (kib.at("VmHWM:") - kib.at("RssShmem:")) * 1024;
}

void reset_peak() {
  // Otherwise a buffer could hide in memory that was freed before.
  malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    throw std::runtime_error("cannot reset the peak in /proc/self/clear_refs");
  }
}

void serve(const Place& place) {
  std::optional<Party> party;
  int64_t mark_bytes = 0;
  obey({
      {"open", [&](Words& words) { return party.emplace(place, words).address(); }},
      {"claim",
       [&](Words& words) {
         const auto lease_count = next<size_t>(words);
         party.value().claim(lease_count, next<size_t>(words));
         return "";
       }},
      {"offer", [&](Words&) { return party.value().offer(); }},
      {"seal",
       [&](Words& words) { return fmt::to_string(party.value().seal(next<size_t>(words))); }},
      {"pull",
       [&](Words& words) {
         const auto address = next<std::string>(words);
         return party.value().pull(address, rest<std::string>(words));
       }},
      {"check",
       [&](Words&) {
         party.value().check();
         return "";
       }},
      {"mark",
       [&](Words&) {
         reset_peak();
         mark_bytes = peak_private_bytes();
         return "";
       }},
      {"growth", [&](Words&) { return std::to_string(peak_private_bytes() - mark_bytes); }},
  });
}

}  // namespace
}  // namespace kvsafe::bench

int main(int argc, char** argv) {
  try {
    if (argc != 3 && argc != 4) throw std::runtime_error("give HOST KEY_FILE [RDMA_DEVICES]");
    kvsafe::bench::serve({.host = argv[1], .key_file = argv[2], .rdma_devices = argv[3]});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "kvsafe_bench_transfer: %s\n", error.what());
    return 1;
  }
}
