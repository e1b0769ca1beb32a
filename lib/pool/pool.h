#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/mapping.h"
#include "pool/format.h"
#include "pool/layout.h"
#include "pool/lease.h"
#include "pool/ledger.h"
#include "pool/memory.h"
#include "pool/offload_tier.h"
#include "pool/shared_page.h"
#include "request/admission.h"

namespace kvsafe {

inline constexpr size_t kMaxModelIdBytes = 1024;

// Pages, and the record of who holds them. Thread-safe. Leases and pins keep it alive.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  // For a host whose own allocator picks the pages.
  struct Picking {
    uint64_t reserved_pages;
  };

  // Allocates the pages unless the layout brings its own. The layout holds `limits`' tokens.
  static Result<std::shared_ptr<Pool>> create(Layout layout, Limits limits, std::string model_id,
                                              std::unique_ptr<Memory> memory = make_host_memory(),
                                              Mapping::Sharing sharing = Mapping::Sharing::kNone,
                                              std::optional<Picking> picking = {});
  // What create() allocates for a layout that brings no memory.
  static uint64_t size_bytes(const Layout& layout);

  const Layout& layout() const { return layout_; }
  const Limits& limits() const { return limits_; }
  const Format& format() const { return format_; }
  Memory& memory() const { return *memory_; }
  bool host_picks_pages() const { return picking_.has_value(); }
  uint64_t reserved_pages() const { return picking_ ? picking_->reserved_pages : 0; }
  // Empty if the layout brought its own, or the pages are on a device.
  const Mapping& allocation() const { return allocation_; }

  // Keeps `token` until all else of the pool is destroyed. Call it before the pool is in use.
  void keep_to_the_end(std::shared_ptr<const void> token) { last_to_go_ = std::move(token); }

  // The host is about to free what the layout brought, so purged pages go unzeroed from now on.
  void give_up_memory();

  // Call it before the pool is in use.
  Status add_offload_tier(uint64_t token_count);
  // Null if it has none.
  OffloadTier* offload_tier() const { return offload_tier_.get(); }

  // Exchanges an accepted request for pages that hold `position_count` positions, all or none.
  // The first pages are `prefix`, if that is this request's own. `accepted` survives a failure.
  Result<Lease> claim(Accepted&& accepted, uint64_t position_count, const SharedPages& prefix = {});
  // For a host of the KV layer: admits a prompt and, unless it picks them, claims its pages.
  Result<Lease> admit(Prompt prompt);
  // If it does: the highest free pages, or all of them if there are fewer.
  std::vector<uint32_t> find_free_pages(size_t group, uint64_t count) const;

  // `task` runs once, on any thread, when pages next come back or fall idle, unless another has
  // replaced it. A destructor runs it, so it must not throw.
  void when_pages_freed(Task task) { ledger_.exchange_watcher(std::move(task)); }

  // Makes a run of checks or commits on this thread cheaper, by locking once for them all. Until
  // it is released, drop no lease or pin, and start nothing on the memory.
  [[nodiscard]] auto lock_ledger() const { return std::unique_lock(ledger_.mutex); }

  PageCounts counts() const;
  // In each group.
  uint64_t free_page_count() const;
  uint64_t idle_page_count() const;
  // The least recently used, or null. Only the cache that holds it may ask.
  SharedPage* oldest_idle_page() const;

  Tag tag_of(size_t group, PageIndex page) const;

  // For a memory that mirrors the tags. Only one thread at a time may count and then take them.
  uint64_t changed_tag_count(size_t set) const;
  template <typename Visit>
  void take_changed_tags(size_t set, uint64_t count, Visit visit) {
    const std::lock_guard lock(ledger_.mutex);
    for (; count > 0; --count) {
      const PageIndex page = ledger_.sets[set].take_changed();
      visit(page, ledger_.sets[set].tag(page));
    }
  }

  // Checks page by page that each is either free once, or tagged, and that only its owner ever
  // freed it. Totals can balance while a page has two owners.
  Status audit() const;

 private:
  friend class Holding;
  friend class SharedPage;

  Pool(Layout layout, Limits limits, std::string model_id, std::unique_ptr<Memory> memory)
      : layout_(std::move(layout)),
        limits_(std::move(limits)),
        format_(Format::of(layout_, std::move(model_id))),
        memory_(std::move(memory)) {}

  // For a page's destructor, which can outlive the node.
  void zero(Slots slots);

  std::shared_ptr<const void> last_to_go_;
  Layout layout_;
  Limits limits_;
  Format format_;
  std::optional<Picking> picking_;
  Mapping allocation_;
  std::unique_ptr<Memory> memory_;
  std::mutex zeroing_;
  bool has_given_up_memory_ = false;
  std::shared_ptr<OffloadTier> offload_tier_;
  Ledger ledger_;
};

}  // namespace kvsafe
