// Whole nodes on a GPU, through the public header.

#include <cmath>

#include "tests/gpu/driver.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/host.h"

namespace kvsafe::on_gpu {
namespace {

using host::ended_as;

class Serving : public host::Host {
 protected:
  using Logits = std::vector<float>;
  static constexpr size_t kReplyTokens = 2;

  Serving() { use_gpu(); }

  kvsafe_node_config config_on(const char* device, uint32_t role = KVSAFE_ROLE_DECODE) {
    if (!std::exchange(is_written_, true)) write_checkpoint(model, spec);
    return {.struct_size = sizeof(kvsafe_node_config),
            .role = role,
            .model_path = model.c_str(),
            .network = role == KVSAFE_ROLE_DECODE ? &dialling : &listening,
            .device = device,
            .pool_tokens = 2 * uint64_t{spec.context_tokens},
            .max_running = 8,
            .threads = 1};
  }

  std::vector<uint32_t> prompt(size_t length) const {
    std::vector<uint32_t> tokens(length);
    for (size_t i = 0; i < length; ++i) tokens[i] = (length + i * i * 7) % spec.vocab_size;
    return tokens;
  }

  kvsafe_request ask(kvsafe_node node, size_t length, uint64_t id, kvsafe_scope scope = {}) {
    return submit(node, prompt(length), id,
                  {.scope = scope, .max_tokens = kReplyTokens, .keep_logits = kReplyTokens});
  }

  // Those of the whole reply.
  Logits logits_of(kvsafe_request request, uint64_t id) {
    last = await(id);
    EXPECT_TRUE(ended_as(last, KVSAFE_STATE_FINISHED, KVSAFE_LENGTH));
    Logits logits(kReplyTokens * spec.vocab_size);
    for (size_t i = 0, count = 0; i < kReplyTokens; ++i) {
      ok(kvsafe_request_get_logits(request, i, &logits[i * spec.vocab_size], spec.vocab_size,
                                   &count, &error));
    }
    return logits;
  }

  Logits run(kvsafe_node node, size_t length, kvsafe_scope scope = {}) {
    const uint64_t id = ++last_id_;
    return logits_of(ask(node, length, id, scope), id);
  }

  static float distance(const Logits& a, const Logits& b) {
    float worst = 0;
    for (size_t i = 0; i < a.size(); ++i) {
      const float gap = std::abs(a[i] - b[i]);
      if (!(gap <= worst)) worst = std::isnan(gap) ? INFINITY : gap;
    }
    return worst;
  }

  CheckpointSpec spec{.vocab_size = 37, .hidden_size = 36, .mlp_size = 45, .window_tokens = 11};
  std::string model = folder.path("model");
  host::Heard last;

 private:
  bool is_written_ = false;
  uint64_t last_id_ = 1000;
};

class Families : public Serving, public testing::WithParamInterface<CheckpointSpec::Family> {};
INSTANTIATE_TEST_SUITE_P(, Families, testing::ValuesIn(CheckpointSpec::kFamilies),
                         [](const auto& test) { return model_type_of(test.param); });

TEST_P(Families, LogitsAgreeWithTheCpuRunners) {
  spec.family = GetParam();
  const auto turn = static_cast<size_t>(GetParam());
  spec.dtype = std::array{Dtype::kF32, Dtype::kF16, Dtype::kBf16}[turn % 3];
  spec.biases = spec.tied_output = turn % 2 == 0;
  const Logits expected = run(start(config_on("cpu")), 35);
  EXPECT_LT(distance(run(start(config_on("cuda:0")), 35), expected), 0.02);
}

TEST_F(Serving, NoChunkPageSizeOrNeighbourChangesABit) {
  spec.family = CheckpointSpec::Family::kQwen3;
  spec.dtype = Dtype::kBf16;
  kvsafe_node_config config = config_on("cuda:0");
  config.kv_dtype = config.activation_dtype = KVSAFE_DTYPE_BF16;
  const kvsafe_node alone = start(config);
  config.chunk_tokens = 13;
  config.page_tokens = 5;
  const kvsafe_node busy = start(config);
  std::map<size_t, kvsafe_request> requests;
  for (const size_t length : {1, 16, 40}) requests[length] = ask(busy, length, length);
  for (const auto& [length, request] : requests) {
    EXPECT_EQ(logits_of(request, length), run(alone, length)) << length;
  }
}

TEST_F(Serving, ADrawOnTheGpuIsTheHostsAndNoOptionChangesItsLogProbability) {
  const kvsafe_node node = start(config_on("cuda:0"));
  kvsafe_request_options options{.max_tokens = 6, .seed = 5, .temperature = 1.5};
  const host::Heard on_device = generate(node, prompt(3), options);
  options.min_p = 1e-30;  // It drops nothing, but only the host can filter.
  const host::Heard on_host = generate(node, prompt(3), options);
  EXPECT_EQ(on_host.tokens, on_device.tokens);
  EXPECT_EQ(on_host.logprobs, on_device.logprobs);

  const host::Heard greedy = generate(node, prompt(3), {.max_tokens = 6, .top_logprobs = 1});
  ASSERT_EQ(greedy.tokens.size(), 6U);
  EXPECT_NE(greedy.tokens, on_device.tokens);
  for (const kvsafe_event& event : greedy.events) {
    if (event.kind != KVSAFE_EVENT_TOKEN) continue;
    EXPECT_EQ(std::pair(event.token, event.logprob),
              std::pair(event.top_tokens[0], event.top_logprobs[0]));
  }
}

TEST_F(Serving, AHandOffBetweenGpusIsExact) {
  const kvsafe_node decode = start(config_on("cuda:0"));
  const Logits expected = run(decode, 21);
  connect(decode, start(config_on("cuda:0", KVSAFE_ROLE_PREFILL)));
  EXPECT_EQ(run(decode, 21), expected);
  EXPECT_STREQ(last.end().transport, "cuda-ipc");
  EXPECT_EQ(stats_of(decode).peers_unlike, 0U);
}

TEST_F(Serving, CpuAndGpuNodesVerifyEachOtherAndSayThatTheyDiffer) {
  for (const auto& [from, to] : {std::pair("cpu", "cuda:0"), {"cuda:0", "cpu"}}) {
    const kvsafe_node decode = start(config_on(to));
    const Logits local = run(decode, 21);
    connect(decode, start(config_on(from, KVSAFE_ROLE_PREFILL)));
    EXPECT_LT(distance(run(decode, 21), local), 0.02);
    EXPECT_GT(last.end().kv_bytes_verified, 0U);
    EXPECT_EQ(stats_of(decode).peers_unlike, 1U);
  }
}

TEST_F(Serving, CachedAndOffloadedPagesAreExact) {
  spec.context_tokens = 24;
  kvsafe_node_config config = config_on("cuda:0");
  config.page_tokens = 4;
  config.pool_tokens = 24;
  config.offload_tokens = 96;
  const kvsafe_node node = start(config);
  kvsafe_scope scope{};
  ok(kvsafe_scope_create("a", 1, nullptr, 0, nullptr, 0, &scope, &error));
  const Logits expected = run(node, 18, scope);
  wait_until([&] { return stats_of(node).pages_cached == 4; });
  EXPECT_EQ(run(node, 18, scope), expected);
  EXPECT_EQ(last.end().cached_tokens, 16U);

  run(node, 22);
  EXPECT_EQ(stats_of(node).pages_offloaded, 4U);
  EXPECT_EQ(run(node, 18, scope), expected);
  EXPECT_EQ(last.end().cached_tokens, 16U);
  ok(kvsafe_node_purge(node, "a", 1, nullptr, &error));
  ok(kvsafe_scope_release(scope, &error));
}

TEST_F(Serving, APreflightPasses) {
  spec.context_tokens = 24;
  spec.layer_count = 1;
  const kvsafe_node decode = start(config_on("cuda:0"));
  connect(decode, start(config_on("cuda:0", KVSAFE_ROLE_PREFILL)));
  kvsafe_preflight preflight{};
  ok(kvsafe_preflight_start(decode, nullptr, queue, 1, &preflight, &error));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  ok(kvsafe_preflight_release(preflight, &error));
}

TEST_F(Serving, AHostsRunnerFindsItsPagesOnTheGpuWithTheirTailsZeroed) {
  decode_runner.table.attach = [](void* context, const kvsafe_runner_setup* setup, kvsafe_error*) {
    static_cast<host::ToyRunner*>(context)->setup = setup;
    const kvsafe_plane& plane = setup->layout->planes[0];
    const std::vector<uint8_t> poison(setup->layout->page_count * plane.page_stride, 0xff);
    copy_now(plane.base, poison.data(), poison.size());
    return kvsafe_code{KVSAFE_OK};
  };
  std::vector<uint8_t> page;
  decode_runner.on_submit = [&](const kvsafe_step& step) {
    const kvsafe_plane& plane = decode_runner.setup->layout->planes[0];
    page.resize(plane.page_stride);
    copy_now(
        page.data(),
        static_cast<std::byte*>(plane.base) + step.sequences->page_tables[0][0] * plane.page_stride,
        page.size());
    kvsafe_step_complete(step.id, "seen", nullptr);
  };
  kvsafe_node_config config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
  config.device = "cuda:0";
  EXPECT_TRUE(
      ended_as(generate(start(config), {1}), KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER, {"seen"}));
  EXPECT_EQ(page, std::vector<uint8_t>(decode_runner.setup->layout->planes[0].page_stride));
}

TEST_F(Serving, WhatAGpuCannotRunIsRefusedByName) {
  spec.head_size = 130;
  kvsafe_node_config config = config_on("cuda:0");
  kvsafe_node node{};
  EXPECT_TRUE(
      failed(kvsafe_node_create(&config, &node, &error), KVSAFE_E_UNSUPPORTED, {"130", "128"}));
  config.kv_dtype = KVSAFE_DTYPE_F32;
  EXPECT_TRUE(failed(kvsafe_node_create(&config, &node, &error), KVSAFE_E_UNSUPPORTED, {"f32"}));
}

TEST_F(Serving, ACudaErrorFailsRequestsByNameAndTheNodeIsNoLongerLive) {
  KVSAFE_NEEDS_DOUBLE();
  for (const char* function : {"cuLaunchKernel", "cuMemcpyAsync", "cuEventSynchronize"}) {
    const kvsafe_node node = start(config_on("cuda:0"));
    fail_once(function, CUDA_ERROR_ILLEGAL_ADDRESS);
    const host::Heard heard = generate(node, prompt(3));
    EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER, {"ILLEGAL_ADDRESS"}));
    EXPECT_TRUE(heard.tokens.empty());
    kvsafe_health health{.struct_size = sizeof health};
    ok(kvsafe_node_get_health(node, &health, &error));
    EXPECT_EQ(health.live, 0U);
  }
}

}  // namespace
}  // namespace kvsafe::on_gpu
