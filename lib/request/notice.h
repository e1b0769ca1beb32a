#pragma once

#include <cstdint>
#include <string>

#include "request/account.h"

namespace kvsafe {

// Something that a node tells its host about itself.
struct Notice {
  enum class Kind : uint32_t {
    kPageStored = KVSAFE_EVENT_PAGE_STORED,
    kPageRemoved = KVSAFE_EVENT_PAGE_REMOVED,
    kAudit = KVSAFE_EVENT_AUDIT,
  };

  Kind kind;
  uint64_t page_hash = 0;
  uint64_t parent_hash = 0;
  Code reason = Code::kOk;
  std::string message;
  RequestId request{};
  TraceId trace{};
};

class Noticeboard {
 public:
  virtual ~Noticeboard() = default;
  virtual void post(const Notice& notice) = 0;
};

}  // namespace kvsafe
