#pragma once

#include "tests/support/cluster.h"

namespace kvsafe {

// How one side of a transfer has ended, if it has.
using Ended = std::optional<Status>;

// Two endpoints of the KV layer alone.
class Transfer : public Cluster {
 protected:
  Ticket make_ticket(Duration lifetime = 30s) {
    return must(Ticket::make(entropy_, source->loop->wall_time(), lifetime));
  }

  Ended& open_offer(const Ticket& ticket, const Lease& lease, const Region& region) {
    Ended& ended = ends_.emplace_back();
    source->transfers().offers.open(ticket, lease.binding(), region, record(ended));
    return ended;
  }

  // Offers a whole prompt, and ends its lease: only the seal's pin holds the pages.
  Ended& offer(const Ticket& ticket, const Prompt& prompt) {
    Lease lease = source->pool.claim(prompt);
    const Region whole = source->pool.all(0, prompt.tokens.size());
    Ended& ended = open_offer(ticket, lease, whole);
    source->pool.write(lease, whole);
    must(source->transfers().offers.add(ticket, must(source->pool.seal(lease, whole))));
    return ended;
  }

  Ended& pull(const Ticket& ticket, Lease& lease, std::optional<Region> region = std::nullopt) {
    Ended& ended = ends_.emplace_back();
    const Region into = region.value_or(destination->pool.all(0, lease.prompt().tokens.size()));
    Transfers& transfers = destination->transfers();
    transfers.pulls.open(
        transfers.peers.dial(source->address), ticket,
        Arrival::Part(must(Arrival::begin(lease, into))),
        [this](const Delivery& so_far, uint64_t) { last_transport = so_far.transport; },
        record(ended));
    return ended;
  }

  Status await(const Ended& ended) {
    run_until([&] {
      source->pool.run_device();
      destination->pool.run_device();
      return ended.has_value();
    });
    return *ended;
  }

  void expect_arrived(const Lease& lease) const {
    const uint64_t length = lease.prompt().tokens.size();
    EXPECT_TRUE(destination->pool.is_readable(lease, length));
    EXPECT_TRUE(destination->pool.holds_fill(lease, destination->pool.all(0, length)));
  }

  void expect_fresh_transfer_works(const Prompt& prompt = prompt_of(10, 9)) {
    const Ticket ticket = make_ticket();
    Lease lease = destination->pool.claim(prompt);
    const Ended& offered = offer(ticket, prompt);
    EXPECT_TRUE(is_ok(await(pull(ticket, lease))));
    EXPECT_TRUE(is_ok(await(offered)));
    expect_arrived(lease);
  }

  SimNode* source = &start_endpoint("source:1");
  SimNode* destination = &start_endpoint("destination:1");
  const Prompt alices = prompt_of(10);
  std::string last_transport;  // Of the last piece that was verified.

 private:
  static Completion<> record(Ended& ended) {
    return [&ended](Status result) {
      EXPECT_FALSE(ended.has_value()) << "it ended twice";
      ended = std::move(result);
    };
  }

  SystemEntropy entropy_;
  std::list<Ended> ends_;
};

}  // namespace kvsafe
