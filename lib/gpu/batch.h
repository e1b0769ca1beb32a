#pragma once

#include <deque>
#include <mutex>

#include "gpu/device_memory.h"
#include "pool/step_pin.h"

namespace kvsafe::gpu {

// Checks the page tables that a host's kernels are about to use, on the device and in stream order.
// It goes through rounds of begin(), check() and end(). Thread-safe, and held by a shared_ptr.
class Batch : public std::enable_shared_from_this<Batch> {
 public:
  static constexpr uint64_t kMaxRows = 65536;
  static constexpr size_t kMaxRounds = 16;  // That have begun, and whose verdicts are not taken.
  // For each table, on average: the runs of pages that different leases wrote.
  static constexpr uint64_t kRunsPerTable = 256;

  static Result<std::shared_ptr<Batch>> create(const std::shared_ptr<Pool>& pool,
                                               uint64_t max_rows);
  ~Batch();

  uint64_t max_rows() const { return max_rows_; }
  // Fails if the open round's stream is being captured, so that its pins could not end.
  Status check_is_live() const;
  // Ends them now, while the stream still exists.
  void let_go() noexcept;

  Status begin(std::span<const StepRow> rows, void* given_stream);
  Status check(uint32_t group, uint32_t* tables, uint64_t row_entries, void* given_stream) const;
  // `done` gets a failure unless every row has passed.
  Status end(Completion<> done);
  // Calls `take` with the oldest round's, which are forgotten if it succeeds.
  Status take_verdicts(const Function<Status(const std::vector<kvsafe_code>&)>& take);

 private:
  struct Round;

  // Where each array starts, both on the device and in a round's copy. The row count comes first.
  struct Offsets {
    uint64_t claims;
    uint64_t verdicts;
    uint64_t runs;  // A round copies only those that it uses.
    uint64_t end;
  };

  Batch(std::shared_ptr<Pool> pool, DeviceMemory& memory, uint64_t max_rows);

  bool is_open_on(Stream stream) const;
  Status describe(std::span<const StepRow> rows, Round& round) const;
  Status follow_own_stream(Stream stream);
  Status judge(Round& round, const Status& result);

  const std::shared_ptr<Pool> pool_;
  DeviceMemory& memory_;
  const uint64_t max_rows_;
  const Offsets offsets_;
  Buffer on_device_;
  DeviceMemory::ZeroPage zero_page_;
  cuda::Event own_work_ = cuda::Event::kNone;

  mutable std::mutex mutex_;
  std::deque<std::shared_ptr<Round>> rounds_;
  Stream stream_ = nullptr;  // Of the last round.
  Pin open_round_;           // Dropping it ends that round's pins, once the stream gets there.
};

}  // namespace kvsafe::gpu
