#include "decode/fleet.h"

#include <algorithm>

namespace kvsafe {
namespace {

constexpr std::chrono::seconds kRedialInterval{1};

}  // namespace

Result<PrefillId> Fleet::add(const std::string& address) {
  const auto index = std::ranges::find(members_, address, &Member::address) - members_.begin();
  if (index == std::ssize(members_)) {
    if (members_.size() == kMaxNodes) {
      return fail(Code::kInvalidArgument, "a node knows at most {} prefill nodes", kMaxNodes);
    }
    members_.push_back({address, loop_.now()});
    peers_.dial(address);
  }
  return static_cast<PrefillId>(index + 1);
}

std::optional<PeerId> Fleet::choose(PrefillId wanted, std::span<const PeerId> tried) const {
  std::optional<PeerId> best;
  uint64_t best_load = UINT64_MAX;
  const Range indices = candidates(wanted);
  for (uint64_t index = indices.begin; index < indices.end; ++index) {
    const auto peer = peers_.find(members_[index].address);
    if (!peer || !peers_.is_up(*peer) || std::ranges::count(tried, *peer) > 0) continue;
    const uint64_t load = load_.contains(*peer) ? load_.at(*peer) : 0;
    if (load < best_load) {
      best = peer;
      best_load = load;
    }
  }
  return best;
}

const Identity* Fleet::identity_of(PrefillId node) const {
  const std::optional<PeerId> peer = choose(node);
  return peer ? &peers_.identity_of(*peer) : nullptr;
}

std::vector<PeerId> Fleet::dial(PrefillId wanted, std::span<const PeerId> tried) {
  const bool served = choose(wanted, tried).has_value();
  std::vector<PeerId> attempts;
  const Range indices = candidates(wanted);
  for (uint64_t index = indices.begin; index < indices.end; ++index) {
    Member& member = members_[index];
    if (served && loop_.now() - member.last_dialled < kRedialInterval) continue;
    member.last_dialled = loop_.now();
    const PeerId peer = peers_.dial(member.address);
    if (!peers_.is_up(peer)) attempts.push_back(peer);
  }
  return attempts;
}

void Fleet::remove_load(PeerId peer, uint64_t token_count) {
  load_.at(peer) -= token_count;
  if (load_.at(peer) == 0) load_.erase(peer);
}

Range Fleet::candidates(PrefillId wanted) const {
  const auto number = static_cast<uint64_t>(wanted);
  return wanted == PrefillId::kAny ? Range{0, members_.size()} : Range{number - 1, number};
}

}  // namespace kvsafe
