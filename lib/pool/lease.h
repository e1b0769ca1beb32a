#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/hash.h"
#include "pool/appender.h"
#include "pool/memory.h"
#include "pool/page_table.h"
#include "request/prompt.h"

namespace kvsafe {

class Holding;
class Reservation;

// The sole right to write some unwritten slots. If it is dropped they stay unreadable.
class WritePin {
 public:
  const Region& region() const;
  // Keeps the pages from reuse, and other writers out of the region.
  Pin share() const;
  // As Lease::pin().
  Pin lease_pin() const;

  // As commit(), for some planes. The pin stays.
  void advance(Range planes);
  // The writer has stopped, and the slots hold this request's KV: they become readable. If this
  // throws, nothing has changed.
  void commit() &&;

  WritePin(WritePin&&) = default;
  WritePin& operator=(WritePin&&) = default;

 private:
  friend class Lease;
  friend class Arrival;
  explicit WritePin(std::shared_ptr<Reservation> reservation)
      : reservation_(std::move(reservation)) {}

  std::shared_ptr<Reservation> reservation_;
};

// One admitted request's pages. Destroying it ends the request; the pages come back once every
// pin has gone too. Thread-safe.
class Lease {
 public:
  enum class Writer : bool { kKernel, kTransfer };

  Lease(Lease&&) = default;
  Lease& operator=(Lease other) noexcept;
  ~Lease();

  Pool& pool() const;
  const Prompt& prompt() const;
  Hash128 binding() const;

  // Claims pages until it holds `position_count` positions, all or none.
  Status grow(uint64_t position_count);
  // Makes the later positions unwritten again.
  Status truncate(uint64_t position_count);

  // For a scheduler, on its own thread: the tokens that follow the prompt. They are what it feeds
  // the runner, and what the cache knows their pages by.
  void expect_reply(uint64_t token_count);  // So that as many need no allocation.
  void extend(Token token);
  std::span<const Token> reply() const;

  uint64_t position_count() const;
  uint64_t page_count(size_t group = 0) const;
  uint64_t expected_page_count() const;  // With the reply that it expects.
  // Appends some of a group's page numbers to a table, for a kernel.
  void append_pages(size_t group, Range ordinals, std::vector<uint32_t>& table) const;

  // Whether a kernel may use `table`: each page is tagged as this request's, at that place, and
  // the first `readable` positions are written.
  Status check(size_t group, std::span<const uint32_t> table, uint64_t readable,
               const ComingWrites* coming = nullptr) const;
  // For a device that checks the tags itself: appends the owners that check() expects, which change
  // only if the host picks the pages. Returns the entries that the lease holds.
  Range expect(size_t group, std::vector<OwnerRun>& owners) const;

  // Whether `region` is not empty, and lies within this lease.
  Status check_holds(const Region& region) const;

  // Every pin of one lease points to the same place, and so names it.
  Pin pin() const;
  uint64_t pin_count() const;
  // Whose writes a reader of its pages must follow, as Memory::follow_writes() takes them.
  Pin writers() const;

  // For a preflight, before the first write: sets every byte of some pages to `pattern`, or to one
  // of the next two values. From then on `pattern` also stands in for zero in this lease's tails.
  void fill(Range ordinals, std::byte pattern);

  // A page that `region` starts but does not fill is first zeroed, on `stream`: a kernel that masks
  // the tail by multiplying with zero would otherwise turn an earlier request's NaN into its own.
  // So are those that still have another scope's bytes, unless a transfer is about to fill them.
  Result<WritePin> begin_write(const Region& region, Stream stream = nullptr,
                               Writer writer = Writer::kKernel);

  // Takes every slot that the lease now has from `position` on, under the rules of begin_write().
  Result<Appender> begin_appending(uint64_t position);

 private:
  friend class CacheKeeper;
  friend class Picker;
  friend class Pool;
  friend class Probe;
  friend class Seal;
  friend class StepPin;
  explicit Lease(std::shared_ptr<Holding> holding) : holding_(std::move(holding)) {}

  std::shared_ptr<Holding> holding_;
};

}  // namespace kvsafe
