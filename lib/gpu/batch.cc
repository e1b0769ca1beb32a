#include "gpu/batch.h"

#include "base/invariant.h"

namespace kvsafe::gpu {
namespace {

template <typename T>
T* array_at(const Buffer& buffer, uint64_t offset) {
  return reinterpret_cast<T*>(buffer.bytes.data() + offset);
}

Result<cuda::Claim> claim_of(const StepRow& row, size_t number, std::vector<OwnerRun>& runs) {
  const Group& group = row.lease->pool().layout().groups()[number];
  if (group.planes.empty()) return cuda::Claim{};
  const size_t first_run = runs.size();
  const Range held = row.lease->expect(number, runs);
  const Range used{group.first_page_read_by(row.positions.begin), row.pages_in(group)};
  if (!held.contains(used) || group.pages_for(row.positions.end) > used.end) {
    return fail(Code::kInvalidArgument,
                "{} positions use entries [{}, {}) of {} slots, and its lease holds [{}, {})",
                row.positions.end, used.begin, used.end, group.page_tokens, held.begin, held.end);
  }
  if (group.is_state && !used.empty()) {
    // By the time that the kernel runs, its tag may rightly count a later step's tokens.
    std::vector<uint32_t> page;
    row.lease->append_pages(number, used, page);
    KVSAFE_TRY(row.lease->check(number, page, row.positions.begin));
  }
  const auto narrow = [](uint64_t value) { return static_cast<uint32_t>(value); };
  return cuda::Claim{narrow(first_run), narrow(runs.size() - first_run),
                     narrow(row.positions.begin), narrow(used.end), narrow(used.begin)};
}

}  // namespace

struct Batch::Round {
  Buffer staged;
  std::vector<kvsafe_code> verdicts;
  bool is_judged = false;
};

Batch::Batch(std::shared_ptr<Pool> pool, DeviceMemory& memory, uint64_t max_rows)
    : pool_(std::move(pool)), memory_(memory), max_rows_(max_rows), offsets_([&] {
        const uint64_t table_count = pool_->layout().groups().size() * max_rows;
        Offsets offsets{.claims = sizeof(cuda::OwnerRun)};
        offsets.verdicts = offsets.claims + table_count * sizeof(cuda::Claim);
        offsets.runs = round_up(offsets.verdicts + table_count * sizeof(cuda::Verdict),
                                sizeof(cuda::OwnerRun));
        offsets.end = offsets.runs + table_count * kRunsPerTable * sizeof(cuda::OwnerRun);
        return offsets;
      }()) {}

Result<std::shared_ptr<Batch>> Batch::create(const std::shared_ptr<Pool>& pool, uint64_t max_rows) {
  DeviceMemory* const memory = DeviceMemory::of(*pool);
  if (!memory) {
    return fail(Code::kUnsupported, "the pool is not on a GPU; use kvsafe_lease_check()");
  }
  if (max_rows == 0 || max_rows > kMaxRows) {
    return fail(Code::kInvalidArgument, "max_rows is {}, but must be from 1 to {}", max_rows,
                kMaxRows);
  }
  std::shared_ptr<Batch> batch(new Batch(pool, *memory, max_rows));
  Gpu& gpu = *memory->gpu();
  KVSAFE_ASSIGN(batch->zero_page_, memory->zero_page(*pool));
  KVSAFE_ASSIGN(batch->own_work_, gpu.check(gpu.device().create_event()));
  KVSAFE_ASSIGN(batch->on_device_, memory->scratch(Place::kDevice).take(batch->offsets_.end));
  // A graph may be run to warm it up, before any round has begun.
  KVSAFE_TRY(gpu.check(gpu.device().zero(batch->on_device_.bytes.data(), batch->offsets_.runs,
                                         memory->own_stream())));
  KVSAFE_TRY(gpu.await(memory->own_stream()));
  return batch;
}

Batch::~Batch() {
  if (own_work_ != cuda::Event::kNone) memory_.gpu()->device().destroy(own_work_);
}

Status Batch::check_is_live() const {
  const std::lock_guard lock(mutex_);
  return open_round_ ? memory_.check_is_live(stream_) : Status();
}

void Batch::let_go() noexcept {
  const std::lock_guard lock(mutex_);
  open_round_.reset();
}

bool Batch::is_open_on(Stream stream) const {
  const std::lock_guard lock(mutex_);
  return open_round_ && stream == stream_;
}

Status Batch::begin(std::span<const StepRow> rows, void* given_stream) {
  KVSAFE_ASSIGN(const Stream stream, memory_.accept_stream(given_stream));
  const std::lock_guard lock(mutex_);
  if (open_round_) return fail(Code::kInvalidState, "the batch's last round has not been ended");
  if (rounds_.size() == kMaxRounds) {
    return fail(Code::kOverloaded, "the verdicts of {} rounds have not been taken", kMaxRounds);
  }
  if (stream != stream_ && !rounds_.empty() && !rounds_.back()->is_judged) {
    return fail(Code::kInvalidState, "the batch's last round is still running on another stream");
  }
  const auto round = std::make_shared<Round>();
  KVSAFE_TRY(describe(rows, *round));
  auto pins = std::make_shared<std::vector<Pin>>(
      std::initializer_list<Pin>{round, on_device_.pin, zero_page_.pin, pool_});
  std::vector<const void*> leases;
  leases.reserve(rows.size());
  for (const StepRow& row : rows) {
    pins->push_back(row.lease->pin());
    leases.push_back(row.lease->writers().get());
  }
  std::ranges::sort(leases);
  Pin extended = memory_.extend(pins, stream);

  KVSAFE_TRY(memory_.publish_tags(*pool_));
  KVSAFE_TRY(follow_own_stream(stream));
  memory_.watcher().follow_writes(leases, stream);
  KVSAFE_TRY(memory_.gpu()->copy(on_device_.bytes.data(), round->staged.bytes.data(),
                                 round->staged.bytes.size(), stream));
  rounds_.push_back(round);
  open_round_ = std::move(extended);
  stream_ = stream;
  return {};
}

Status Batch::describe(std::span<const StepRow> rows, Round& round) const {
  invariant(rows.size() <= max_rows_, "a round fits its batch");
  const std::vector<Group>& groups = pool_->layout().groups();
  std::vector<cuda::Claim> claims(groups.size() * max_rows_);
  std::vector<OwnerRun> runs;
  runs.reserve(groups.size() * rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    const StepRow& row = rows[index];
    if (!row.lease || &row.lease->pool() != pool_.get()) {
      return fail(Code::kInvalidHandle, "row {}'s lease is not of this batch's pool", index);
    }
    for (size_t group = 0; group < groups.size(); ++group) {
      const Result<cuda::Claim> claim = claim_of(row, group, runs);
      if (!claim) return fail(within(fmt::format("row {}", index), claim.error()));
      claims[group * max_rows_ + index] = *claim;
    }
  }
  static_assert(sizeof(OwnerRun) == sizeof(cuda::OwnerRun));
  const uint64_t size_bytes = offsets_.runs + std::span(runs).size_bytes();
  if (size_bytes > offsets_.end) {
    return fail(Code::kOverloaded,
                "the rows' pages were written in {} runs, but the limit is {} for each table",
                runs.size(), kRunsPerTable);
  }
  KVSAFE_ASSIGN(round.staged, memory_.scratch(Place::kPinned).take(size_bytes));
  std::ranges::fill(round.staged.bytes, std::byte{0});
  round.verdicts.resize(rows.size());
  *array_at<uint32_t>(round.staged, 0) = static_cast<uint32_t>(rows.size());
  std::ranges::copy(claims, array_at<cuda::Claim>(round.staged, offsets_.claims));
  std::ranges::copy(runs, array_at<OwnerRun>(round.staged, offsets_.runs));
  return {};
}

Status Batch::follow_own_stream(Stream stream) {
  Gpu& gpu = *memory_.gpu();
  KVSAFE_TRY(gpu.check(gpu.device().record(own_work_, memory_.own_stream())));
  return gpu.check(gpu.device().follow(own_work_, stream));
}

Status Batch::check(uint32_t group, uint32_t* tables, uint64_t row_entries,
                    void* given_stream) const {
  KVSAFE_ASSIGN(const Stream stream, memory_.accept_any_stream(given_stream));
  Gpu& gpu = *memory_.gpu();
  if (group >= zero_page_.pages.size()) {
    return fail(Code::kInvalidArgument, "group {} is out of range; the layout has {} groups", group,
                zero_page_.pages.size());
  }
  if (row_entries == 0 || row_entries > kMaxPages ||
      reinterpret_cast<uintptr_t>(tables) % alignof(uint32_t) != 0 ||
      !gpu.device().can_reach(tables) ||
      !gpu.device().can_reach(tables + max_rows_ * row_entries - 1)) {
    return fail(Code::kInvalidArgument, "the tables are not {} rows of {} entries on cuda:{}",
                max_rows_, row_entries, gpu.ordinal());
  }
  // Outside a round, nothing else would keep what the kernel uses.
  Pin until_it_has_run;
  if (!is_open_on(stream) && memory_.check_is_live(stream)) {
    until_it_has_run = memory_.extend(shared_from_this(), stream);
  }
  cuda::CheckTables job{.guard = memory_.guard_of(group),
                        .row_count = array_at<uint32_t>(on_device_, 0),
                        .max_rows = static_cast<uint32_t>(max_rows_),
                        .zero_page = zero_page_.pages[group],
                        .tables = tables,
                        .row_stride = row_entries};
  job.guard.claims = array_at<cuda::Claim>(on_device_, offsets_.claims) + group * max_rows_;
  job.guard.runs = array_at<cuda::OwnerRun>(on_device_, offsets_.runs);
  job.guard.verdicts = array_at<cuda::Verdict>(on_device_, offsets_.verdicts) + group * max_rows_;
  return gpu.launch(job, stream);
}

Status Batch::end(Completion<> done) {
  const std::lock_guard lock(mutex_);
  if (!open_round_) return fail(Code::kInvalidState, "no round of the batch has begun");
  KVSAFE_TRY(memory_.check_is_live(stream_));
  const std::shared_ptr<Round>& round = rounds_.back();
  memory_.watcher().run(
      stream_,
      [self = shared_from_this(), round, done = std::move(done)](const Status& result) mutable {
        Status verdict = self->judge(*round, result);
        self.reset();
        done(std::move(verdict));
      },
      [&] {
        open_round_.reset();
        return memory_.gpu()->copy(array_at<std::byte>(round->staged, offsets_.verdicts),
                                   array_at<std::byte>(on_device_, offsets_.verdicts),
                                   offsets_.runs - offsets_.verdicts, stream_);
      });
  return {};
}

// A row that was never checked has not passed.
Status Batch::judge(Round& round, const Status& result) {
  const auto* const seen = array_at<cuda::Verdict>(round.staged, offsets_.verdicts);
  const std::lock_guard lock(mutex_);
  round.is_judged = true;
  if (!result) {
    std::ranges::fill(round.verdicts, static_cast<kvsafe_code>(result.error().code));
    return result;
  }
  std::optional<uint64_t> first;
  for (uint64_t group = 0; group < zero_page_.pages.size(); ++group) {
    if (pool_->layout().groups()[group].planes.empty()) continue;
    for (uint64_t row = 0; row < round.verdicts.size(); ++row) {
      if (seen[group * max_rows_ + row] == cuda::Verdict::kPassed) continue;
      round.verdicts[row] = KVSAFE_E_OWNERSHIP;
      if (!first) first = group * max_rows_ + row;
    }
  }
  if (!first) return {};
  return fail(error_anyway(Code::kOwnership, [&] {
    return fmt::format("{} of {} rows have failed; row {}'s table of group {} {}",
                       std::ranges::count(round.verdicts, KVSAFE_E_OWNERSHIP),
                       round.verdicts.size(), *first % max_rows_, *first / max_rows_,
                       seen[*first] == cuda::Verdict::kUnchecked
                           ? "was never checked"
                           : "has a page that is not tagged as its own, and written");
  }));
}

Status Batch::take_verdicts(const Function<Status(const std::vector<kvsafe_code>&)>& take) {
  const std::lock_guard lock(mutex_);
  if (rounds_.empty() || !rounds_.front()->is_judged) {
    return fail(Code::kInvalidState, "no round has verdicts yet; wait for its end event");
  }
  KVSAFE_TRY(take(rounds_.front()->verdicts));
  rounds_.pop_front();
  return {};
}

}  // namespace kvsafe::gpu
