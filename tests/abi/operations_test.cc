// Watching and steering nodes that run.

#include <gmock/gmock.h>

#include <array>
#include <fstream>
#include <sstream>

#include "tests/support/host.h"

namespace kvsafe::host {
namespace {

using testing::HasSubstr;

class Operating : public Host {
 protected:
  Operating() {
    ok(kvsafe_scope_create("alice", 5, nullptr, 0, nullptr, 0, &alice, &error));
    ok(kvsafe_queue_create(&notices, &error));
  }
  ~Operating() override {
    kvsafe_scope_release(alice, nullptr);
    kvsafe_queue_release(notices, nullptr);
  }

  kvsafe_node start_watched(uint32_t role, const ToyRunner& runner) {
    kvsafe_node_config config = config_for(role, runner);
    config.event_queue = notices;
    config.event_user_data = role + 10;
    return start(config);
  }

  kvsafe_event next_notice() {
    kvsafe_event event{};
    size_t count = 0;
    ok(kvsafe_queue_poll(notices, &event, 1, sizeof event, &count, 120'000, &error));
    return event;
  }

  std::string metrics_of(kvsafe_node node) {
    std::string text(size_t{1} << 16, '\0');
    size_t size = 0;
    ok(kvsafe_node_get_metrics(node, text.data(), text.size(), &size, &error));
    return text.substr(0, size);
  }

  kvsafe_health health_of(kvsafe_node node) {
    kvsafe_health health{.struct_size = sizeof health};
    ok(kvsafe_node_get_health(node, &health, &error));
    return health;
  }

  kvsafe_load load_of(kvsafe_node node, uint32_t prefill) {
    kvsafe_load load{.struct_size = sizeof load};
    ok(kvsafe_node_get_load(node, prefill, &load, &error));
    return load;
  }

  kvsafe_scope alice{};
  kvsafe_queue notices{};
};

TEST_F(Operating, SharedScopeHitsAnotherTenantsPagesUntilThatTenantIsPurged) {
  const kvsafe_node decode = start_decode();
  const kvsafe_node prefill = start_prefill();
  connect(decode, prefill);
  kvsafe_scope bob{};
  std::array<kvsafe_scope, 2> shared{};
  ok(kvsafe_scope_create("bob", 3, nullptr, 0, nullptr, 0, &bob, &error));
  ok(kvsafe_scope_create_shared(alice, "team", 4, shared.data(), &error));
  ok(kvsafe_scope_create_shared(bob, "team", 4, &shared[1], &error));
  const auto cached = [&](kvsafe_scope scope) {
    const uint64_t count = generate(decode, toy::prompt(9), {.scope = scope}).end().cached_tokens;
    wait_until([&] { return stats_of(decode).pages_in_use + stats_of(prefill).pages_in_use == 0; });
    return count;
  };
  EXPECT_EQ(cached(shared[0]), 0U);
  EXPECT_EQ(cached(bob), 0U);
  EXPECT_EQ(cached(shared[1]), 8U);
  uint32_t unreached = 9;
  ok(kvsafe_node_purge(decode, "alice", 5, &unreached, &error));
  EXPECT_EQ(unreached, 0U);
  EXPECT_EQ(cached(shared[1]), 0U);
  EXPECT_EQ(cached(bob), 8U);

  for (const kvsafe_scope made : {bob, shared[0], shared[1]})
    ok(kvsafe_scope_release(made, &error));
  EXPECT_TRUE(
      failed(kvsafe_scope_create_shared(alice, "", 0, &bob, &error), KVSAFE_E_INVALID_ARGUMENT));
  EXPECT_TRUE(
      failed(kvsafe_scope_create_shared({}, "team", 4, &bob, &error), KVSAFE_E_INVALID_HANDLE));
}

TEST_F(Operating, BlockEventsAreNumberedAndCarryTheHashesThatARouterWorksOut) {
  const kvsafe_node node = start_watched(KVSAFE_ROLE_DECODE, decode_runner);
  const std::vector<uint32_t> prompt = toy::prompt(9);
  std::array<uint64_t, 3> hashes{};
  size_t count = 0;
  ok(kvsafe_scope_hash_pages(alice, prompt.data(), prompt.size(), 4, &hashes[1], 2, &count,
                             &error));
  ASSERT_EQ(count, 2U);
  generate(node, prompt, {.scope = alice, .max_tokens = 1});
  for (uint64_t number = 1; number <= 2; ++number) {
    const kvsafe_event event = next_notice();
    EXPECT_EQ(event.kind, KVSAFE_EVENT_PAGE_STORED);
    EXPECT_EQ(event.user_data, KVSAFE_ROLE_DECODE + 10U);
    EXPECT_EQ(event.sequence, number);
    EXPECT_EQ(event.page_hash, hashes.at(number));
    EXPECT_EQ(event.parent_hash, hashes.at(number - 1));
  }
  ok(kvsafe_node_purge(node, "alice", 5, nullptr, &error));
  EXPECT_EQ(next_notice().kind, KVSAFE_EVENT_PAGE_REMOVED);
}

TEST_F(Operating, GuardThatTripsOnThePrefillNodeLeavesARecordWithTheCallersTraceId) {
  prefill_runner.on_submit = [&](const kvsafe_step& step) {
    toy::run_step(*prefill_runner.setup->layout, step);
    const_cast<uint32_t*>(step.sequences[0].page_tables[0])[0] = 77;
    kvsafe_step_complete(step.id, nullptr, nullptr);
  };
  const kvsafe_node prefill = start_watched(KVSAFE_ROLE_PREFILL, prefill_runner);
  const kvsafe_node decode = start_decode();
  connect(decode, prefill);
  const Heard heard = generate(decode, toy::prompt(40), {.trace_id = {0xab, 0xcd}});
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FAILED, KVSAFE_E_OWNERSHIP));
  EXPECT_EQ(heard.end().trace_id[1], 0xcd);

  const kvsafe_event record = next_notice();
  EXPECT_EQ(record.kind, KVSAFE_EVENT_AUDIT);
  EXPECT_EQ(record.reason, KVSAFE_E_OWNERSHIP);
  EXPECT_EQ(record.request_id, 1U);
  EXPECT_THAT(record.trace_id, testing::ElementsAreArray(heard.end().trace_id));
  EXPECT_THAT(record.message, testing::AllOf(HasSubstr("trace abcd00"), HasSubstr("page 77")));
  EXPECT_THAT(metrics_of(prefill), HasSubstr("kvsafe_guard_trips_total{guard=\"ownership\"} 1\n"));
}

TEST_F(Operating, MetricsFollowTheWork) {
  const kvsafe_node decode = start_decode();
  connect(decode, start_prefill());
  for (int round = 0; round < 2; ++round) generate(decode, toy::prompt(9), {.scope = alice});
  generate(decode, toy::prompt(257));
  wait_until([&] { return stats_of(decode).pages_in_use == 0; });
  const std::string text = metrics_of(decode);
  for (const char* line :
       {R"(requests_ended_total{state="finished"} 2)", R"(requests{state="waiting"} 0)",
        R"(request_errors_total{reason="context_exceeded"} 1)", R"(pages{state="cached"} 6)",
        R"(guard_trips_total{guard="admission"} 1)",
        R"(transfer_bytes_total{direction="verified"} 256)",
        R"(first_token_seconds_bucket{le="+Inf"} 2)", R"(phase_seconds_count{phase="handoff"} 1)",
        "cached_tokens_total 8", "generated_tokens_total 12", "peers_connected 1", "accepting 1"}) {
    EXPECT_THAT(text, HasSubstr(std::string("\nkvsafe_") + line + "\n"));
  }
}

TEST_F(Operating, NodeIsReadyOnlyWhileItCanServeAndRouterSeesAPrefillNodesTrueLimit) {
  kvsafe_node_config config = config_for(KVSAFE_ROLE_PREFILL, prefill_runner);
  config.pool_tokens = 100;
  config.allow_short_pool = 1;
  const kvsafe_node prefill = start(config);
  const kvsafe_node decode = start_decode();
  connect(decode, prefill);
  wait_until([&] { return health_of(decode).ready == 1; });
  const kvsafe_load load = load_of(decode, 1);
  EXPECT_TRUE(load.connected && load.ready);
  EXPECT_EQ(load.context_tokens, 100U);
  EXPECT_EQ(load.pages_free * load.page_tokens, 100U);

  prefill_runner.set_paused(true);
  const kvsafe_request first = submit(decode, toy::prompt(90), 1);
  const kvsafe_request second = submit(decode, toy::prompt(80), 2);
  wait_until(
      [&] { return prefill_runner.steps_started == 1 && stats_of(prefill).requests_active == 2; });
  const kvsafe_load own = load_of(prefill, KVSAFE_PREFILL_LOCAL);
  EXPECT_EQ(
      std::tuple(own.requests_running, own.requests_waiting, own.prompt_tokens, own.pages_free),
      std::tuple(1U, 1U, 170U, 2U));
  prefill_runner.set_paused(false);

  ok(kvsafe_node_drain(prefill, 120'000, &error));
  EXPECT_TRUE(health_of(prefill).live && !health_of(prefill).ready);
  EXPECT_THAT(health_of(prefill).message, HasSubstr("draining"));
  for (const uint64_t number : {1, 2}) EXPECT_EQ(await(number).tokens.size(), 6U);
  for (const kvsafe_request made : {first, second}) ok(kvsafe_request_release(made, &error));
  ok(kvsafe_node_release(prefill, &error));
  wait_until([&] { return health_of(decode).ready == 0; });
  EXPECT_EQ(load_of(decode, 1).connected, 0U);
  ok(kvsafe_node_remove_prefill(decode, 1, &error));
  EXPECT_EQ(health_of(decode).ready, 1U);
  EXPECT_TRUE(failed(kvsafe_node_remove_prefill(decode, 1, &error), KVSAFE_E_INVALID_ARGUMENT));
}

TEST_F(Operating, TenantsOwnQuotaOverridesTheNodesUntilItIsTakenAway) {
  kvsafe_node_config config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
  config.tenant_pool_tokens = 20;
  const kvsafe_node node = start(config);
  const kvsafe_quota quota{.struct_size = sizeof quota, .pool_tokens = 40};
  const auto end = [&] { return generate(node, toy::prompt(30), {.scope = alice}).end(); };
  ok(kvsafe_node_set_quota(node, "alice", 5, &quota, &error));
  EXPECT_EQ(end().state, KVSAFE_STATE_FINISHED);
  ok(kvsafe_node_set_quota(node, "alice", 5, nullptr, &error));
  EXPECT_EQ(end().reason, KVSAFE_E_QUOTA_EXCEEDED);
  EXPECT_EQ(end().retryable, 0U);
}

TEST_F(Operating, KeyChangesInThreeStepsAndNoRequestFails) {
  const auto text_of = [](const std::string& path) {
    return (std::stringstream() << std::ifstream(path).rdbuf()).str();
  };
  ok(kvsafe_key_generate(folder.path("new").c_str(), &error));
  const std::string old_key = text_of(key_file);
  const std::string new_key = text_of(folder.path("new"));
  const kvsafe_node prefill = start_prefill();
  const kvsafe_node decode = start_decode();
  const auto give = [&](kvsafe_node node, const std::string& keys) {
    std::ofstream(key_file) << keys;
    return kvsafe_node_reload_keys(node, &error);
  };
  const auto reason_on_a_new_connection = [&] {
    uint32_t number = 0;
    ok(kvsafe_node_add_prefill(decode, info_of(prefill).address, &number, &error));
    const kvsafe_code reason = generate(decode, toy::prompt(9)).end().reason;
    ok(kvsafe_node_remove_prefill(decode, number, &error));
    wait_until([&] { return stats_of(decode).peers_connected == 0; });
    return reason;
  };
  for (const std::string& keys : {old_key + new_key, new_key + old_key, new_key}) {
    for (const kvsafe_node node : {decode, prefill}) {
      ok(give(node, keys));
      EXPECT_EQ(reason_on_a_new_connection(), KVSAFE_LENGTH);
    }
  }
  EXPECT_TRUE(failed(give(prefill, "half a key"), KVSAFE_E_INVALID_ARGUMENT, {key_file}));
  EXPECT_EQ(reason_on_a_new_connection(), KVSAFE_LENGTH);
  ok(give(decode, old_key));
  EXPECT_EQ(reason_on_a_new_connection(), KVSAFE_E_AUTHENTICATION);

  ok(give(decode, new_key));
  connect(decode, prefill);
  generate(decode, toy::prompt(9));
  ok(give(prefill, old_key));
  EXPECT_EQ(generate(decode, toy::prompt(9)).end().reason,
            KVSAFE_LENGTH);  // Its connection goes on.
}

}  // namespace
}  // namespace kvsafe::host
