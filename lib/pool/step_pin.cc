#include "pool/step_pin.h"

#include <algorithm>

#include "pool/holding.h"
#include "pool/pool.h"

namespace kvsafe {
namespace {

Status check_leases_are_distinct(const Pool& pool, std::span<const StepRow> rows,
                                 std::span<Code> verdicts) {
  Status result;
  std::vector<std::pair<const Lease*, size_t>> leases;
  leases.reserve(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    if (!rows[row].lease) continue;
    leases.emplace_back(rows[row].lease.get(), row);
    if (&rows[row].lease->pool() == &pool) continue;
    verdicts[row] = Code::kInvalidHandle;
    if (result) result = fail(verdicts[row], "row {}'s lease is not of this pool", row);
  }
  std::ranges::sort(leases);
  for (size_t at = 1; at < leases.size(); ++at) {
    if (leases[at - 1].first != leases[at].first) continue;
    const size_t first = leases[at - 1].second;
    const size_t second = leases[at].second;
    verdicts[first] = verdicts[second] = Code::kInvalidArgument;
    if (result) result = fail(verdicts[first], "rows {} and {} have the same lease", first, second);
  }
  return result;
}

}  // namespace

uint64_t StepRow::pages_in(const Group& group) const {
  return page_count == 0 || group.is_state ? group.pages_for(positions.end) : page_count;
}

// It needs the ledger's lock.
class StepPin::Checker {
 public:
  Checker(const Pool& pool, std::span<const StepRow> rows, std::span<const StepTables> tables)
      : pool_(pool), groups_(pool.layout().groups()), rows_(rows), tables_(tables) {
    first_slots_.reserve(rows.size());
    uint64_t count = 0;
    for (const StepRow& row : rows) {
      first_slots_.push_back(std::exchange(count, count + row.positions.size()));
    }
  }

  // A row that has failed may only be waiting for another's writes, so it gets further tries.
  Status judge(std::span<Code> verdicts) {
    std::vector<size_t> wrong;
    for (size_t row = 0; row < rows_.size(); ++row) {
      if (!check(row)) wrong.push_back(row);
    }
    if (wrong.empty()) return {};
    coming_.resize(groups_.size());
    for (size_t row = 0; row < rows_.size(); ++row) {
      if (!std::ranges::binary_search(wrong, row)) expect_writes(row);
    }
    const auto passes_now = [&](size_t row) {
      const bool passes = check(row).has_value();
      if (passes) expect_writes(row);
      return passes;
    };
    while (std::erase_if(wrong, passes_now) > 0) {
    }
    if (wrong.empty()) return {};
    for (const size_t row : wrong) verdicts[row] = check(row).error().code;
    return fail(within(
        fmt::format("{} of {} rows are wrong; row {}", wrong.size(), rows_.size(), wrong.front()),
        check(wrong.front()).error()));
  }

 private:
  std::span<const uint32_t> table_of(size_t row, size_t group) const {
    return tables_[group].pages.subspan(row * tables_[group].row_entries,
                                        rows_[row].pages_in(groups_[group]));
  }

  std::span<const int64_t> slots_of(size_t row, size_t group) const {
    const std::span<const int64_t> all = tables_[group].slots;
    return all.empty() ? all : all.subspan(first_slots_[row], rows_[row].positions.size());
  }

  Status check(size_t row) {
    for (size_t group = 0; group < groups_.size(); ++group) {
      if (groups_[group].planes.empty()) continue;
      KVSAFE_TRY(rows_[row].lease ? check_request(row, group) : check_padding(row, group));
    }
    return {};
  }

  Status check_padding(size_t row, size_t group) const {
    const auto reserved_end =
        static_cast<int64_t>(pool_.reserved_pages() * groups_[group].slot_count());
    if (tables_[group].slots.empty()) return check_padding_table(row, group);
    for (const int64_t slot : slots_of(row, group)) {
      if (slot < reserved_end) continue;
      return fail(Code::kOwnership, "padding goes to slot {} of group {}, which is not reserved",
                  slot, group);
    }
    return {};
  }

  // With no slot mapping, the kernels write through it.
  Status check_padding_table(size_t row, size_t group) const {
    if (rows_[row].positions.empty()) return {};
    KVSAFE_TRY(check_has_room(row, group));
    for (const uint32_t page : table_of(row, group)) {
      if (page < pool_.reserved_pages() || page == KVSAFE_NO_PAGE) continue;
      return fail(Code::kOwnership, "padding goes to page {} of group {}, which is not reserved",
                  page, group);
    }
    return {};
  }

  Status check_has_room(size_t row, size_t group) const {
    const uint64_t end = rows_[row].positions.end;
    const uint64_t count = rows_[row].pages_in(groups_[group]);
    if (count <= tables_[group].row_entries && count >= groups_[group].pages_for(end)) return {};
    return fail(Code::kInvalidArgument,
                "{} positions are given {} entries of group {}'s table, which has room for {}", end,
                count, group, tables_[group].row_entries);
  }

  Status check_request(size_t row, size_t group) {
    const auto& [lease, positions, page_count] = rows_[row];
    const Group& paging = groups_[group];
    KVSAFE_TRY(check_has_room(row, group));
    KVSAFE_TRY(lease->check(group, table_of(row, group), positions.begin,
                            coming_.empty() ? nullptr : &coming_[group]));
    if (positions.empty()) return {};
    KVSAFE_TRY(lease->holding_->check_writable(paging.region(positions), positions.end));
    return check_slots(row, group);
  }

  // The table has passed its check.
  Status check_slots(size_t row, size_t group) const {
    const Group& paging = groups_[group];
    const Range positions = rows_[row].positions;
    const std::span<const uint32_t> table = table_of(row, group);
    uint64_t position = positions.begin;
    for (const int64_t slot : slots_of(row, group)) {
      const uint64_t own = table[position / paging.page_tokens] * paging.slot_count() +
                           position % paging.slot_count();
      if (static_cast<uint64_t>(slot) != own) {
        return fail(Code::kOwnership, "position {} goes to slot {} of group {}, but its own is {}",
                    position, slot, group, own);
      }
      ++position;
    }
    return {};
  }

  void expect_writes(size_t row) {
    const Range positions = rows_[row].positions;
    for (size_t group = 0; rows_[row].lease && group < groups_.size(); ++group) {
      const Group& paging = groups_[group];
      if (paging.planes.empty() || positions.empty()) continue;
      const Range ordinals = paging.ordinals_of(positions);
      for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
        coming_[group][table_of(row, group)[ordinal]] = static_cast<uint32_t>(
            std::min(positions.end - ordinal * paging.page_tokens, paging.page_tokens));
      }
    }
  }

  const Pool& pool_;
  const std::vector<Group>& groups_;
  const std::span<const StepRow> rows_;
  const std::span<const StepTables> tables_;
  std::vector<uint64_t> first_slots_;
  std::vector<ComingWrites> coming_;  // By group, once a row has failed.
};

Result<StepPin> StepPin::begin(Pool& pool, std::span<const StepRow> rows,
                               std::span<const StepTables> tables, Stream stream,
                               std::span<Code> verdicts) {
  KVSAFE_TRY(check_leases_are_distinct(pool, rows, verdicts));
  const std::vector<Group>& groups = pool.layout().groups();
  StepPin step;
  step.reads.reserve(rows.size());
  step.writes.reserve(rows.size() * groups.size());
  {
    const auto lock = pool.lock_ledger();
    for (const StepRow& row : rows) {
      if (row.lease) step.reads.push_back(row.lease->pin());
    }
    KVSAFE_TRY(Checker(pool, rows, tables).judge(verdicts));
  }
  try {
    for (const StepRow& row : rows) {
      for (const Group& group : groups) {
        const Region region = group.region(row.positions);
        if (!row.lease || region.empty()) continue;
        KVSAFE_ASSIGN(WritePin write, row.lease->begin_write(region, stream));
        step.writes.push_back(std::move(write));
      }
    }
  } catch (...) {
    for (const StepRow& row : rows) {
      if (row.lease) row.lease->holding_->forget_attempts(row.positions.begin);
    }
    throw;
  }
  return step;
}

}  // namespace kvsafe
