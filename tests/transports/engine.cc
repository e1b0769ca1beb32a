#include "tests/transports/engine.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "tests/transports/platform.h"

namespace kvsafe::conformance {
namespace {

constexpr std::byte kPoison{0xa5};
constexpr uint64_t kGapBytes = 64;
constexpr uint32_t kTicketLifetimeMs = 600'000;
constexpr uint64_t kSealing = UINT64_MAX;  // No request has this id.

// Distinct for every word of every request.
uint64_t word_of(uint64_t id, uint64_t plane, uint64_t position, uint64_t index) {
  const uint64_t word = (id << 48 | plane << 40 | position << 16 | index) * 0x9e3779b97f4a7c15;
  return word ^ word >> 32;
}

bool has_foreign_byte(uint64_t found, uint64_t own) {
  for (int shift = 0; shift < 64; shift += 8) {
    const auto byte = static_cast<std::byte>(found >> shift);
    if (byte != static_cast<std::byte>(own >> shift) && byte != std::byte{0} && byte != kPoison) {
      return true;
    }
  }
  return false;
}

kvsafe_region region_of(uint64_t begin, uint64_t end) {
  return {sizeof(kvsafe_region), begin, end - begin};
}

}  // namespace

Text text(std::string_view view) {
  Text copy{};
  if (view.size() >= copy.size()) throw std::length_error(std::string(view));
  view.copy(copy.data(), view.size());
  return copy;
}

Request::Request(uint32_t request_id, uint64_t prompt_tokens)
    : id(request_id), token_count(prompt_tokens) {
  cli::call(kvsafe_ticket_create, kTicketLifetimeMs, ticket.data(), ticket.size(), &ticket_size);
}

Engine::Engine(const Settings& settings) : settings_(settings) {
  make_pool();
  shuffle_free_pages();
  const kvsafe_network_config network{.struct_size = sizeof network,
                                      .key_file = settings.key_file.data(),
                                      .listen_address = "127.0.0.1:0",
                                      .transport = settings.transport.data(),
                                      .peer_timeout_ms = settings.peer_timeout_ms,
                                      .trusted_fabric = settings.trusts_fabric,
                                      .transfer_threads = 2};
  const kvsafe_endpoint_config config{.struct_size = sizeof config, .network = &network};
  endpoint_ = Endpoint::create(kvsafe_endpoint_create, pool_.get(), &config);
}

void Engine::make_pool() {
  const uint64_t page_stride = page_bytes() + (settings_.adopts_memory ? kGapBytes : 0);
  const uint64_t plane_bytes = page_count() * page_stride;
  if (settings_.adopts_memory) adopted_ = allocate_to_adopt(kPlaneCount * plane_bytes);
  for (uint32_t index = 0; index < kPlaneCount; ++index) {
    planes_.push_back(
        {.struct_size = sizeof(kvsafe_plane),
         .base = settings_.adopts_memory ? adopted_.get() + index * plane_bytes : nullptr,
         .page_stride = page_stride,
         .token_stride = kHeadBytes * (settings_.is_nhd ? kHeadCount : 1),
         .head_stride = kHeadBytes * (settings_.is_nhd ? 1 : settings_.page_tokens),
         .dtype = KVSAFE_DTYPE_U8,
         .head_count = kHeadCount,
         .head_size = kHeadBytes,
         .group = index * settings_.group_count / kPlaneCount,
         .flags = index < settings_.opaque_count ? uint64_t{KVSAFE_PLANE_OPAQUE} : 0});
  }
  kvsafe_layout layout = toy::layout_of(planes_, settings_.page_tokens, page_count());
  layout.block_tokens = kBlockTokens;
  const kvsafe_pool_config config{.struct_size = sizeof config,
                                  .layout = &layout,
                                  .model_id = "conformance",
                                  .context_tokens = page_count() * settings_.page_tokens,
                                  .device = pool_device()};
  pool_ = Pool::create(kvsafe_pool_create, &config);
  for (uint32_t index = 0; index < kPlaneCount; ++index) {
    kvsafe_plane placed = cli::defaults<kvsafe_plane>();
    cli::call(kvsafe_pool_get_plane, pool_.get(), index, &placed);
    planes_[index].base = placed.base;
    std::fill_n(static_cast<std::byte*>(placed.base), plane_bytes, kPoison);
  }
}

// In runs of one to three pages, so that a transport finds some that it can join.
void Engine::shuffle_free_pages() {
  std::minstd_rand random(settings_.seed);
  std::vector<Lease> leases;
  for (uint64_t left = page_count(); left > 0;) {
    const uint64_t run = std::min<uint64_t>(left, 1 + random() % 3);
    const std::vector<uint32_t> tokens(run * settings_.page_tokens);
    leases.push_back(Lease::create(kvsafe_lease_claim, pool_.get(), kvsafe_scope{}, tokens.data(),
                                   tokens.size()));
    left -= run;
  }
  std::ranges::shuffle(leases, random);
}

std::string Engine::address() const { return cli::address_of(endpoint_.get()); }

kvsafe_stats Engine::stats() const {
  auto stats = cli::defaults<kvsafe_stats>();
  cli::call(kvsafe_endpoint_get_stats, endpoint_.get(), &stats);
  return stats;
}

kvsafe_stats Engine::pool_stats() const {
  auto stats = cli::defaults<kvsafe_stats>();
  cli::call(kvsafe_pool_get_stats, pool_.get(), &stats);
  return stats;
}

void Engine::claim(const Request& request) {
  const std::vector<uint32_t> tokens = toy::prompt(request.token_count, request.id);
  Lease lease =
      Lease::create(kvsafe_lease_claim, pool_.get(), kvsafe_scope{}, tokens.data(), tokens.size());
  Holding& holding = holdings_[request.id];
  holding.lease = std::move(lease);
  holding.tables.resize(settings_.group_count);
  for (uint32_t group = 0; group < settings_.group_count; ++group) {
    std::vector<uint32_t>& table = holding.tables[group];
    table.resize(page_count());
    size_t count = 0;
    cli::call(kvsafe_lease_get_pages, holding.lease.get(), group, table.data(), table.size(),
              &count);
    table.resize(count);
  }
}

template <typename Visit>
void Engine::for_each_word(const Request& request, uint64_t begin, uint64_t end,
                           Visit visit) const {
  for (uint32_t plane = 0; plane < kPlaneCount; ++plane) {
    for (uint64_t position = begin; position < end; ++position) {
      for (uint32_t head = 0; head < kHeadCount; ++head) {
        std::byte* bytes = head_of(request, plane, position, head).data();
        for (uint64_t at = 0; at < kHeadBytes; at += sizeof(uint64_t)) {
          visit(bytes + at, word_of(request.id, plane, position, head * kHeadBytes + at));
        }
      }
    }
  }
}

void Engine::write(const Request& request, uint64_t begin, uint64_t end) {
  const kvsafe_region region = region_of(begin, end);
  kvsafe_pin pin{};
  cli::call(kvsafe_pin_write, holdings_.at(request.id).lease.get(), &region, nullptr, &pin);
  await_default_stream();
  for_each_word(request, begin, end,
                [](std::byte* place, uint64_t word) { std::memcpy(place, &word, sizeof word); });
  cli::call(kvsafe_pin_commit, pin);
}

void Engine::offer(const Request& request) {
  claim(request);
  Holding& holding = holdings_.at(request.id);
  holding.transfer = Transfer::create(kvsafe_transfer_offer, endpoint_.get(), request.ticket.data(),
                                      request.ticket_size, holding.lease.get(), nullptr, nullptr,
                                      queue_.get(), request.id);
}

void Engine::pull(const Request& request, const std::string& source) {
  claim(request);
  Holding& holding = holdings_.at(request.id);
  holding.transfer = Transfer::create(
      kvsafe_transfer_pull, endpoint_.get(), source.c_str(), request.ticket.data(),
      request.ticket_size, holding.lease.get(), nullptr, nullptr, queue_.get(), request.id);
}

void Engine::add(const Request& request, uint64_t begin, uint64_t end) {
  using Seal = cli::Owned<kvsafe_seal, kvsafe_seal_release>;
  write(request, begin, end);
  const Holding& holding = holdings_.at(request.id);
  const kvsafe_region region = region_of(begin, end);
  const auto seal = Seal::create(kvsafe_seal_create, holding.lease.get(), &region, nullptr,
                                 queue_.get(), kSealing);
  host::await_end(queue_.get(), heard_, kSealing);
  cli::call(kvsafe_transfer_add_seal, holding.transfer.get(), seal.get());
}

void Engine::cancel(const Request& request) {
  cli::call(kvsafe_transfer_cancel, holdings_.at(request.id).transfer.get());
}

host::Heard Engine::await(const Request& request) {
  return host::await_end(queue_.get(), heard_, request.id);
}

void Engine::release(const Request& request) {
  holdings_.at(request.id).transfer = {};
  holdings_.at(request.id).lease = {};
}

void Engine::release_all() {
  for (auto& [id, holding] : holdings_) holding = {.tables = std::move(holding.tables)};
}

bool Engine::is_readable(const Request& request, uint64_t position_count) const {
  const Holding& holding = holdings_.at(request.id);
  for (uint32_t group = 0; group < settings_.group_count; ++group) {
    const std::vector<uint32_t>& table = holding.tables[group];
    if (kvsafe_lease_check(holding.lease.get(), group, table.data(), table.size(), position_count,
                           nullptr) != KVSAFE_OK) {
      return false;
    }
  }
  return true;
}

std::vector<uint32_t> Engine::sorted_pages(const Request& request) const {
  std::vector<uint32_t> pages = holdings_.at(request.id).tables.front();
  std::ranges::sort(pages);
  return pages;
}

std::span<std::byte> Engine::head_of(const Request& request, uint32_t plane, uint64_t position,
                                     uint32_t head) const {
  const kvsafe_plane& shape = planes_[plane];
  const uint64_t page =
      holdings_.at(request.id).tables[shape.group][position / settings_.page_tokens];
  const uint64_t slot = position % settings_.page_tokens;
  const uint64_t offset = plane < settings_.opaque_count
                              ? page_bytes() - (slot * kHeadCount + head + 1) * kHeadBytes
                              : slot * shape.token_stride + head * shape.head_stride;
  return {static_cast<std::byte*>(shape.base) + page * shape.page_stride + offset, kHeadBytes};
}

Census Engine::census(const Request& request) const {
  Census census;
  for_each_word(request, 0, request.token_count, [&](const std::byte* place, uint64_t own) {
    uint64_t found = 0;
    std::memcpy(&found, place, sizeof found);
    ++census.total;
    if (found == own) {
      ++census.exact;
    } else if (found != 0 && has_foreign_byte(found, own)) {
      ++census.foreign;
    }
  });
  return census;
}

uint64_t Engine::stray_bytes() const {
  uint64_t count = 0;
  for (const kvsafe_plane& plane : planes_) {
    const std::vector<std::byte> poison(plane.page_stride, kPoison);
    std::vector<bool> was_claimed(page_count());
    for (const auto& [id, holding] : holdings_) {
      for (const uint32_t page : holding.tables[plane.group]) was_claimed[page] = true;
    }
    for (uint64_t page = 0; page < page_count(); ++page) {
      const auto spare =
          std::span(static_cast<const std::byte*>(plane.base) + page * plane.page_stride,
                    plane.page_stride)
              .subspan(was_claimed[page] ? page_bytes() : 0);
      if (std::memcmp(spare.data(), poison.data(), spare.size()) == 0) continue;
      count += spare.size() - static_cast<uint64_t>(std::ranges::count(spare, kPoison));
    }
  }
  return count;
}

}  // namespace kvsafe::conformance
