#include "pool/uses.h"

#include <algorithm>

#include "pool/write_record.h"

namespace kvsafe {

void Uses::end(Id id) noexcept {
  if (uses_.erase(id) == 0) return;
  for (auto next = retired_.end(); next != retired_.begin() && std::prev(next)->last_use >= id;) {
    if (free_if_unused(*--next)) next = retired_.erase(next);
  }
}

Status Uses::check_none_is_open(const Region& region) const {
  for (const auto& [id, use] : uses_) {
    if (use.is_open) KVSAFE_TRY(check_clear_of({&use.region, 1}, region));
  }
  return {};
}

void Uses::retire(std::list<Retired> given_up) noexcept {
  given_up.remove_if([](const Retired& retired) { return retired.pages.empty(); });
  for (Retired& retired : given_up) {
    retired.last_use = Id{last_id_};
    for (const PageIndex page : retired.pages) retired.table->residents->give_up(page);
  }
  given_up.remove_if([&](const Retired& retired) { return free_if_unused(retired); });
  retired_.splice(retired_.end(), given_up);
}

bool Uses::free_if_unused(const Retired& retired) noexcept {
  const PageTable& table = *retired.table;
  const Region region = table.group->region(table.group->positions_of(retired.ordinals));
  if (std::any_of(uses_.begin(), uses_.upper_bound(retired.last_use),
                  [&](const auto& use) { return use.second.region.overlaps(region); })) {
    return false;
  }
  for (const PageIndex page : retired.pages) {
    table.residents->let_go(page, table.group->page_tokens);
  }
  return true;
}

}  // namespace kvsafe
