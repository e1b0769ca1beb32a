#include "pool/residents.h"

namespace kvsafe {

std::vector<uint32_t> Residents::find_free(uint64_t count) const {
  std::vector<uint32_t> found;
  for (uint64_t page = residents_.size(); page-- > reserved_count_ && found.size() < count;) {
    if (residents_[page].holder_count == 0) found.push_back(static_cast<uint32_t>(page));
  }
  return found;
}

Status Residents::check_is_usable(uint32_t page) const {
  if (page >= reserved_count_ && page < residents_.size()) return {};
  return fail(Code::kOwnership, "page {} is reserved or out of range; leases may hold {} to {}",
              page, reserved_count_, residents_.size() - 1);
}

// Each page is marked as it passes, so one that is listed twice fails as a held one does.
Status Residents::hold_free(std::span<const uint32_t> pages) {
  for (size_t index = 0; index < pages.size(); ++index) {
    const uint32_t page = pages[index];
    if (page >= reserved_count_ && page < residents_.size() && residents_[page].holder_count == 0) {
      residents_[page].holder_count = residents_[page].live_count = 1;
      continue;
    }
    const bool is_live = page < residents_.size() && residents_[page].live_count != 0;
    for (const uint32_t held : pages.first(index)) {
      residents_[held].holder_count = residents_[held].live_count = 0;
    }
    KVSAFE_TRY(check_is_usable(page));
    if (!is_live) {
      return fail(Code::kPoolFull, "page {} is quarantined: a pin still holds it; retry later",
                  page);
    }
    return fail(Code::kOwnership, "page {} is not free: a lease holds it, or it is listed twice",
                page);
  }
  counts_.in_use += pages.size();
  counts_.allocated_total += pages.size();
  return {};
}

// Another group's planes may cover other bytes of the page, so its residue counts as foreign.
void Residents::settle(PageIndex page, const Tag& tag, size_t group, const Lineage& lineage,
                       uint64_t end_position) noexcept {
  Resident& resident = at(page);
  counts_.cached -= std::exchange(resident.is_cached, false) ? 1 : 0;
  resident.is_foreign |=
      !resident.segment || resident.group != group || !lineage.has_realm_of(*resident.segment);
  resident.segment = lineage.segment_ending(end_position);
  resident.ordinal = tag.ordinal;
  resident.group = static_cast<uint16_t>(group);
  tags_->change_tag(page) = tag;
}

void Residents::share(PageIndex page, const Tag& revived) noexcept {
  Resident& resident = at(page);
  if (std::exchange(resident.is_cached, false)) {
    tags_->change_tag(page) = revived;
    --counts_.cached;
    ++counts_.in_use;
  } else if (resident.live_count == 0) {
    --counts_.quarantined;
  }
  ++resident.holder_count;
  ++resident.live_count;
}

void Residents::give_up(PageIndex page) noexcept {
  if (--at(page).live_count == 0) ++counts_.quarantined;
}

void Residents::let_go(PageIndex page, uint64_t page_tokens) noexcept {
  Resident& resident = at(page);
  if (--resident.holder_count != 0) return;
  if (!resident.segment->realm) resident.segment.reset();
  resident.is_cached = resident.segment && tags_->tag(page).written == page_tokens;
  tags_->change_tag(page) = {};
  counts_.cached += resident.is_cached ? 1 : 0;
  --counts_.quarantined;
  --counts_.in_use;
}

Status Residents::audit() const {
  for (uint64_t page = 0; page < residents_.size(); ++page) {
    const Resident& resident = residents_[page];
    const Owner owner = tags_->tags()[page].owner;
    if ((resident.holder_count == 0) != (owner == Owner::kNobody) ||
        resident.live_count > resident.holder_count) {
      return fail(Code::kInternal, "page {} has {} holders, {} of them live, and owner {}", page,
                  resident.holder_count, resident.live_count, static_cast<uint64_t>(owner));
    }
  }
  return {};
}

}  // namespace kvsafe
