#pragma once

#include <memory>

#include "pool/holding.h"

namespace kvsafe {

// A pin that also keeps writers out of a region; private to this folder. Copies in flight share
// it, so the region stays closed until the last of them has landed.
class Reservation {
 public:
  explicit Reservation(std::shared_ptr<Holding> holding) : holding_(std::move(holding)) {}
  Reservation(const Reservation&) = delete;
  ~Reservation() { holding_->end_use(use_, region_); }

  Holding& holding() const { return *holding_; }
  const Region& region() const { return region_; }

  // Call at most one of these three.
  void hold_for_reading() { use_ = holding_->begin_use(kAnyRegion, false); }

  Status hold_for_writing(const Region& region) {
    use_ = holding_->begin_use(region, true);
    KVSAFE_TRY(holding_->reserve_for_writing(region, region.positions.end));
    region_ = region;
    return {};
  }

  Status hold_for_sealing(const Region& region) {
    use_ = holding_->begin_use(region, true);
    KVSAFE_ASSIGN(region_, holding_->reserve_for_sealing(region));
    return {};
  }

  // From now on it only pins. If this throws, nothing has changed.
  void commit(const Region& written) {
    holding_->mark_written(written);
    holding_->close_use(use_, std::exchange(region_, {}));
  }

 private:
  std::shared_ptr<Holding> holding_;
  Uses::Id use_{};
  Region region_;
};

}  // namespace kvsafe
