#include "transfer/carrier.h"

#include <utility>

namespace kvsafe {

Fetch::Fetch(ReadId id, Lane lane, Bytes place, std::shared_ptr<Landing> into, Completion<> done)
    : id_(id),
      lane_(lane),
      place_(std::move(place)),
      size_bytes_(total_size(into->runs())),
      into_(std::move(into)),
      done_(std::move(done)) {}

Fetch::Fetch(ReadId id, Lane lane, Bytes place, uint64_t size_bytes, Completion<> done)
    : id_(id),
      lane_(lane),
      place_(std::move(place)),
      size_bytes_(size_bytes),
      done_(std::move(done)) {}

Fetch& Fetch::operator=(Fetch other) noexcept {
  std::swap(id_, other.id_);
  std::swap(lane_, other.lane_);
  std::swap(place_, other.place_);
  std::swap(size_bytes_, other.size_bytes_);
  std::swap(into_, other.into_);
  std::swap(done_, other.done_);
  return *this;
}

// The message is short enough to need no allocation.
Fetch::~Fetch() { finish(fail(Error(Code::kPeerUnavailable, "link lost"))); }

void Fetch::finish(Status result) noexcept {
  let_go();
  if (const Completion<> done = std::move(done_)) done(std::move(result));
}

}  // namespace kvsafe
