#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pool/lease.h"

namespace kvsafe {

// One request in a step of the host's own engine.
struct StepRow {
  // The entries of its table that a kernel may use.
  uint64_t pages_in(const Group& group) const;

  std::shared_ptr<Lease> lease;  // Null for padding.
  Range positions;               // Those that the step writes. All before them are read.
  uint64_t page_count;           // Zero: those that hold the positions.
};

// What a step's kernels are given for one group.
struct StepTables {
  std::span<const uint32_t> pages;
  uint64_t row_entries;
  std::span<const int64_t> slots;  // Empty if the kernels take them from the tables.
};

// The right to run one step: its tables and slots have been checked, its leases are pinned, and it
// alone may write its slots.
class StepPin {
 public:
  // Fails with the first wrong row's error, if there is one. Each row's code goes to `verdicts`.
  static Result<StepPin> begin(Pool& pool, std::span<const StepRow> rows,
                               std::span<const StepTables> tables, Stream stream,
                               std::span<Code> verdicts);

  std::vector<Pin> reads;
  std::vector<WritePin> writes;

 private:
  class Checker;
};

}  // namespace kvsafe
