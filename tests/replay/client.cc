#include "tests/replay/client.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "tests/replay/incident.h"

namespace kvsafe::replay {

cli::Scope scope_of(Tenant tenant) {
  const std::string_view name = name_of(tenant);
  return cli::Scope::create(kvsafe_scope_create, name.data(), name.size(), "", 0, "", 0);
}

std::string Heard::outcome() const {
  std::string state = kvsafe_state_name(end.state);
  std::ranges::transform(state, state.begin(), [](char letter) { return std::toupper(letter); });
  return state + " (" + kvsafe_code_name(end.reason) + ")";
}

bool is_exact_so_far(const Heard& reply, std::span<const uint32_t> prompt) {
  const std::vector<Logits> exact = exact_reply(prompt, reply.tokens.size());
  for (size_t index = 0; index < exact.size(); ++index) {
    Logits logits(kVocabSize);
    size_t count = 0;
    cli::call(kvsafe_request_get_logits, reply.request.get(), index, logits.data(), logits.size(),
              &count);
    if (!are_identical(logits, exact[index]) || reply.tokens[index] != greedy_token(logits)) {
      return false;
    }
  }
  return true;
}

Heard& Client::expect_operation() { return heard_.emplace_back(Heard{.user_data = heard_.size()}); }

const Heard& Client::submit(kvsafe_node node, std::span<const uint32_t> prompt,
                            uint64_t max_tokens) {
  const cli::Scope scope = scope_of(author_of(prompt.front()));
  auto options = cli::defaults<kvsafe_request_options>();
  options.scope = scope.get();
  options.max_tokens = options.keep_logits = max_tokens;
  Heard& reply = expect_operation();
  reply.request = cli::RequestHandle::create(kvsafe_request_submit, node, prompt.data(),
                                             prompt.size(), &options, queue(), reply.user_data);
  return reply;
}

void Client::wait_until(const char* what, const std::function<bool()>& has_happened) {
  constexpr int32_t kPollMs = 5;  // A node's totals change without an event.
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!has_happened()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error(std::string("gave up waiting for ") + what);
    }
    kvsafe_event event;
    size_t count = 0;
    cli::call(kvsafe_queue_poll, queue(), &event, 1, sizeof event, &count, kPollMs);
    if (count == 0) continue;
    ++event_count_;
    Heard& heard = heard_.at(event.user_data);
    if (heard.has_ended()) throw std::runtime_error("an event followed its operation's end");
    if (event.kind == KVSAFE_EVENT_TOKEN) {
      if (heard.tokens.empty()) heard.first_token_serial = event_count_;
      heard.tokens.push_back(event.token);
    } else if (event.kind == KVSAFE_EVENT_END) {
      heard.end = event;
      heard.end_serial = event_count_;
    }
  }
}

const Heard& Client::await(const Heard& operation) {
  wait_until("an operation to end", [&] { return operation.has_ended(); });
  return heard_.at(operation.user_data);
}

}  // namespace kvsafe::replay
