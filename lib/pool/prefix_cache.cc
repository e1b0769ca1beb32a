#include "pool/prefix_cache.h"

#include "base/invariant.h"

namespace kvsafe {

PrefixCache::Hit PrefixCache::find(const Prompt& prompt) {
  Hit hit;
  const std::optional<Realm> realm = Realm::of(prompt);
  if (!realm) return hit;
  const uint64_t page_tokens = pool_.layout().page_tokens();
  Entry* last = nullptr;
  for (auto rest = std::span(prompt.tokens); rest.size() > page_tokens;
       rest = rest.subspan(page_tokens)) {
    Entry* entry = tree_.find(*realm, last, rest.first(page_tokens));
    if (!entry) break;
    if (entry->page && hit.offloaded.empty()) {
      hit.resident.push_back(entry->page);
      hit.idle_count += entry->page->is_idle() ? 1 : 0;
      hit.last_resident = entry;
    } else if (entry->copy && entry->copy->has_landed) {
      hit.offloaded.push_back(entry->copy);
    } else {
      hit.is_moving = entry->copy != nullptr;
      break;
    }
    last = entry;
  }
  hit.last = last;
  // From the last, so that each page still goes before those that it needs.
  for (; last; last = last->parent) {
    if (last->page) {
      last->page->touch();
    } else {
      copies_.splice(copies_.end(), copies_, last->copy_place);
    }
  }
  return hit;
}

void PrefixCache::make_room(uint64_t page_count) {
  while (pool_.free_page_count() + leaving_.size() < page_count &&
         leaving_.size() < pool_.layout().slice_pages()) {
    const SharedPage* oldest = pool_.oldest_idle_page();
    if (!oldest) return;
    Entry* entry = tree_.find(*oldest->record().label);
    invariant(entry && entry->page.get() == oldest, "an idle page is in the cache");
    evict(*entry);
  }
}

// The copy pins the page and the slot, so neither can be reused under it, whatever befalls the
// entry.
void PrefixCache::evict(Entry& entry) {
  ++totals_.evicted;
  auto slot = take_slot();
  if (!slot) return drop(entry);
  const auto copy =
      std::make_shared<OffloadedPage>(OffloadedPage{entry.page->record(), std::move(slot)});
  const auto leaving = leaving_.insert(entry.page).first;
  entry.copy_place = copies_.insert(copies_.end(), &entry);
  entry.copy = copy;
  std::exchange(entry.page, nullptr)->set_cached(false);
  pool_.memory().gather((*leaving)->slots(), copy->slot->buffer(), nullptr,
                        loop_.completion([this, copy, leaving](const Status& copied) {
                          copy->has_landed = copied.has_value();
                          totals_.offloaded += copied ? 1 : 0;
                          if (!copied) drop_if_held(*copy);
                          leaving_.erase(leaving);
                        }));
}

// A copy that is being restored keeps its slot, so this may find none.
std::shared_ptr<OffloadTier::Slot> PrefixCache::take_slot() {
  OffloadTier* tier = pool_.offload_tier();
  if (!tier) return nullptr;
  if (tier->used_count() == tier->slot_count() && !copies_.empty()) drop(*copies_.front());
  return tier->take();
}

void PrefixCache::purge(std::string_view tenant) {
  const bool was_purging = is_purging();
  for (const auto& page : leaving_) {
    if (*page->record().tenant == tenant) page->zero_when_freed();
  }
  tree_.for_each([&](Entry& entry) {
    if (entry.page && *entry.page->record().tenant == tenant) {
      entry.page->zero_when_freed();
      doomed_.push_back(entry.page);
    } else if (entry.copy && *entry.copy->record.tenant == tenant) {
      entry.copy->slot->zero_when_freed();
      doomed_.push_back(entry.copy->slot);
    } else {
      return;
    }
    ++totals_.purged;
    drop(entry);
  });
  if (!was_purging) free_doomed();
}

void PrefixCache::free_doomed() {
  for (uint64_t left = pool_.layout().slice_pages(); left > 0 && is_purging(); --left) {
    doomed_.pop_front();
  }
  if (is_purging()) loop_.post([this] { free_doomed(); });
}

void PrefixCache::put(Entry& entry, const std::shared_ptr<SharedPage>& page) {
  if (entry.page) return;
  const bool is_new = !entry.copy;
  forget_copy(entry);
  entry.page = page;
  page->set_cached(true);
  totals_.stored += is_new ? 1 : 0;
  if (is_new) announce(Notice::Kind::kPageStored, entry);
}

void PrefixCache::clear(Entry& entry) {
  if (!entry.has_page()) return;
  if (entry.page) std::exchange(entry.page, nullptr)->set_cached(false);
  forget_copy(entry);
  announce(Notice::Kind::kPageRemoved, entry);
}

void PrefixCache::drop(Entry& entry) {
  clear(entry);
  tree_.prune(&entry);
}

void PrefixCache::drop_if_held(const OffloadedPage& copy) {
  Entry* entry = tree_.find(*copy.record.label);
  if (entry && entry->copy.get() == &copy) drop(*entry);
}

void PrefixCache::drop_chain(Entry* last) {
  for (Entry* entry = last; entry; entry = entry->parent) clear(*entry);
  tree_.prune(last);
}

void PrefixCache::forget_copy(Entry& entry) {
  if (std::exchange(entry.copy, nullptr)) copies_.erase(entry.copy_place);
}

void PrefixCache::announce(Notice::Kind kind, const Entry& entry) const {
  if (!notices_ || entry.label->realm->is_private()) return;
  notices_->post({kind, entry.label->hash, entry.parent ? entry.parent->label->hash : 0});
}

}  // namespace kvsafe
