#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>

#include "tests/support/host.h"

namespace kvsafe::host {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

class PreflightTest : public Host {
 protected:
  PreflightTest() { prefill_runner.flaws = decode_runner.flaws = toy::kSound; }

  kvsafe_node start_both() {
    const kvsafe_node decode = start(decode_config);
    connect(decode, prefill = start(prefill_config));
    return decode;
  }

  kvsafe_preflight begin(kvsafe_node node, uint32_t wanted = 0) {
    const kvsafe_preflight_options options{
        .struct_size = sizeof options, .prefill = wanted, .flags = flags};
    kvsafe_preflight preflight{};
    ok(kvsafe_preflight_start(node, &options, queue, 7, &preflight, &error));
    return preflight;
  }

  // Each check's name, followed by its result's if it failed.
  std::vector<std::string> run(kvsafe_node node, uint32_t wanted = 0) {
    const kvsafe_preflight preflight = begin(node, wanted);
    heard = await(7);
    size_t count = 0;
    checks.resize(16);
    ok(kvsafe_preflight_get_checks(preflight, checks.data(), checks.size(), sizeof(kvsafe_check),
                                   &count, &error));
    ok(kvsafe_preflight_release(preflight, &error));
    checks.resize(count);
    std::vector<std::string> rows;
    for (const kvsafe_check& check : checks) {
      rows.emplace_back(check.name);
      if (check.result != KVSAFE_OK)
        rows.back().append(": ").append(kvsafe_code_name(check.result));
    }
    return rows;
  }

  kvsafe_node_config prefill_config = config_for(KVSAFE_ROLE_PREFILL, prefill_runner);
  kvsafe_node_config decode_config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
  kvsafe_node prefill{};
  uint32_t flags = 0;
  Heard heard;
  std::vector<kvsafe_check> checks;
};

TEST_F(PreflightTest, SoundDeploymentPassesByMovingTheWholeContextTwice) {
  EXPECT_THAT(run(start_both()), ElementsAre("decode_pool", "match", "prefill_pool",
                                             "partial_pages", "full_context", "one_more"));
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FINISHED, KVSAFE_OK));
  EXPECT_THAT(checks[4].message, HasSubstr("length of 256"));
  EXPECT_THAT(checks[5].message, HasSubstr("257 tokens"));
  EXPECT_EQ(stats_of(prefill).kv_bytes_sent_total, toy::kTokenBytes * 2 * (37 + 255));

  heard.events.pop_back();
  ASSERT_GT(heard.events.size(), 4U);
  EXPECT_TRUE(std::ranges::is_sorted(heard.events, {}, &kvsafe_event::progress));
  EXPECT_EQ(heard.events.back().progress, heard.events.back().progress_total);
}

TEST_F(PreflightTest, NodeThatWorksAloneIsCheckedAloneAtAnyContext) {
  for (const uint64_t context : {1, 2, 5, 255}) {
    decode_config.context_tokens = decode_config.pool_tokens = context;
    EXPECT_THAT(run(start(decode_config)),
                ElementsAre("decode_pool", "partial_pages", "full_context", "one_more"));
  }
}

TEST_F(PreflightTest, ShortPrefillPoolFailsWithBothNumbers) {
  prefill_config.pool_tokens = 160;
  prefill_config.allow_short_pool = 1;
  EXPECT_THAT(run(start_both()),
              ElementsAre("decode_pool", "match", "prefill_pool: pool_too_small", "partial_pages",
                          "full_context: pool_too_small", "one_more"));
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FAILED, KVSAFE_E_POOL_TOO_SMALL,
                       {"prefill_pool", "160", "256"}));
}

TEST_F(PreflightTest, ShortDecodePoolFails) {
  decode_config.pool_tokens = 255;
  decode_config.allow_short_pool = 1;
  EXPECT_THAT(run(start_both()),
              ElementsAre("decode_pool: pool_too_small", "match", "prefill_pool", "partial_pages",
                          "full_context: pool_too_small", "one_more"));
}

TEST_F(PreflightTest, ShorterPrefillContextFails) {
  prefill_config.context_tokens = 255;
  EXPECT_THAT(run(start_both()),
              ElementsAre("decode_pool", "match: mismatch", "prefill_pool", "partial_pages",
                          "full_context: context_exceeded", "one_more"));
  EXPECT_THAT(checks[1].message, AllOf(HasSubstr("255"), HasSubstr("256")));
}

TEST_F(PreflightTest, EachPrefillNodeIsCheckedUnlessOneIsNamed) {
  prefill_runner.table.model_id = "another";
  const kvsafe_node decode = start_both();
  ToyRunner second;
  second.flaws = toy::kSound;
  const kvsafe_node second_node = start(config_for(KVSAFE_ROLE_PREFILL, second));
  connect(decode, second_node);

  EXPECT_THAT(run(decode), ElementsAre("decode_pool", "match: mismatch", "match", "prefill_pool",
                                       "partial_pages", "full_context", "one_more"));
  EXPECT_THAT(checks[1].message, HasSubstr("model differs"));
  EXPECT_EQ(checks[1].prefill, 1U);
  EXPECT_EQ(checks[2].prefill, 2U);
  EXPECT_EQ(run(decode, 2).size(), 6U);
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FINISHED, KVSAFE_OK));
  EXPECT_EQ(run(decode, KVSAFE_PREFILL_LOCAL).size(), 4U);
  ok(kvsafe_node_release(second_node, &error));
}

TEST_F(PreflightTest, DecodeRunnerThatReadsPastTheWrittenSlotsFails) {
  decode_runner.flaws.reads_tail = true;
  // A context of whole pages has no tail, which is why the short request is there.
  EXPECT_THAT(run(start_both()), ElementsAre("decode_pool", "match", "prefill_pool",
                                             "partial_pages: runner", "full_context", "one_more"));
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER, {"position 37"}));
}

TEST_F(PreflightTest, PrefillRunnerThatReadsPastTheWrittenSlotsFails) {
  // As an earlier layer's output would, the slot after the last flows into the KV.
  prefill_runner.on_submit = [this](const kvsafe_step& step) {
    const kvsafe_layout& layout = *prefill_runner.setup->layout;
    toy::run_step(layout, step, toy::kSound);
    const kvsafe_sequence& sequence = step.sequences[0];
    const uint64_t end = sequence.first_position + sequence.token_count;
    if (const uint64_t slot = end % layout.page_tokens; slot != 0) {
      const kvsafe_plane& plane = layout.planes[0];
      auto* page = static_cast<std::byte*>(plane.base) +
                   sequence.page_tables[0][end / layout.page_tokens] * plane.page_stride;
      page[(slot - 1) * plane.token_stride] ^= page[slot * plane.token_stride];
    }
    kvsafe_step_complete(step.id, nullptr, nullptr);
  };
  EXPECT_THAT(run(start_both()),
              ElementsAre("decode_pool", "match", "prefill_pool", "partial_pages: runner",
                          "full_context: runner", "one_more"));
}

TEST_F(PreflightTest, RunnerThatSkipsOneWriteDeepInTheContextFails) {
  for (const uint64_t position : {170, 254, 255}) {
    prefill_runner.flaws.unwritten_position = decode_runner.flaws.unwritten_position = position;
    EXPECT_THAT(run(start_both()),
                ElementsAre("decode_pool", "match", "prefill_pool", "partial_pages",
                            "full_context: runner", "one_more"));
  }
}

TEST_F(PreflightTest, RunnerThatNeverWritesItsKeysFails) {
  // Softmax sees only the differences between keys, so an even fill would pass.
  decode_runner.planes.push_back(
      {.struct_size = sizeof(kvsafe_plane), .dtype = KVSAFE_DTYPE_F32, .head_size = 1, .group = 1});
  decode_runner.layout = toy::layout_of(decode_runner.planes, 4);
  decode_runner.on_submit = [this](const kvsafe_step& step) {
    kvsafe_layout layout = *decode_runner.setup->layout;
    const kvsafe_plane& keys = layout.planes[--layout.plane_count];
    toy::run_step(layout, step, toy::kSound);
    const kvsafe_sequence& sequence = step.sequences[0];
    const auto key_in = [&](size_t ordinal) {
      return *reinterpret_cast<float*>(static_cast<std::byte*>(keys.base) +
                                       sequence.page_tables[1][ordinal] * keys.page_stride);
    };
    if (sequence.logits) sequence.logits[0] += key_in(1) - key_in(0);
    kvsafe_step_complete(step.id, nullptr, nullptr);
  };
  EXPECT_THAT(run(start(decode_config)), ElementsAre("decode_pool", "partial_pages: runner",
                                                     "full_context: runner", "one_more"));
}

TEST_F(PreflightTest, DecodeRunnerThatSkipsWritingAGeneratedTokenFails) {
  decode_runner.flaws.unwritten_position = 40;
  run(start_both());
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER, {"position 40"}));
}

TEST_F(PreflightTest, PatternsAreTwoAndFiniteAndLaterRequestsGetZeroTailsAgain) {
  std::set<float> tails;
  decode_runner.on_submit = [&](const kvsafe_step& step) {
    const kvsafe_layout& layout = *decode_runner.setup->layout;
    const kvsafe_sequence& sequence = step.sequences[0];
    const uint64_t end = sequence.first_position + sequence.token_count;
    if (const uint64_t slot = end % layout.page_tokens; slot != 0) {
      const kvsafe_plane& plane = layout.planes[1];
      float value = 0;
      std::memcpy(&value,
                  static_cast<std::byte*>(plane.base) + slot * plane.token_stride +
                      sequence.page_tables[0][end / layout.page_tokens] * plane.page_stride,
                  sizeof value);
      EXPECT_TRUE(std::isfinite(value));
      tails.insert(value);
    }
    toy::run_step(layout, step, toy::kSound);
    kvsafe_step_complete(step.id, nullptr, nullptr);
  };
  const kvsafe_node decode = start(decode_config);
  run(decode);
  EXPECT_THAT(tails, ElementsAre(testing::Gt(0), testing::Gt(0)));
  tails.clear();
  generate(decode, toy::prompt(38));
  EXPECT_THAT(tails, ElementsAre(0));
}

TEST_F(PreflightTest, ReleasingItOrItsNodeEndsItOnce) {
  const kvsafe_node decode = start_both();
  prefill_runner.set_paused(true);
  const kvsafe_preflight first = begin(decode);
  wait_until([&] { return prefill_runner.steps_started > 0; });
  ok(kvsafe_preflight_release(first, &error));
  EXPECT_TRUE(ended_as(await(7), KVSAFE_STATE_CANCELLED, KVSAFE_E_CANCELLED));
  wait_until([&] { return stats_of(prefill).requests_active == 0; });

  const kvsafe_preflight second = begin(decode);
  ok(kvsafe_node_release(decode, &error));
  EXPECT_TRUE(ended_as(await(7), KVSAFE_STATE_FAILED, KVSAFE_E_SHUTTING_DOWN));
  ok(kvsafe_preflight_release(second, &error));
}

TEST_F(PreflightTest, LinkIsMeasuredOverEachTransportWithoutARunner) {
  flags = KVSAFE_PREFLIGHT_LINK;
  for (const char* transport : {"shm", "tcp"}) {
    dialling.transport = transport;
    EXPECT_THAT(run(start_both()), ElementsAre("match", "link"));
    EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FINISHED, KVSAFE_OK));
    EXPECT_STREQ(checks[0].transport, "");
    EXPECT_STREQ(checks[1].transport, transport);
    EXPECT_GT(checks[1].round_trip_ns, 0U);
    EXPECT_GT(checks[1].bytes_per_second, 0U);
  }
  EXPECT_EQ(prefill_runner.steps_started + decode_runner.steps_started, 0);
}

TEST_F(PreflightTest, InspectionNeedsNoConfigAndFollowsOneThatIsGiven) {
  size_t count = 0;
  const auto inspect = [&](const kvsafe_network_config* config, size_t stride) {
    return kvsafe_network_inspect(config, checks.data(), checks.size(), stride, &count, &error);
  };
  EXPECT_TRUE(failed(inspect(nullptr, sizeof(kvsafe_check)), KVSAFE_E_BUFFER_TOO_SMALL));
  checks.resize(count);
  ok(inspect(nullptr, sizeof(kvsafe_check)));
  EXPECT_STREQ(checks.at(0).name, "tcp");
  EXPECT_THAT(checks[0].message, HasSubstr("AES"));
  EXPECT_TRUE(failed(inspect(nullptr, 8), KVSAFE_E_INVALID_ARGUMENT, {"kvsafe_check"}));

  kvsafe_network_config config{.struct_size = sizeof config, .trusted_fabric = 1};
  ok(inspect(&config, sizeof(kvsafe_check)));
  EXPECT_THAT(checks[0].message, HasSubstr("unencrypted"));
  config.transport = "pigeon";
  EXPECT_TRUE(failed(inspect(&config, sizeof(kvsafe_check)), KVSAFE_E_UNSUPPORTED, {"pigeon"}));
}

TEST_F(PreflightTest, BadArgumentsAreRefused) {
  const kvsafe_node decode = start_both();
  kvsafe_preflight preflight{};
  EXPECT_TRUE(failed(kvsafe_preflight_start(prefill, nullptr, queue, 7, &preflight, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"prefill node"}));
  kvsafe_preflight_options options{.struct_size = sizeof options, .prefill = 2};
  EXPECT_TRUE(failed(kvsafe_preflight_start(decode, &options, queue, 7, &preflight, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"prefill node 2"}));
  options.prefill = KVSAFE_PREFILL_LOCAL;
  options.flags = KVSAFE_PREFLIGHT_LINK;
  EXPECT_TRUE(failed(kvsafe_preflight_start(decode, &options, queue, 7, &preflight, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"a link leads to a prefill node"}));
  options.flags |= 2;
  EXPECT_TRUE(failed(kvsafe_preflight_start(decode, &options, queue, 7, &preflight, &error),
                     KVSAFE_E_UNSUPPORTED, {"flags 0x2"}));

  preflight = begin(decode);
  EXPECT_TRUE(ended_as(await(7), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  size_t count = 0;
  EXPECT_TRUE(failed(
      kvsafe_preflight_get_checks(preflight, nullptr, 0, sizeof(kvsafe_check), &count, &error),
      KVSAFE_E_BUFFER_TOO_SMALL));
  EXPECT_EQ(count, 6U);
  ok(kvsafe_preflight_release(preflight, &error));
  EXPECT_TRUE(failed(kvsafe_preflight_release(preflight, &error), KVSAFE_E_INVALID_HANDLE));
}

}  // namespace
}  // namespace kvsafe::host
