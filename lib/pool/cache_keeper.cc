#include "pool/cache_keeper.h"

#include <algorithm>

#include "base/invariant.h"
#include "pool/holding.h"
#include "pool/intake.h"

namespace kvsafe {

struct CacheKeeper::Restoring {
  struct Page {
    std::shared_ptr<const OffloadedPage> copy;
    std::shared_ptr<Arrival> arrival;
    Status verdict;
  };

  Lease& lease;
  Ready ready;
  std::vector<Page> pages;
  Range slice;  // The pages that are on their way.
  uint64_t awaited_count = 0;
};

struct CacheKeeper::Job {
  uint64_t stored_count() const { return holding->shared_pages().size(); }
  // Purged pages are sealed too, since only a shared page can be zeroed as it is freed.
  bool leaves_nothing() const { return realm->is_private() && !is_purged; }

  RequestId id;
  std::shared_ptr<Holding> holding;
  std::shared_ptr<const Realm> realm;
  std::shared_ptr<const std::string> tenant;
  // Marks keep an entry, and the labels of those before it, in the tree.
  PrefixCache::Entry* last = nullptr;  // That of its last shared page.
  PrefixCache::Entry* goal = nullptr;  // That of the last page that it found.
  std::unique_ptr<Restoring> restoring;
  std::map<uint64_t, std::shared_ptr<const Seal>> early_seals;  // By their first position.
  bool is_sealing = false;
  bool is_closed = false;
  bool is_purged = false;
};

void CacheKeeper::open(RequestId id, Lease& lease, PrefixCache::Hit hit, Ready ready) {
  const uint64_t position_count = hit.resident.size() * lease.pool().layout().page_tokens();
  const auto job = std::make_shared<Job>(
      Job{id, lease.holding_, std::make_shared<const Realm>(Realm::of(lease.prompt()).value()),
          std::make_shared<const std::string>(lease.prompt().scope.tenant)});
  move_mark(job->last, hit.last_resident);
  move_mark(job->goal, hit.last);
  finish(id);  // An earlier lease's.
  jobs_.emplace(id, job);
  if (hit.offloaded.empty()) return ready(position_count);

  job->restoring = std::make_unique<Restoring>(Restoring{lease, std::move(ready)});
  for (auto& copy : hit.offloaded) job->restoring->pages.push_back({std::move(copy)});
  restore_slice(job);
}

void CacheKeeper::restore_slice(const std::shared_ptr<Job>& job) {
  Restoring& restoring = *job->restoring;
  Range& slice = restoring.slice;
  slice = {slice.end,
           std::min(slice.end + cache_.pool_.layout().slice_pages(), restoring.pages.size())};
  restoring.awaited_count = slice.size();
  for (size_t index = slice.begin; index < slice.end; ++index) restore_page(job, index);
}

// It arrives as KV from a peer does: hashed where attention will read it, while it is still in the
// processor's cache, and unreadable until that matches.
void CacheKeeper::restore_page(const std::shared_ptr<Job>& job, size_t index) {
  Restoring& restoring = *job->restoring;
  Restoring::Page& page = restoring.pages[index];
  const Layout& layout = cache_.pool_.layout();
  const Region region = layout.page_region(job->stored_count() + index - restoring.slice.begin);
  page.arrival = Arrival::begin(restoring.lease, region).value();
  Manifest manifest = Manifest::bind(page.arrival->binding(), region, layout.block_tokens(),
                                     page.copy->record.digests);
  Completion<> done = loop_.completion([this, ref = JobRef(job), index](Status verdict) {
    const auto alive = ref.lock();
    if (!alive || !alive->restoring) return;
    alive->restoring->pages[index].verdict = std::move(verdict);
    if (--alive->restoring->awaited_count == 0) commit_restored(alive);
  });
  auto intake = std::make_shared<Intake>(page.arrival, region);
  Slots slots = intake->begin_landing();
  cache_.pool_.memory().scatter(
      std::move(slots), page.copy->slot->buffer(), nullptr,
      [intake = std::move(intake), checksums = std::move(manifest.checksums),
       done = std::move(done)](const Status& copied) mutable {
        if (copied) return Intake::verify(std::move(intake), std::move(checksums), std::move(done));
        intake.reset();
        done(copied);
      });
}

void CacheKeeper::commit_restored(const std::shared_ptr<Job>& job) {
  Restoring& restoring = *job->restoring;
  Status result;
  for (size_t index = restoring.slice.begin; result && index < restoring.slice.end; ++index) {
    const Restoring::Page page = std::move(restoring.pages[index]);
    result = [&]() -> Status {
      KVSAFE_TRY(page.verdict);
      KVSAFE_TRY(job->holding->check_is_next(*page.copy->record.label));
      KVSAFE_TRY(page.arrival->commit());
      const PageRecord& record = page.copy->record;
      return store_next(*job, record.digests, record.tenant, page.copy->slot->is_doomed());
    }();
    if (!result) cache_.drop_if_held(*page.copy);
    restored_count_ += result ? 1 : 0;
  }
  if (result && restoring.slice.end < restoring.pages.size()) return restore_slice(job);
  const Ready ready = std::move(restoring.ready);
  job->restoring.reset();
  ready(result.map([&] { return job->holding->readable_count(); }));
}

// As a later task, so that it delays no token.
void CacheKeeper::store_written(RequestId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || found->second->realm->is_private()) return;
  loop_.post([this, ref = JobRef(found->second)] {
    if (const auto job = ref.lock()) seal_slice(job);
  });
}

void CacheKeeper::store_sealed(RequestId id, std::shared_ptr<const Seal> seal) {
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && !found->second->realm->is_private()) {
    store(*found->second, std::move(seal));
  }
}

void CacheKeeper::seal_slice(const std::shared_ptr<Job>& job) {
  if (job->is_sealing) return;
  const Layout& layout = cache_.pool_.layout();
  const uint64_t page_tokens = layout.page_tokens();
  const uint64_t first = job->stored_count();
  const uint64_t end =
      std::min(first + layout.slice_pages(), job->holding->readable_count() / page_tokens);
  if (first >= end) {
    if (job->is_closed) finish(job->id);
    return;
  }
  using Sealed = std::shared_ptr<const Seal>;
  job->is_sealing = true;
  const Status started = Seal::create(
      job->holding, layout.all_planes({first * page_tokens, end * page_tokens}), nullptr,
      loop_.completion<Sealed>([this, ref = JobRef(job)](Result<Sealed> seal) {
        const auto alive = ref.lock();
        if (!alive) return;
        if (!seal) return finish(alive->id);
        alive->is_sealing = false;
        store(*alive, std::move(*seal));
        seal_slice(alive);
      }));
  invariant(started.has_value(), "full pages that are readable can be sealed");
}

void CacheKeeper::store(Job& job, std::shared_ptr<const Seal> seal) {
  const Layout& layout = cache_.pool_.layout();
  job.early_seals[seal->region().positions.begin] = seal;
  while (!job.early_seals.empty() &&
         job.early_seals.begin()->first <= job.stored_count() * layout.page_tokens()) {
    seal = std::move(job.early_seals.extract(job.early_seals.begin()).mapped());
    while (seal->has_part(layout.page_region(job.stored_count()))) {
      const Status stored = store_next(job, seal->digests(layout.page_region(job.stored_count())),
                                       job.tenant, job.is_purged);
      invariant(stored.has_value(), "a lease's own tokens match the labels made of them");
    }
  }
}

Status CacheKeeper::store_next(Job& job, std::vector<uint64_t> digests,
                               std::shared_ptr<const std::string> tenant, bool is_purged) {
  Holding& holding = *job.holding;
  PrefixCache::Entry& entry =
      cache_.tree_.find_or_add(job.realm, job.last, holding.tokens_of_page(job.stored_count()));
  KVSAFE_TRY(holding.share_next({entry.label, std::move(tenant), std::move(digests)}));
  move_mark(job.last, &entry);
  if (is_purged) {
    holding.shared_pages().back()->zero_when_freed();
  } else {
    cache_.put(entry, holding.shared_pages().back());
  }
  return {};
}

void CacheKeeper::move_mark(PrefixCache::Entry*& mark, PrefixCache::Entry* entry) {
  if (entry) ++entry->user_count;
  if (mark) --mark->user_count;
  cache_.tree_.prune(std::exchange(mark, entry));
}

void CacheKeeper::close(RequestId id, Keep keep) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  const std::shared_ptr<Job> job = found->second;
  job->restoring.reset();
  job->is_closed = true;
  if (keep == Keep::kNothing) {
    cache_.drop_chain(job->last);
    for (const auto& page : job->holding->shared_pages()) page->retire();
    return finish(id);
  }
  if (keep == Keep::kShared && job->leaves_nothing()) return finish(id);
  seal_slice(job);
}

void CacheKeeper::forget(RequestId id) {
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && found->second->leaves_nothing()) finish(id);
  cache_.drop_chain(cache_.tree_.find_last(Realm::of(id)));
}

// Requests that computed the same page at once each have their own, and the cache took the first.
// If that has since been evicted, this one's takes its place.
void CacheKeeper::finish(RequestId id) {
  const auto found = jobs_.extract(id);
  if (!found) return;
  Job& job = *found.mapped();
  auto page = job.holding->shared_pages().rbegin();
  for (PrefixCache::Entry* entry = job.last; entry; entry = entry->parent, ++page) {
    if (!(*page)->is_retired()) cache_.put(*entry, *page);
  }
  move_mark(job.last, nullptr);
  move_mark(job.goal, nullptr);
}

void CacheKeeper::purge(std::string_view tenant) {
  for (const auto& [id, job] : jobs_) {
    job->is_purged |= *job->tenant == tenant;
    for (const auto& page : job->holding->shared_pages()) {
      if (*page->record().tenant == tenant) page->zero_when_freed();
    }
    if (!job->restoring) continue;
    for (const Restoring::Page& page : job->restoring->pages) {
      if (page.copy && *page.copy->record.tenant == tenant) page.copy->slot->zero_when_freed();
    }
  }
  cache_.purge(tenant);
}

}  // namespace kvsafe
