#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <cfenv>
#include <filesystem>
#include <future>
#include <set>
#include <thread>
#include <utility>

#include "tests/support/checkpoint_writer.h"
#include "tests/support/host.h"

namespace kvsafe::host {
namespace {

using Serving = Host;

std::set<std::string> names_in(const char* folder) {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

TEST_F(Serving, EventsFollowTheStatesAndCarryTheTotals) {
  const kvsafe_node decode = start_decode();
  connect(decode, start_prefill());
  const Heard heard = generate(decode, toy::prompt(50));
  std::vector<uint32_t> kinds;
  uint64_t progress = 0;
  for (const kvsafe_event& event : heard.events) {
    if (kinds.empty() || kinds.back() != event.kind) kinds.push_back(event.kind);
    if (event.kind != KVSAFE_EVENT_PROGRESS) continue;
    EXPECT_GE(event.progress, std::exchange(progress, event.progress));
    EXPECT_EQ(event.progress_total, 50U);
  }
  EXPECT_EQ(kinds, std::vector<uint32_t>({KVSAFE_EVENT_ACCEPTED, KVSAFE_EVENT_PROGRESS,
                                          KVSAFE_EVENT_TOKEN, KVSAFE_EVENT_END}));
  EXPECT_EQ(progress, 50U);
  EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FINISHED, KVSAFE_LENGTH));
  EXPECT_EQ(heard.end().kv_bytes_verified, 49 * toy::kTokenBytes);
}

TEST_F(Serving, BuiltInRunnerIsBitIdenticalLocalOrRemoteAloneOrInABatch) {
  for (const auto family : CheckpointSpec::kFamilies) {
    SCOPED_TRACE(model_type_of(family));
    const TempDir model;
    write_checkpoint(model.path(), {.family = family, .window_tokens = 21});
    kvsafe_node_config config{.struct_size = sizeof config,
                              .model_path = model.path().c_str(),
                              .network = &dialling,
                              .threads = 1};
    const kvsafe_node decode = start(config);
    config.role = KVSAFE_ROLE_PREFILL;
    config.network = &listening;
    config.chunk_tokens = 13;
    config.threads = 2;
    connect(decode, start(config));

    const std::vector<uint64_t> lengths = {1, 2, 15, 16, 17, 18, 33, 96};
    for (const uint64_t length : lengths) submit(decode, toy::prompt(length), length);
    std::map<uint64_t, Heard> batch;
    for (const uint64_t length : lengths) batch[length] = await(length);
    for (const uint64_t length : lengths) {
      const Heard alone = generate(decode, toy::prompt(length), {.prefill = KVSAFE_PREFILL_LOCAL});
      EXPECT_TRUE(ended_as(batch[length], KVSAFE_STATE_FINISHED, KVSAFE_LENGTH));
      EXPECT_EQ(batch[length].tokens, alone.tokens);
      EXPECT_EQ(batch[length].logprobs, alone.logprobs);
    }
  }
}

TEST_F(Serving, HostsRoundingModeDoesNotReachTheLogits) {
  write_checkpoint(folder.path());
  const kvsafe_node_config config{.struct_size = sizeof config,
                                  .model_path = folder.path().c_str()};
  const kvsafe_node plain = start(config);
  std::fesetround(FE_UPWARD);
  const kvsafe_node other = start(config);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(generate(other, toy::prompt(40)).logprobs, generate(plain, toy::prompt(40)).logprobs);
}

TEST_F(Serving, ShortPoolIsRefusedUnlessAllowedAndThenIsTheLimit) {
  kvsafe_node_config config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
  config.pool_tokens = 99;
  kvsafe_node node{};
  EXPECT_TRUE(
      failed(kvsafe_node_create(&config, &node, &error), KVSAFE_E_POOL_TOO_SMALL, {"99", "256"}));
  config.allow_short_pool = 1;
  node = start(config);
  EXPECT_EQ(info_of(node).context_tokens, 99U);
  EXPECT_EQ(decode_runner.setup->context_tokens, 99U);
  EXPECT_EQ(generate(node, toy::prompt(99)).tokens.size(), 1U);
  EXPECT_TRUE(
      ended_as(generate(node, toy::prompt(100)), KVSAFE_STATE_REJECTED, KVSAFE_E_POOL_TOO_SMALL));
}

TEST_F(Serving, KeptLogitsAreThoseThatTheTokensWereDrawnFrom) {
  const kvsafe_request request = submit(start_decode(), toy::prompt(5), 1, {.keep_logits = 2});
  const Heard heard = await(1);
  std::vector<float> logits(toy::kVocabSize);
  size_t count = 0;
  for (size_t index = 0; index < 2; ++index) {
    ok(kvsafe_request_get_logits(request, index, logits.data(), logits.size(), &count, &error));
    EXPECT_EQ(std::ranges::max_element(logits) - logits.begin(), heard.tokens[index]);
  }
  EXPECT_TRUE(failed(kvsafe_request_get_logits(request, 2, logits.data(), 50, &count, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"keep_logits is 2"}));
}

TEST_F(Serving, DescriptorIsReadableExactlyWhileEventsWait) {
  pollfd watched{.events = POLLIN};
  ok(kvsafe_queue_get_fd(queue, &watched.fd, &error));
  EXPECT_EQ(poll(&watched, 1, 0), 0);
  submit(start_decode(), toy::prompt(5), 1);
  EXPECT_EQ(poll(&watched, 1, -1), 1);
  await(1);
  EXPECT_EQ(poll(&watched, 1, 0), 0);
}

TEST_F(Serving, ReleasingAQueueWakesItsPoller) {
  auto poller = std::async(std::launch::async, [&] {
    kvsafe_event event;
    size_t count = 0;
    return kvsafe_queue_poll(queue, &event, 1, sizeof event, &count, -1, nullptr);
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  ok(kvsafe_queue_release(queue, &error));
  EXPECT_EQ(poller.get(), KVSAFE_E_INVALID_HANDLE);
}

TEST_F(Serving, HostThatStopsPollingIsRefusedMoreAndLosesNoEndState) {
  const kvsafe_node decode = start_decode();
  const auto submit_empty = [&](uint64_t user_data) {
    kvsafe_request request{};
    const kvsafe_code code =
        kvsafe_request_submit(decode, nullptr, 0, nullptr, queue, user_data, &request, &error);
    return code == KVSAFE_OK ? kvsafe_request_release(request, &error) : code;
  };
  for (uint64_t index = 0; index < 65536; ++index) ok(submit_empty(index));
  EXPECT_TRUE(failed(submit_empty(0), KVSAFE_E_OVERLOADED, {"65536"}));
  EXPECT_EQ(error.retryable, 1U);
  for (uint64_t index = 0; index < 65536; ++index) {
    ASSERT_EQ(await(index).end().state, KVSAFE_STATE_REJECTED);
  }
  ok(submit_empty(0));
}

TEST_F(Serving, StepMayBeCompletedLaterFromAnotherThreadButOnlyOnce) {
  std::promise<kvsafe_step_id> submitted;
  decode_runner.on_submit = [&](const kvsafe_step& step) { submitted.set_value(step.id); };
  submit(start_decode(), toy::prompt(5), 1);
  const kvsafe_step_id step = submitted.get_future().get();
  ok(kvsafe_step_complete(step, "device \xff lost", &error));
  EXPECT_TRUE(failed(kvsafe_step_complete(step, nullptr, &error), KVSAFE_E_INVALID_HANDLE));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER, {"device \uFFFD lost"}));
}

TEST_F(Serving, ReleasingANodeEndsItsRequestsAndReleasesItsRunnerOnce) {
  std::promise<kvsafe_step_id> submitted;
  decode_runner.on_submit = [&](const kvsafe_step& step) { submitted.set_value(step.id); };
  const kvsafe_node decode = start_decode();
  const kvsafe_request request = submit(decode, toy::prompt(5), 1);
  const kvsafe_step_id step = submitted.get_future().get();
  ok(kvsafe_node_release(decode, &error));
  EXPECT_EQ(decode_runner.times_released, 1);
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_SHUTTING_DOWN));
  EXPECT_TRUE(failed(kvsafe_step_complete(step, nullptr, &error), KVSAFE_E_INVALID_HANDLE));
  ok(kvsafe_request_cancel(request, &error));
  ok(kvsafe_request_release(request, &error));
}

TEST_F(Serving, StepOfARunnerWithNoReleaseKeepsItsPagesAfterItsNodeHasGone) {
  std::promise<kvsafe_step_id> submitted;
  decode_runner.on_submit = [&](const kvsafe_step& step) { submitted.set_value(step.id); };
  decode_runner.table.release = nullptr;
  const kvsafe_node decode = start_decode();
  void* const pages = decode_runner.setup->layout->planes[0].base;
  submit(decode, toy::prompt(5), 1);
  const kvsafe_step_id step = submitted.get_future().get();
  ok(kvsafe_node_release(decode, &error));
  EXPECT_EQ(msync(pages, 1, MS_ASYNC), 0) << "the pool was unmapped";
  ok(kvsafe_step_complete(step, nullptr, &error));
}

TEST_F(Serving, NodeReleasedWhileAnotherThreadSubmitsLosesNoRequest) {
  const kvsafe_node decode = start_decode();
  auto submitter = std::async(std::launch::async, [&] {
    const uint32_t token = 1;
    uint64_t count = 0;
    kvsafe_request request{};
    while (kvsafe_request_submit(decode, &token, 1, nullptr, queue, count, &request, nullptr) ==
           KVSAFE_OK) {
      kvsafe_request_release(request, nullptr);
      ++count;
    }
    return count;
  });
  wait_until([&] { return stats_of(decode).requests_cancelled_total > 10; });
  ok(kvsafe_node_release(decode, &error));
  for (uint64_t index = submitter.get(); index-- > 0;) {
    ASSERT_EQ(await(index).end().kind, KVSAFE_EVENT_END);
  }
}

TEST_F(Serving, CallbackThatWouldWaitForItselfGetsAnError) {
  static std::atomic<uint64_t> node_id;
  static std::atomic<kvsafe_code> from_sink;
  kvsafe_node_config config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
  config.log = [](void*, uint32_t, const char*) {
    kvsafe_stats stats{.struct_size = sizeof stats};
    from_sink = kvsafe_node_get_stats({node_id}, &stats, nullptr);
  };
  decode_runner.on_submit = [&](const kvsafe_step& step) {
    kvsafe_step_complete(step.id, kvsafe_code_name(kvsafe_node_release({node_id}, nullptr)),
                         nullptr);
  };
  node_id = start(config).id;
  connect({node_id}, start_prefill());
  EXPECT_TRUE(ended_as(generate({node_id}, toy::prompt(5)), KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER,
                       {"invalid_state"}));
  EXPECT_EQ(from_sink, KVSAFE_E_INVALID_STATE);
}

TEST_F(Serving, RunnerThatCannotAttachStaysTheHosts) {
  decode_runner.table.attach = [](void*, const kvsafe_runner_setup*, kvsafe_error* why) {
    std::string("no such GPU").copy(why->message, sizeof why->message);
    return kvsafe_code{KVSAFE_E_UNSUPPORTED};
  };
  const kvsafe_node_config config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
  kvsafe_node node{};
  EXPECT_TRUE(
      failed(kvsafe_node_create(&config, &node, &error), KVSAFE_E_UNSUPPORTED, {"no such GPU"}));
  EXPECT_EQ(decode_runner.times_released, 0);
}

TEST_F(Serving, DrainThatTimesOutFailsWhatIsLeft) {
  const kvsafe_node decode = start_decode();
  decode_runner.set_paused(true);
  submit(decode, toy::prompt(5), 1);
  EXPECT_TRUE(
      failed(kvsafe_node_drain(decode, 10, &error), KVSAFE_E_DEADLINE, {"requests left: 1"}));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_SHUTTING_DOWN));
  EXPECT_TRUE(
      ended_as(generate(decode, toy::prompt(5)), KVSAFE_STATE_REJECTED, KVSAFE_E_SHUTTING_DOWN));
}

TEST_F(Serving, EveryDescriptorIsCloseOnExecAndIsClosedOnRelease) {
  const std::set<std::string> before = names_in("/proc/self/fd");
  const kvsafe_node prefill = start_prefill();
  const kvsafe_node decode = start_decode();
  connect(decode, prefill);
  generate(decode, toy::prompt(9));
  const std::set<std::string> during = names_in("/proc/self/fd");
  EXPECT_GT(during.size(), before.size());
  for (const std::string& name : during) {
    EXPECT_TRUE(before.contains(name) || (fcntl(std::stoi(name), F_GETFD) & FD_CLOEXEC) != 0);
  }
  ok(kvsafe_node_release(prefill, &error));
  ok(kvsafe_node_release(decode, &error));
  EXPECT_EQ(names_in("/proc/self/fd"), before);
}

}  // namespace
}  // namespace kvsafe::host
