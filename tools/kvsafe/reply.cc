#include "tools/kvsafe/reply.h"

#include "tools/kvsafe/json.h"

namespace kvsafe::cli {
namespace {

double to_ms(Clock::duration time) {
  return static_cast<double>(std::chrono::round<std::chrono::microseconds>(time).count()) / 1000;
}

Json top_logprobs_of(const Reply& reply) {
  Json rows = Json::array();
  for (const auto& top : reply.top_logprobs) {
    Json& row = rows.emplace_back();
    for (const auto& [token, logprob] : top) {
      row.push_back({{"token", token}, {"logprob", logprob}});
    }
  }
  return rows;
}

Json phases_of(const Reply::End& end) {
  Json phases = Json::object();
  for (uint32_t phase = 0; phase < end.phase_ns.size(); ++phase) {
    const std::chrono::nanoseconds time(end.phase_ns[phase]);
    if (time.count() > 0) phases[kvsafe_phase_name(phase)] = to_ms(time);
  }
  return phases;
}

}  // namespace

void Reply::record(const kvsafe_event& event) {
  const Clock::duration elapsed = Clock::now() - submitted_at;
  text.append(event.text, event.text_size);
  if (event.kind == KVSAFE_EVENT_PROGRESS) {
    prefilled_tokens = event.progress;
  } else if (event.kind == KVSAFE_EVENT_TOKEN) {
    if (tokens.empty()) time_to_first_token = elapsed;
    tokens.push_back(event.token);
    logprobs.push_back(event.logprob);
    if (event.top_count > 0) top_logprobs.emplace_back();
    for (uint32_t index = 0; index < event.top_count; ++index) {
      top_logprobs.back().emplace_back(event.top_tokens[index], event.top_logprobs[index]);
    }
  } else if (event.kind == KVSAFE_EVENT_END) {
    end = End{.state = event.state,
              .reason = event.reason,
              .message = event.message,
              .retryable = event.retryable != 0,
              .stop_string = event.stop_string,
              .cached_tokens = event.cached_tokens,
              .kv_bytes_verified = event.kv_bytes_verified,
              .transport = event.transport,
              .total_time = elapsed,
              .phase_ns = std::to_array(event.phase_ns),
              .preemption_count = event.preemption_count,
              .retry_count = event.retry_count};
  }
}

void Reply::reject(const Failure& why) {
  end = End{.state = KVSAFE_STATE_REJECTED,
            .reason = why.code(),
            .message = line_number ? "line " + std::to_string(*line_number) + ": " + why.what()
                                   : why.what(),
            .retryable = why.retryable(),
            .total_time = Clock::now() - submitted_at};
}

std::string to_json(const Reply& reply) {
  const Reply::End& end = *reply.end;
  const Json line = {
      {"state", kvsafe_state_name(end.state)},
      {"reason", kvsafe_code_name(end.reason)},
      {"message", end.message},
      {"retryable", end.retryable},
      {"stop_string", end.stop_string ? Json(reply.stop_strings.at(end.stop_string - 1)) : Json()},
      {"prompt_tokens", reply.prompt_tokens},
      {"cached_tokens", end.cached_tokens},
      {"kv_bytes_verified", end.kv_bytes_verified},
      {"transport", end.transport},
      {"first_token_ms",
       reply.time_to_first_token ? Json(to_ms(*reply.time_to_first_token)) : Json()},
      {"total_ms", to_ms(end.total_time)},
      {"phase_ms", phases_of(end)},
      {"preemptions", end.preemption_count},
      {"prefill_retries", end.retry_count},
      {"tokens", reply.tokens},
      // Written as doubles, so a reader gets the very float whichever type it parses them into.
      {"logprobs", reply.logprobs},
      {"top_logprobs", top_logprobs_of(reply)},
      {"text", reply.text},
  };
  return to_text(line);
}

}  // namespace kvsafe::cli
