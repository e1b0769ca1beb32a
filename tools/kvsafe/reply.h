#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tools/kvsafe/console.h"
#include "tools/kvsafe/library.h"
#include "tools/kvsafe/request.h"

namespace kvsafe::cli {

// What has come of one request so far.
struct Reply {
  std::optional<uint64_t> line_number;
  Clock::time_point submitted_at = Clock::now();
  uint64_t prompt_tokens = 0;
  uint64_t prefilled_tokens = 0;
  std::vector<std::string> stop_strings;

  Tokens tokens;
  std::vector<float> logprobs;
  // For each token, the likeliest ones; or empty if they were not asked for.
  std::vector<std::vector<std::pair<uint32_t, float>>> top_logprobs;
  std::string text;
  std::optional<Clock::duration> time_to_first_token;

  struct End {
    uint32_t state;
    kvsafe_code reason;
    std::string message;
    bool retryable;
    uint32_t stop_string;  // Counting from 1.
    uint64_t cached_tokens;
    uint64_t kv_bytes_verified;
    std::string transport;
    Clock::duration total_time;
    std::array<uint64_t, KVSAFE_MAX_PHASES> phase_ns{};
    uint32_t preemption_count = 0;
    uint32_t retry_count = 0;
  };
  std::optional<End> end;

  void record(const kvsafe_event& event);

  // Ends a request that never reached the node.
  void reject(const Failure& why);
};

// For a reply that has ended.
std::string to_json(const Reply& reply);

}  // namespace kvsafe::cli
