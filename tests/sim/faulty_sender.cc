#include "tests/sim/faulty_sender.h"

#include "transfer/peers.h"

namespace kvsafe::sim {

bool FaultySender::operator()(Frame& frame) {
  const Shelter shelter;
  if (run_.chance_of(Fault::kGarbledFrame)) {
    garble(frame);
  } else if (!frame.payload.empty()) {
    return spoil_chunk(frame);
  } else if (frame.channel == static_cast<uint8_t>(Channel::kPulls) &&
             run_.chance_of(Fault::kEarlySuccess)) {
    claim_success(frame);
  }
  return true;
}

bool FaultySender::spoil_chunk(Frame& frame) {
  if (run_.chance_of(Fault::kLostChunk)) {
    run_.struck(Fault::kLostChunk, run_.timeouts.transfer);
    return false;
  }
  if (run_.chance_of(Fault::kFlippedBit)) {
    run_.struck(Fault::kFlippedBit);
    run_.random.flip_a_bit(frame.payload);
  } else if (run_.chance_of(Fault::kShortChunk)) {
    run_.struck(Fault::kShortChunk);
    frame.payload.resize(run_.random.below(frame.payload.size()));
  } else if (last_chunk_.payload.size() == frame.payload.size() &&
             run_.chance_of(Fault::kStaleChunk)) {
    // Good bytes with their own good checksums, in answer to another read.
    run_.struck(Fault::kStaleChunk);
    auto stale = std::get<message::Data>(message::decode(last_chunk_.body).value());
    stale.id = std::get<message::Data>(message::decode(frame.body).value()).id;
    frame = {frame.channel, message::encode(stale), last_chunk_.payload};
  } else {
    last_chunk_ = frame;
  }
  return true;
}

// The incident: a part is offered as the last, or as the whole.
void FaultySender::claim_success(Frame& frame) {
  const message::Any any = message::decode(frame.body).value();
  const auto* offered = std::get_if<message::Offered>(&any);
  if (!offered || offered->last) return;
  run_.struck(Fault::kEarlySuccess);
  frame.body = run_.random.one_in(2)
                   ? message::encode(message::Offered{offered->ticket, offered->region, true})
                   : message::encode(message::End{offered->ticket, {}});
}

// A frame that still parses can leave each end waiting for the other, which only a request's own
// deadline would end. So the sender's connections are reset a little later.
void FaultySender::garble(Frame& frame) {
  const Duration duration = run_.random.scale(run_.timeouts.peer);
  run_.struck(Fault::kGarbledFrame, duration);
  run_.random.flip_a_bit(frame.body);
  run_.after(duration, [&fabric = run_.fabric, address = address_] {
    const auto host = fabric.hosts.find(address);
    if (host == fabric.hosts.end()) return;
    for (const PeerId peer : host->second->connections()) host->second->reset(peer);
  });
}

}  // namespace kvsafe::sim
