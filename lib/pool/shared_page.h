#pragma once

#include <list>
#include <memory>
#include <vector>

#include "pool/label.h"
#include "pool/memory.h"
#include "pool/page_set.h"

namespace kvsafe {

class Pool;

// One full, sealed page, in every group. It is read-only, any number of leases may hold it, and it
// is freed with its last reference, on any thread. It keeps the tag of the lease that wrote it:
// no other page will ever have that owner and ordinal.
class SharedPage : public std::enable_shared_from_this<SharedPage> {
 public:
  SharedPage(std::shared_ptr<Pool> pool, uint64_t ordinal, PageRecord record);
  SharedPage(const SharedPage&) = delete;
  ~SharedPage();

  const PageRecord& record() const { return record_; }
  // They pin it.
  Slots slots();

  // A page that is cached, and that no lease holds, is in the ledger's list of idle pages.
  void set_cached(bool is_cached) noexcept;
  bool is_idle() const;
  // Moves an idle page to the end of that list.
  void touch() noexcept;

  // For the cache's thread. A retired page never enters the cache again, and the second retires it.
  void retire() { is_retired_ = true; }
  void zero_when_freed();
  bool is_retired() const { return is_retired_; }

 private:
  friend class Holding;

  // These need the ledger's lock.
  void hold() noexcept;
  void let_go() noexcept;
  void relist() noexcept;

  const std::shared_ptr<Pool> pool_;
  const uint64_t ordinal_;
  const PageRecord record_;
  Owner owner_ = Owner::kNobody;
  std::vector<PageIndex> pages_;  // One for each group, once the page has been handed over.

  uint64_t holder_count_ = 0;
  bool is_cached_ = false;
  bool is_retired_ = false;
  std::list<SharedPage*> listing_{this};  // Empty while it is idle, so listing cannot fail.
  const std::list<SharedPage*>::iterator place_ = listing_.begin();
  std::shared_ptr<SharedPage> heir_;  // Takes the pages over, and pins them while they are zeroed.
};

using SharedPages = std::vector<std::shared_ptr<SharedPage>>;

}  // namespace kvsafe
