#include "pool/appender.h"

#include "base/invariant.h"
#include "pool/holding.h"
#include "pool/pool.h"

namespace kvsafe {

Appender::Appender(std::shared_ptr<Holding> holding, const Region& reserved)
    : holding_(std::move(holding)),
      reserved_(reserved),
      positions_{reserved.positions.begin, reserved.positions.begin} {}

void Appender::begin(uint64_t count) {
  invariant(positions_.empty() && count <= reserved_.positions.end - positions_.end,
            "appends come one at a time, within their lease");
  positions_.end += count;
  if (const Range page = holding_->unfilled_page(reserved_.at(positions_)); !page.empty()) {
    holding_->pool().memory().fill(holding_->resolve(reserved_.at(page), holding_),
                                   holding_->blank(), nullptr);
  }
}

void Appender::commit() {
  holding_->mark_written(reserved_.at(positions_));
  positions_.begin = positions_.end;
  if (is_spent()) holding_->unreserve(reserved_);
}

}  // namespace kvsafe
