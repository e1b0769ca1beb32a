#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/loop.h"
#include "request/prompt.h"

namespace kvsafe {

using TraceId = std::array<uint8_t, KVSAFE_TRACE_ID_SIZE>;

enum class Phase : uint32_t {
  kAdmission = KVSAFE_PHASE_ADMISSION,
  kQueue = KVSAFE_PHASE_QUEUE,
  kRestore = KVSAFE_PHASE_RESTORE,
  kHandoff = KVSAFE_PHASE_HANDOFF,
  kPrefill = KVSAFE_PHASE_PREFILL,
  kDecode = KVSAFE_PHASE_DECODE,
  kPreempted = KVSAFE_PHASE_PREEMPTED,
  kMask = KVSAFE_PHASE_MASK,
};
inline constexpr size_t kPhaseCount = KVSAFE_PHASE_MASK + 1;

const char* name_of(Phase phase);

// What a node has done for one request. It holds no content, so any of it may be logged.
struct Account {
  Duration total_time() const;
  // Such as "request 12 (trace 4bf9...)".
  std::string name() const;

  RequestId id{};
  TraceId trace{};
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;
  uint32_t preemption_count = 0;
  uint32_t retry_count = 0;
  std::array<Duration, kPhaseCount> phases{};
};

}  // namespace kvsafe
