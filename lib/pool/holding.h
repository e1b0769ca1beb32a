#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/hash.h"
#include "pool/ledger.h"
#include "pool/memory.h"
#include "pool/page_table.h"
#include "pool/shared_page.h"
#include "pool/uses.h"
#include "pool/write_record.h"

namespace kvsafe {

// One request's pages and what is known of their slots; private to this folder. Its Lease and all
// its pins own it together, and a page comes back only when no pin can touch it. That makes it the
// home of the lifetime guarantee.
class Holding : public std::enable_shared_from_this<Holding> {
 public:
  Holding(std::shared_ptr<Pool> pool, std::shared_ptr<const Prompt> prompt);
  Holding(const Holding&) = delete;
  ~Holding();

  Pool& pool() const { return *pool_; }
  const Prompt& prompt() const { return *prompt_; }
  Hash128 binding() const;

  // The tokens after the prompt, and all that uses them, belong to a node's own thread.
  void expect_reply(uint64_t token_count);
  void extend(Token token) { reply_.push_back(token); }
  std::span<const Token> reply() const { return reply_; }
  // Empty unless the prompt and the reply fill that page.
  std::vector<Token> tokens_of_page(uint64_t ordinal) const;

  Status adopt(const SharedPages& prefix);
  Status grow(uint64_t position_count);
  Status truncate(uint64_t position_count);

  // Its first pages: those that it adopted, and then those that it has handed over.
  const SharedPages& shared_pages() const { return shared_; }
  // Whether `label` is that of the page after those.
  Status check_is_next(const Label& label) const;
  // Hands that page over, which is written and sealed.
  Status share_next(PageRecord record);
  // How many positions, from the first, are readable in every plane.
  uint64_t readable_count() const;

  // The request is over, and its pages count as quarantined until the last pin goes.
  void end() noexcept;

  uint64_t position_count() const;
  uint64_t page_count(size_t group) const;
  uint64_t expected_page_count() const;
  void append_pages(size_t group, Range ordinals, std::vector<uint32_t>& table) const;
  Status check(size_t group, std::span<const uint32_t> table, uint64_t readable,
               const ComingWrites* coming) const;
  Range expect(size_t group, std::vector<OwnerRun>& owners) const;
  Status check_holds(const Region& region) const;

  // For Memory::follow_writes(): itself or, if a host has given it others' pages, null.
  Pin writers() const;

  // As those of Uses. Closing and ending also unreserve a region.
  Uses::Id begin_use(const Region& region, bool is_open);
  void close_use(Uses::Id use, const Region& reserved) noexcept;
  void end_use(Uses::Id use, const Region& reserved) noexcept;

  // A writer's first commit reaches at least `first_end`.
  Status check_writable(const Region& region, uint64_t first_end) const;
  // Each keeps writers out until unreserve(). The first fails unless the slots are writable. The
  // second fails unless they are written, and returns what it has reserved, which may be nothing.
  Status reserve_for_writing(const Region& region, uint64_t first_end);
  Result<Region> reserve_for_sealing(const Region& region);
  void unreserve(const Region& region) noexcept;
  void mark_written(const Region& region);
  // For writes from `position` on that were reserved, and never began.
  void forget_attempts(uint64_t position) noexcept;

  // The page that a write of `region` starts but does not fill. Empty if there is none.
  Range unfilled_page(const Region& region) const;
  // What unwritten slots are set to. It can change only while nothing is written.
  std::byte blank() const;
  void set_blank(std::byte value);

  Slots resolve(const Region& region, Pin pin) const;
  // Of the pages that `region` starts, those that may still have another scope's bytes.
  std::vector<Slots> resolve_foreign(const Region& region, const Pin& pin) const;

 private:
  friend class Picker;

  // These need the ledger's lock.
  Status check_bounds(const Region& region) const;
  Status check_adopted_are_written(const Region& region) const;
  Status check_can_truncate(const PageTable& table, uint64_t position_count) const;
  std::span<const PageTable> tables_in(const Region& region) const;
  void free_picked_pages() noexcept;
  uint64_t private_page_count() const;
  void add_shared(std::shared_ptr<SharedPage> page) noexcept;

  const std::shared_ptr<Pool> pool_;
  const std::shared_ptr<const Prompt> prompt_;
  const Layout& layout_;
  Ledger& ledger_;
  mutable std::once_flag hashed_;
  mutable Hash128 binding_;

  std::vector<PageTable> tables_;
  SharedPages shared_;              // The first pages of every table, in a node's pool.
  std::optional<Lineage> lineage_;  // If the host picks the pages.
  Uses uses_;
  WriteRecord writes_;

  std::vector<Token> reply_;
  std::byte blank_{0};
  bool ended_ = false;
};

}  // namespace kvsafe
