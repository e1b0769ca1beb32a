#pragma once

#include <span>
#include <vector>

#include "pool/coverage.h"
#include "pool/group.h"

namespace kvsafe {

// Fails if `region` overlaps one of those that pins hold.
Status check_clear_of(std::span<const Region> held, const Region& region);

// Which of one lease's slots are written, and which a writer may take. It knows nothing of pages'
// numbers or tags. A `group` is that of the region beside it. It needs the ledger's lock.
class WriteRecord {
 public:
  const Coverage& written() const { return written_; }
  void add_written(const Region& region) { written_.add(region); }
  void set_written(Coverage written) noexcept { written_ = std::move(written); }
  // Whether any of it is written, or a write that began inside its page has reached it.
  bool has_touched(const Region& region) const {
    return written_.overlaps(region) || continued_.overlaps(region);
  }
  bool has_writer() const { return !reserved_.empty(); }

  // A writer's first commit reaches at least `first_end`.
  Status check_writable(const Group& group, const Region& region, uint64_t first_end) const;
  // Each keeps writers out until unreserve(): of a region that is writable, or of the rest of an
  // opaque page that is sealed.
  void reserve(const Group& group, const Region& region);
  Status reserve_tail(const Region& tail);
  void unreserve(const Region& region) noexcept;

  // Makes `position` and all after it unwritten.
  void truncate(std::span<const Group> groups, uint64_t position);
  // For writes from `position` on that were reserved, and never began.
  void forget_attempts(uint64_t position) noexcept { continued_.cut(position); }

 private:
  Coverage written_;
  Coverage continued_;  // How far writes that began inside a page have ever reached in it.
  std::vector<Region> reserved_;      // For writers.
  std::vector<Region> sealed_tails_;  // Several seals may have the same one.
};

}  // namespace kvsafe
