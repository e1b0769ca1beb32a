#include "serving/waiting_line.h"

#include "base/invariant.h"

namespace kvsafe {

WaitingLine::WaitingLine(Loop& loop, Pool& pool, uint64_t max_running)
    : loop_(loop), pool_(pool), max_running_(max_running) {
  // Pages come back when their last pin goes, which can be long after their request has left.
  pool_.on_pages_freed([this, weak = loop_.weak_from_this()] {
    if (const auto alive = weak.lock()) alive->post([this] { advance(); });
  });
}

void WaitingLine::join(RequestId id, Accepted accepted, uint64_t position_count, Grant grant) {
  line_.push_back({id, std::move(accepted), position_count, std::move(grant)});
  waiting_.emplace(id, std::prev(line_.end()));
  advance_soon();
}

void WaitingLine::leave(RequestId id) {
  if (const auto entry = waiting_.extract(id)) line_.erase(entry.mapped());
  running_.erase(id);
  advance_soon();
}

void WaitingLine::advance_soon() {
  if (line_.empty() || std::exchange(advance_posted_, true)) return;
  loop_.post([this] {
    advance_posted_ = false;
    advance();
  });
}

void WaitingLine::advance() {
  while (!line_.empty() && running_.size() < max_running_) {
    Waiter& first = line_.front();
    Result<Lease> lease = pool_.claim(std::move(first.accepted), first.position_count);
    if (!lease) {
      invariant(lease.error().code == Code::kPoolFull, "an accepted request fits an empty pool");
      return;
    }
    const Grant grant = std::move(first.grant);
    running_.insert(first.id);
    waiting_.erase(first.id);
    line_.pop_front();
    grant(std::move(*lease));
  }
}

}  // namespace kvsafe
