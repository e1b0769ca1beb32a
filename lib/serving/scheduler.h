#pragma once

#include <cstdint>

#include "base/result.h"
#include "request/report.h"

namespace kvsafe {

// What a node asks of either scheduler.
class Scheduler {
 public:
  virtual ~Scheduler() = default;

  // Rejects every later request, for this reason.
  virtual void close(const Error& why) = 0;
  virtual void fail_all(const Error& why) = 0;

  virtual uint64_t active_count() const = 0;
  virtual const Tally& tally() const = 0;
};

}  // namespace kvsafe
