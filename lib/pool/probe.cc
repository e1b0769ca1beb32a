#include "pool/probe.h"

#include <numeric>

#include "pool/holding.h"
#include "pool/picker.h"
#include "pool/pool.h"

namespace kvsafe {
namespace {

// Never zero, and finite in every type of float.
std::byte pattern_for(uint64_t number) { return static_cast<std::byte>(1 + number % 61); }

}  // namespace

Result<Lease> Probe::claim(Pool& pool, uint64_t token_count, bool is_source) {
  KVSAFE_TRY(pool.limits().check_length("probe", token_count));
  Prompt prompt{.scope = {.salt = "preflight"}, .tokens = std::vector<Token>(token_count)};
  std::iota(prompt.tokens.begin(), prompt.tokens.end(), 0);
  KVSAFE_ASSIGN(Lease lease, pool.admit(std::move(prompt)));
  if (!pool.host_picks_pages()) return lease;

  // Groups with a window come last, and share out what is left.
  const std::vector<Group>& groups = pool.layout().groups();
  uint64_t window_count = std::ranges::count_if(groups, &Group::window_tokens);
  for (size_t group = 0; group < groups.size(); ++group) {
    if (groups[group].window_tokens == 0) KVSAFE_TRY(pick_pages(lease, group, 0));
  }
  for (size_t group = 0; group < groups.size(); ++group) {
    if (groups[group].window_tokens == 0) continue;
    const uint64_t rival_count = pool.layout().is_overlaid() ? window_count-- : 1;
    KVSAFE_TRY(pick_pages(lease, group, is_source ? rival_count : 0));
  }
  return lease;
}

Status Probe::pick_pages(Lease& lease, size_t group, uint64_t rival_count) {
  const Group& paging = lease.pool().layout().groups()[group];
  const uint64_t token_count = lease.prompt().tokens.size();
  const uint64_t all = paging.pages_for(token_count);
  const uint64_t least = all - std::min(all, paging.first_page_read_by(token_count));
  std::vector<uint32_t> pages =
      lease.pool().find_free_pages(group, std::max(least, all * rival_count));
  if (pages.size() < least) {
    return fail(Code::kPoolFull, "the probe needs {} pages of group {}, but {} are free", least,
                group, pages.size());
  }
  if (rival_count != 0) pages.resize(std::max(least, pages.size() / rival_count));
  pages.insert(pages.begin(), all - pages.size(), KVSAFE_NO_PAGE);
  return Picker::of(lease)->add(group, pages, Lease::Writer::kTransfer, nullptr);
}

Status Probe::fill(Lease& lease, Stream stream) {
  Memory& memory = lease.pool().memory();
  const std::vector<Group>& groups = lease.pool().layout().groups();
  for (size_t number = 0; number < groups.size(); ++number) {
    const Group& group = groups[number];
    std::vector<OwnerRun> owners;
    const Range ordinals = lease.expect(number, owners);
    const Region whole =
        group.region(group.positions_of(ordinals).intersect({0, lease.prompt().tokens.size()}));
    if (whole.empty()) continue;
    KVSAFE_ASSIGN(WritePin pin, lease.begin_write(whole, stream, Lease::Writer::kTransfer));
    const auto set = [&](uint64_t ordinal, Range planes, Range shards, uint64_t value) {
      const Region page{planes, group.positions_of({ordinal, ordinal + 1}), shards};
      memory.fill(lease.holding_->resolve(page.intersect(whole), pin.share()), pattern_for(value),
                  stream);
    };
    for (uint64_t ordinal = ordinals.begin; ordinal + 1 < ordinals.end; ++ordinal) {
      set(ordinal, group.planes, group.shards, ordinal);
    }
    for (uint64_t plane = group.planes.begin; plane < group.planes.end; ++plane) {
      for (uint64_t shard = group.shards.begin; shard < group.shards.end; ++shard) {
        set(ordinals.end - 1, {plane, plane + 1}, {shard, shard + 1}, plane + 17 * shard);
      }
    }
    memory.note_write(pin.lease_pin(), stream);
    std::move(pin).commit();
  }
  return memory.health();
}

}  // namespace kvsafe
