// The acts in which nothing is faulty but, in some, the size of a pool.

#include <algorithm>
#include <array>
#include <set>

#include "tests/replay/acts.h"
#include "tests/replay/incident.h"

namespace kvsafe::replay {
namespace {

// The edges of every limit, and an even spread over the lengths that the incident let through.
std::set<uint64_t> too_long_lengths() {
  constexpr uint64_t kSpreadCount = 24;
  std::set<uint64_t> lengths{kShortPoolTokens + 1,
                             kShortPoolTokens + 2,
                             kShortPoolTokens + kPageTokens,
                             kShortPoolTokens + kPageTokens + 1,
                             kContextTokens - 1,
                             kContextTokens + 1,
                             kFullPoolTokens,
                             kFullPoolTokens + 1};
  for (uint64_t step = 1; step <= kSpreadCount; ++step) {
    lengths.insert(kShortPoolTokens + (kContextTokens - kShortPoolTokens) * step / kSpreadCount);
  }
  return lengths;
}

void check_did_nothing(Account& account, std::string_view node, const Totals& totals,
                       uint64_t rejected_count) {
  const kvsafe_stats& stats = totals.stats;
  account.check(stats.requests_rejected_total == rejected_count &&
                    stats.pages_allocated_total == 0 && totals.step_count == 0 &&
                    stats.kv_bytes_sent_total == 0 && stats.kv_bytes_verified_total == 0,
                "{}: {} rejected, {} pages ever allocated, {} steps run, {} KV bytes sent, {} "
                "received",
                node, stats.requests_rejected_total, stats.pages_allocated_total, totals.step_count,
                stats.kv_bytes_sent_total, stats.kv_bytes_verified_total);
}

// Two requests of Bob's, which between them hold every page of both pools at once.
void fill_pools(Account& account, Deployment& nodes) {
  const std::array prompts{prompt_of(Tenant::kBob, kContextTokens),
                           prompt_of(Tenant::kBob, kFullPoolTokens - kContextTokens)};
  account.did("ran two requests of Bob's that hold every page of both pools at once");
  // Otherwise the first could end, and lend its pages to the second.
  nodes.prefill.call([](PrefillSide& side) { side.node->steps().close(); });
  const Heard& first = nodes.submit(prompts[0], 1);
  const Heard& second = nodes.submit(prompts[1], 1);
  nodes.client.wait_until("Bob to hold every page", [&] {
    const kvsafe_stats stats = nodes.prefill_totals().stats;
    return stats.pages_in_use == stats.pages_total || first.has_ended() || second.has_ended();
  });
  nodes.prefill.call([](PrefillSide& side) { side.node->steps().open(); });
  nodes.check_finishes_exactly(account, first, prompts[0], 1);
  nodes.check_finishes_exactly(account, second, prompts[1], 1);
  nodes.settle();

  const uint64_t on_decode = nodes.decode.count_slots_of(Tenant::kBob);
  const uint64_t on_prefill =
      nodes.prefill.call([](PrefillSide& side) { return side.node->count_slots_of(Tenant::kBob); });
  account.check(on_decode == kFullPoolTokens && on_prefill == kFullPoolTokens - prompts.size(),
                "the freed memory, read slot by slot: {} are Bob's on decode, and {} on prefill, "
                "which does not compute a prompt's last token",
                grouped(on_decode), grouped(on_prefill));
}

// Runs a preflight, and shows the named checks, which must have the results given.
void check_preflight(Account& account, Deployment& nodes, uint32_t state, kvsafe_code reason,
                     std::span<const std::pair<std::string_view, kvsafe_code>> expected) {
  const Heard& heard = nodes.client.expect_operation();
  const auto preflight = cli::Owned<kvsafe_preflight, kvsafe_preflight_release>::create(
      kvsafe_preflight_start, nodes.decode.get(), nullptr, nodes.client.queue(), heard.user_data);
  nodes.client.await(heard);
  std::vector<kvsafe_check> checks(64, cli::defaults<kvsafe_check>());
  size_t count = 0;
  cli::call(kvsafe_preflight_get_checks, preflight.get(), checks.data(), checks.size(),
            sizeof(kvsafe_check), &count);
  checks.resize(count);
  for (const auto& [name, result] : expected) {
    const auto check = std::ranges::find(checks, name, &kvsafe_check::name);
    if (check == checks.end()) {
      account.check(false, "{} did not run", name);
      continue;
    }
    account.check(check->result == result, "{} {}", name,
                  check->result == KVSAFE_OK
                      ? "passed"
                      : fmt::format("failed ({})", kvsafe_code_name(check->result)));
    account.quote(check->message);
  }
  nodes.settle();
  account.check(heard.ended_as(state, reason), "the preflight ended as {}", heard.outcome());
}

}  // namespace

void short_pool_refuses_to_start(Account& account, Child& prefill) {
  account.act("The incident's prefill node",
              "it refuses to start, and names both its pool and its context");
  try {
    prefill.call([](PrefillSide& side) {
      const Node node(KVSAFE_ROLE_PREFILL, {kShortPoolTokens}, side.key_file);
    });
    account.check(false, "the node started");
  } catch (const cli::Failure& failure) {
    account.check(failure.code() == KVSAFE_E_POOL_TOO_SMALL &&
                      mentions(failure.what(), kShortPoolTokens) &&
                      mentions(failure.what(), kContextTokens),
                  "kvsafe_node_create gave {}", kvsafe_code_name(failure.code()));
    account.quote(failure.what());
  }
}

void longer_prompts_are_rejected(Account& account, Deployment& nodes) {
  account.act("The short pool is allowed, and prompts are too long for it",
              "each is REJECTED with its length and the limit, though the decode node has room; "
              "neither node allocates a page, "
              "runs a step or moves a byte of KV");
  const uint64_t limit =
      nodes.prefill.call([](PrefillSide& side) { return side.node->info().context_tokens; });
  account.check(limit == kShortPoolTokens, "the prefill node reports a limit of {} tokens",
                grouped(limit));

  const auto read_wire = [](PrefillSide& side) { return side.link->bytes_from_node(); };
  const uint64_t handshake_bytes = nodes.prefill.call(read_wire);
  const std::set<uint64_t> lengths = too_long_lengths();
  account.did(fmt::format(
      "sent prompts of {} lengths, since each is megabytes: the edges of every limit, and an even "
      "spread between the pool and the context",
      lengths.size()));
  const Tokens longest = prompt_of(Tenant::kAlice, *lengths.rbegin());
  const auto check_rejected = [&](uint64_t bound, uint64_t last, kvsafe_code reason) {
    std::vector<const Heard*> replies;
    uint64_t right_count = 0;
    for (const uint64_t length : lengths) {
      if (length <= bound || length > last) continue;
      const Heard& reply = nodes.client.await(nodes.submit(std::span(longest).first(length), 1));
      replies.push_back(&reply);
      right_count += reply.ended_as(KVSAFE_STATE_REJECTED, reason) && reply.tokens.empty() &&
                     mentions(reply.end.message, length) && mentions(reply.end.message, bound);
    }
    account.check(right_count == replies.size(), "{} of {} lengths from {} to {}: REJECTED ({})",
                  right_count, replies.size(), grouped(bound + 1), grouped(last),
                  kvsafe_code_name(reason));
    account.quote(replies.front()->end.message);
    return replies.size();
  };
  const uint64_t asked_count =
      check_rejected(kShortPoolTokens, kContextTokens, KVSAFE_E_POOL_TOO_SMALL);
  check_rejected(kContextTokens, longest.size(), KVSAFE_E_CONTEXT_EXCEEDED);

  check_did_nothing(account, "prefill", nodes.prefill_totals(), asked_count);
  check_did_nothing(account, "decode", nodes.decode.totals(), lengths.size());
  const uint64_t bytes_each = (nodes.prefill.call(read_wire) - handshake_bytes) / asked_count;
  account.check(bytes_each > 0 && bytes_each < kPageTokens * sizeof(Slot),
                "a relay on the wire counted {} bytes from prefill for each: its refusal, in TLS",
                bytes_each);
}

void longest_prompt_is_exact(Account& account, Deployment& nodes) {
  account.act("The longest prompt that fits the short pool",
              "it takes every page of that pool, and finishes exactly");
  const Tokens prompt = prompt_of(Tenant::kAlice, kShortPoolTokens);
  nodes.check_finishes_exactly(account, nodes.submit(prompt, kReplyTokens), prompt, kReplyTokens);
  nodes.settle();
  const kvsafe_stats stats = nodes.prefill_totals().stats;
  account.check(stats.pages_allocated_total == stats.pages_total &&
                    stats.kv_bytes_sent_total == kv_bytes_of(prompt),
                "prefill allocated {} of its {} pages, sent {} KV bytes, and has every page back",
                grouped(stats.pages_allocated_total), grouped(stats.pages_total),
                grouped(stats.kv_bytes_sent_total));
}

void preflight_fails(Account& account, Deployment& nodes) {
  account.act("Preflight, on the incident's configuration",
              "it fails, so the launch would have stopped here");
  constexpr std::array<std::pair<std::string_view, kvsafe_code>, 2> kExpected{
      {{"prefill_pool", KVSAFE_E_POOL_TOO_SMALL}, {"full_context", KVSAFE_E_POOL_TOO_SMALL}}};
  check_preflight(account, nodes, KVSAFE_STATE_FAILED, KVSAFE_E_POOL_TOO_SMALL, kExpected);
}

void full_context_is_exact_on_dirty_pools(Account& account, Deployment& nodes) {
  account.act(
      fmt::format("Pools of {} tokens, full of another tenant's KV", grouped(kFullPoolTokens)),
      "a prompt of the full context finishes exactly");
  fill_pools(account, nodes);
  account.did("sent Alice's prompt, for which there is no page that was not Bob's");
  const Tokens prompt = prompt_of(Tenant::kAlice, kContextTokens);
  const Heard& reply = nodes.submit(prompt, kReplyTokens);
  nodes.check_finishes_exactly(account, reply, prompt, 1);
  account.quote(reply.end.message);
  nodes.settle();
}

void preflight_passes(Account& account, Deployment& nodes) {
  account.act(fmt::format("Preflight, with pools of {} tokens", grouped(kFullPoolTokens)),
              "it passes, on the very nodes that met those faults");
  constexpr std::array<std::pair<std::string_view, kvsafe_code>, 3> kExpected{
      {{"prefill_pool", KVSAFE_OK}, {"full_context", KVSAFE_OK}, {"one_more", KVSAFE_OK}}};
  check_preflight(account, nodes, KVSAFE_STATE_FINISHED, KVSAFE_OK, kExpected);
}

}  // namespace kvsafe::replay
