#pragma once

#include <memory>
#include <mutex>

#include "pool/coverage.h"
#include "pool/lease.h"
#include "pool/manifest.h"

namespace kvsafe {

// Slots that are being filled from another node. The home of the integrity guarantee: they become
// readable all at once, and only when every block has matched its checksum. Thread-safe.
class Arrival : public std::enable_shared_from_this<Arrival> {
 public:
  // What one sender brings. If it fails, or is dropped without an end, the arrival is spoilt.
  class Part {
   public:
    Part(std::shared_ptr<Arrival> arrival, const Region& region)
        : arrival_(std::move(arrival)), region_(region) {}
    // All of it, with nobody else to commit it.
    explicit Part(std::shared_ptr<Arrival> arrival)
        : arrival_(std::move(arrival)), region_(arrival_->region()), commits_(true) {}
    Part(Part&&) = default;
    ~Part();

    const std::shared_ptr<Arrival>& arrival() const { return arrival_; }
    const Region& region() const { return region_; }
    uint64_t size_bytes() const;

    // Fails if another part has any of its blocks. Does nothing if it has begun.
    Status begin();
    // Once its sender has no more: fails unless all of it is verified, and commits if it is to.
    Status conclude() { return commits_ ? arrival_->commit() : arrival_->check_verified(region_); }
    // It lets go of the arrival, since whoever hears of a failure may want the slots at once.
    void end(const Status& result) noexcept;

   private:
    std::shared_ptr<Arrival> arrival_;
    Region region_;
    bool commits_ = false;
    bool has_begun_ = false;
  };

  // Reserves the slots. If it throws, the lease is as it was.
  static Result<std::shared_ptr<Arrival>> begin(Lease& lease, const Region& region,
                                                Stream stream = nullptr);

  Arrival(const Arrival&) = delete;
  ~Arrival();

  const Region& region() const { return region_; }
  Pool& pool() const;
  Hash128 binding() const;
  // As Lease::pin().
  Pin lease_pin() const;

  // Where a transport puts `part`. Each block is handed out once, so that nothing overwrites it
  // after it has been verified.
  Slots destination(const Region& part);

  // Hashes the manifest's blocks where attention will read them, and compares. Call it once
  // they have landed, and nothing can write them.
  void verify(Manifest manifest, Stream stream, Completion<> done);

  // Whether all is verified, and every part has ended well. A failure of a part is for good.
  Status verdict() const;
  // Makes the slots readable, unless some have not been verified. If it throws, nothing has
  // changed.
  Status commit();

 private:
  friend class Intake;

  Arrival() = default;

  bool is_taken(const Region& part) const;
  Status check_verified(const Region& part) const;
  // `digests` are of the manifest's blocks, as they have landed.
  Status judge(const Manifest& theirs, std::vector<uint64_t> digests);
  Status compare(const Manifest& theirs, std::vector<uint64_t> digests);

  std::shared_ptr<Reservation> reservation_;
  Region region_;

  mutable std::recursive_mutex mutex_;
  std::vector<Region> running_;  // The parts that have begun, and not ended.
  Status failure_;
  bool is_committed_ = false;
  Coverage handed_out_;
  // The tags are set from the first, and the verdict from the second, so that a slip in either
  // guard leaves the other standing.
  Coverage landed_;
  Coverage verified_;
};

}  // namespace kvsafe
