#include "pool/pool.h"

#include "base/invariant.h"
#include "pool/holding.h"

namespace kvsafe {

Result<std::shared_ptr<Pool>> Pool::create(Layout layout, Limits limits, std::string model_id,
                                           std::unique_ptr<Memory> memory, Mapping::Sharing sharing,
                                           std::optional<Picking> picking) {
  if (model_id.empty()) {
    return fail(Code::kInvalidArgument,
                "model_id is empty; name the model and its weights, so that peers can compare");
  }
  if (picking ? !layout.adopts_memory() : layout.needs_host_to_pick()) {
    return fail(Code::kInvalidArgument, "{}",
                picking ? "a host that picks the pages must give the planes' bases"
                        : "windows and overlaid groups need host_picks_pages");
  }
  if (const uint64_t room = layout.token_capacity(picking ? picking->reserved_pages : 0);
      room < limits.pool_tokens()) {
    return fail(Code::kInvalidArgument, "pool_tokens is {}, but the layout's pages hold {}",
                limits.pool_tokens(), room);
  }
  std::shared_ptr<Pool> pool(
      new Pool(std::move(layout), std::move(limits), std::move(model_id), std::move(memory)));
  KVSAFE_TRY(pool->memory_->attach(pool->layout_));
  if (!pool->layout_.adopts_memory()) {
    KVSAFE_ASSIGN(pool->allocation_,
                  Mapping::allocate(pool->layout_.bytes_to_allocate(),
                                    fmt::format("a pool of {} tokens", pool->limits_.pool_tokens()),
                                    sharing));
    pool->layout_.place_at(pool->allocation_.data());
  }
  pool->picking_ = picking;
  Ledger& ledger = pool->ledger_;
  ledger.sets.reserve(pool->layout_.set_count());  // Residents point into it.
  for (const Group& group : std::span(pool->layout_.groups()).first(pool->layout_.set_count())) {
    KVSAFE_ASSIGN(PageSet set,
                  PageSet::make(group.page_count, !picking, pool->memory_->mirrors_tags()));
    ledger.sets.push_back(std::move(set));
    ledger.counts.total += group.page_count - pool->reserved_pages();
    if (picking) {
      ledger.residents.emplace_back(ledger.sets.back(), picking->reserved_pages, ledger.counts);
    }
  }
  return pool;
}

uint64_t Pool::size_bytes(const Layout& layout) {
  uint64_t total = layout.bytes_to_allocate();
  for (const Group& group : layout.groups()) total += PageSet::size_bytes(group.page_count);
  return total;
}

Status Pool::add_offload_tier(uint64_t token_count) {
  KVSAFE_ASSIGN(offload_tier_, OffloadTier::create(layout_, token_count, *memory_));
  return {};
}

Result<Lease> Pool::claim(Accepted&& accepted, uint64_t position_count, const SharedPages& prefix) {
  invariant(accepted.prompt() != nullptr, "an admission is exchanged once");
  auto holding = std::make_shared<Holding>(shared_from_this(), accepted.prompt());
  KVSAFE_TRY(holding->adopt(prefix));
  if (!picking_) KVSAFE_TRY(holding->grow(position_count));
  const Accepted spent = std::move(accepted);
  return Lease(std::move(holding));
}

Result<Lease> Pool::admit(Prompt prompt) {
  const uint64_t token_count = prompt.tokens.size();
  return std::visit(
      Match{[](Rejected&& rejected) -> Result<Lease> { return fail(rejected.why); },
            [&](Accepted&& accepted) { return claim(std::move(accepted), token_count); }},
      Gate(limits_).admit(std::move(prompt)));
}

std::vector<uint32_t> Pool::find_free_pages(size_t group, uint64_t count) const {
  const std::lock_guard lock(ledger_.mutex);
  return ledger_.residents.at(layout_.set_of(group)).find_free(count);
}

PageCounts Pool::counts() const {
  const std::lock_guard lock(ledger_.mutex);
  PageCounts counts = ledger_.counts;
  if (picking_) return counts;
  counts.cached = ledger_.idle_pages.size() * ledger_.sets.size();
  counts.in_use = counts.total - counts.cached;
  for (const PageSet& set : ledger_.sets) counts.in_use -= set.free_count();
  return counts;
}

void Pool::give_up_memory() {
  const std::lock_guard lock(zeroing_);
  has_given_up_memory_ = true;
}

void Pool::zero(Slots slots) {
  const std::lock_guard lock(zeroing_);
  if (!has_given_up_memory_) memory_->fill(std::move(slots), std::byte{0}, nullptr);
}

uint64_t Pool::free_page_count() const {
  const std::lock_guard lock(ledger_.mutex);
  return ledger_.sets.front().free_count();
}

uint64_t Pool::idle_page_count() const {
  const std::lock_guard lock(ledger_.mutex);
  return ledger_.idle_pages.size();
}

SharedPage* Pool::oldest_idle_page() const {
  const std::lock_guard lock(ledger_.mutex);
  return ledger_.idle_pages.empty() ? nullptr : ledger_.idle_pages.front();
}

Tag Pool::tag_of(size_t group, PageIndex page) const {
  invariant(static_cast<uint64_t>(page) < layout_.groups().at(group).page_count,
            "the page is the pool's");
  const std::lock_guard lock(ledger_.mutex);
  return ledger_.sets[layout_.set_of(group)].tag(page);
}

uint64_t Pool::changed_tag_count(size_t set) const {
  const std::lock_guard lock(ledger_.mutex);
  return ledger_.sets[set].changed_count();
}

Status Pool::audit() const {
  const std::lock_guard lock(ledger_.mutex);
  for (size_t set = 0; set < ledger_.sets.size(); ++set) {
    KVSAFE_TRY(picking_ ? ledger_.residents[set].audit() : ledger_.sets[set].audit());
  }
  return {};
}

}  // namespace kvsafe
