#include "tests/embedding/handoff.h"

namespace kvsafe::embedding {

Handoff::Handoff(std::deque<Guest>& from, std::deque<Guest>& to, const Tokens& tokens) {
  for (Guest& guest : from) {
    guest.allocate(*sources.emplace_back(&guest, &guest.claim(tokens)).request);
  }
  for (Guest& guest : to) {
    guest.allocate(*destinations.emplace_back(&guest, &guest.claim(tokens)).request,
                   KVSAFE_PAGES_INCOMING);
  }
  for (uint32_t group = 0; group < from.front().shape().groups.size(); ++group) {
    for (Member& source : sources) {
      for (Member& destination : destinations) add_parts(group, source, destination);
    }
  }
  std::array<char, KVSAFE_TICKET_SIZE> family{};
  size_t size = 0;
  cli::call(kvsafe_ticket_create, 600'000, family.data(), family.size(), &size);
  for (Part& part : parts) {
    cli::call(kvsafe_ticket_derive, family.data(), size, &part - parts.data(), part.ticket.data(),
              part.ticket.size(), &part.ticket_size);
  }
}

void Handoff::add_parts(uint32_t group, Member& source, Member& destination) {
  const kvsafe_region sent = source.guest->planes_of(group);
  const kvsafe_region wanted = destination.guest->planes_of(group);
  const uint32_t first = std::max(sent.first_plane, wanted.first_plane);
  const uint32_t end =
      std::min(sent.first_plane + sent.plane_count, wanted.first_plane + wanted.plane_count);
  const Shape& near = source.guest->shape();
  const Shape& far = destination.guest->shape();
  std::vector<kvsafe_route> routes(256);
  size_t count = 0;
  cli::call(kvsafe_route_list, std::max(near.groups[group].shard_count, 1U), near.ranks, far.ranks,
            routes.data(), routes.size(), sizeof routes[0], &count);
  for (const kvsafe_route& route : std::span(routes).first(first < end ? count : 0)) {
    if (route.source_rank != near.rank || route.destination_rank != far.rank) continue;
    parts.push_back(
        {&source,
         &destination,
         {sizeof(kvsafe_region), 0, 0, first, end - first, route.first_shard, route.shard_count}});
  }
}

void Handoff::compute() {
  for (const Member& source : sources) {
    source.guest->compute(*source.request, source.request->tokens.size());
  }
}

void Handoff::receive(uint64_t first_position) {
  const Shape& shape = destinations.front().guest->shape();
  const auto start_of = [&](uint32_t group) {
    return shape.groups[group].window_tokens == 0 ? 0 : first_position;
  };
  for (Part& part : parts) {
    part.region.first_position = start_of(shape.tensors[part.region.first_plane].group);
  }
  for (auto& [guest, request, pins] : destinations) {
    pins.resize(shape.groups.size());
    for (uint32_t group = 0; group < pins.size(); ++group) {
      kvsafe_region region = guest->planes_of(group);
      region.first_position = start_of(group);
      if (region.plane_count == 0) continue;
      pins[group] = Pin::create(kvsafe_pin_receive, request->lease.get(), &region, nullptr);
    }
  }
}

void Handoff::offer(Part& part) {
  Guest& guest = *part.source->guest;
  part.offering = guest.next_operation();
  part.offer = Transfer::create(kvsafe_transfer_offer, guest.endpoint(), part.ticket.data(),
                                part.ticket_size, part.source->request->lease.get(), &part.region,
                                nullptr, guest.queue(), part.offering);
}

void Handoff::pull(Part& part) {
  auto& [guest, request, pins] = *part.destination;
  const kvsafe_transfer_options options{
      .struct_size = sizeof options,
      .into = pins[guest->shape().tensors[part.region.first_plane].group].get()};
  part.pulling = guest->next_operation();
  part.pull =
      Transfer::create(kvsafe_transfer_pull, guest->endpoint(),
                       part.source->guest->address().c_str(), part.ticket.data(), part.ticket_size,
                       request->lease.get(), &part.region, &options, guest->queue(), part.pulling);
}

void Handoff::send(Part& part, uint32_t first_plane, uint32_t plane_count) {
  const kvsafe_region region{sizeof region, part.region.first_position, 0, first_plane,
                             plane_count};
  cli::call(kvsafe_transfer_add_seal, part.offer.get(),
            part.source->guest->seal(*part.source->request, &region).get());
}

void Handoff::await_pulls() {
  for (Part& part : parts) {
    if (part.pulling != 0) part.destination->guest->await(std::exchange(part.pulling, 0));
  }
}

kvsafe_code Handoff::verdict() {
  auto error = cli::defaults<kvsafe_error>();
  for (const Member& destination : destinations) {
    for (const Pin& pin : destination.pins) {
      if (!pin || kvsafe_pin_get_verdict(pin.get(), &error) == KVSAFE_OK) continue;
      complaint = error.message;
      return error.code;
    }
  }
  return KVSAFE_OK;
}

void Handoff::commit() {
  for (const Member& destination : destinations) {
    for (const Pin& pin : destination.pins) {
      if (pin) cli::call(kvsafe_pin_commit, pin.get());
    }
    destination.request->computed = destination.request->tokens.size();
  }
}

testing::AssertionResult Handoff::run() {
  compute();
  receive();
  for (Part& part : parts) {
    offer(part);
    pull(part);
    send(part);
  }
  await_pulls();
  if (verdict() != KVSAFE_OK) return testing::AssertionFailure() << complaint;
  if (is_any_readable()) return testing::AssertionFailure() << "readable before the commit";
  commit();
  return has_arrived();
}

testing::AssertionResult Handoff::has_arrived() const {
  for (const auto& [guest, request, pins] : destinations) {
    const uint64_t count = request->tokens.size();
    if (guest->is_readable(*request, count) && guest->is_exact(*request, count)) continue;
    return testing::AssertionFailure() << "rank " << guest->shape().rank << " is wrong";
  }
  return testing::AssertionSuccess();
}

bool Handoff::is_any_readable() const {
  return std::ranges::any_of(destinations, [](const Member& member) {
    return member.guest->is_readable(*member.request, 1);
  });
}

void Deployments::TearDown() {
  to.clear();
  from.clear();
  RigForEach::TearDown();
}

void Deployments::deploy(std::deque<Guest>& side, Shape shape, uint32_t ranks,
                         const std::vector<uint32_t>& stage_ends) {
  kvsafe_network_config network = listening;
  network.transport = transport.setting;
  network.trusted_fabric = transport.trusts_fabric;
  network.transfer_threads = 1;
  side.clear();
  shape.ranks = ranks;
  for (const uint32_t end : stage_ends) {
    shape.end_plane = end;
    for (shape.rank = 0; shape.rank < ranks; ++shape.rank) side.emplace_back(shape, &network);
    shape.first_plane = end;
  }
}

std::vector<conformance::Transport> transports_for_guests() {
  std::vector<conformance::Transport> transports = conformance::every_transport();
  std::erase_if(transports, [](const auto& transport) { return !transport.adopts_memory; });
  return transports;
}

}  // namespace kvsafe::embedding
