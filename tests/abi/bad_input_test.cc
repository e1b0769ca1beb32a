#include <array>
#include <cmath>
#include <filesystem>

#include "tests/support/checkpoint_writer.h"
#include "tests/support/host.h"

namespace kvsafe::host {
namespace {

class BadInput : public Host {
 protected:
  kvsafe_code create(const kvsafe_node_config& config) {
    kvsafe_node node{};
    return kvsafe_node_create(&config, &node, &error);
  }

  kvsafe_code try_submit(kvsafe_node node, const kvsafe_request_options* options,
                         const uint32_t* tokens = &kToken, size_t token_count = 1) {
    kvsafe_request request{};
    return kvsafe_request_submit(node, tokens, token_count, options, queue, 7, &request, &error);
  }

  static constexpr uint32_t kToken = 3;
};

TEST_F(BadInput, NullStaleAndForeignHandlesGetAnError) {
  const kvsafe_node stale = start_decode();
  ok(kvsafe_node_release(stale, &error));
  kvsafe_node_info info{.struct_size = sizeof info};
  for (const uint64_t id : {uint64_t{0}, uint64_t{1}, stale.id, queue.id, UINT64_MAX}) {
    EXPECT_TRUE(failed(try_submit({id}, nullptr), KVSAFE_E_INVALID_HANDLE, {"node handle"}));
    const std::array codes = {
        kvsafe_node_get_info({id}, &info, nullptr), kvsafe_node_drain({id}, 0, nullptr),
        kvsafe_node_release({id}, nullptr),         kvsafe_request_cancel({id}, nullptr),
        kvsafe_request_release({id}, nullptr),      kvsafe_scope_release({id}, nullptr),
        kvsafe_tokenizer_release({id}, nullptr),    kvsafe_step_complete({id}, nullptr, nullptr),
        kvsafe_pool_release({id}, nullptr),         kvsafe_lease_grow({id}, 1, nullptr),
        kvsafe_lease_release({id}, nullptr),        kvsafe_pin_commit({id}, nullptr),
        kvsafe_pin_release({id}, nullptr),          kvsafe_seal_release({id}, nullptr),
        kvsafe_bias_release({id}, nullptr),         kvsafe_stops_release({id}, nullptr),
        kvsafe_endpoint_release({id}, nullptr),     kvsafe_transfer_release({id}, nullptr)};
    for (const kvsafe_code code : codes) EXPECT_EQ(code, KVSAFE_E_INVALID_HANDLE);
  }
}

TEST_F(BadInput, FailedSubmitPostsNoEventAndHarmsNoOtherRequest) {
  const kvsafe_node decode = start_decode();
  const Heard alone = generate(decode, toy::prompt(20));
  submit(decode, toy::prompt(20), 1);

  constexpr size_t kSize = sizeof(kvsafe_request_options);
  const std::map<std::string, kvsafe_request_options> mistakes = {
      {"given as 0 bytes", {}},
      {"given as 8 bytes", {.struct_size = 8}},
      {"a multiple of 8", {.struct_size = kSize + 1}},
      {"given as 99999 bytes", {.struct_size = 99999}},
      {"temperature is -1", {.struct_size = kSize, .temperature = -1}},
      {"temperature is nan", {.struct_size = kSize, .temperature = NAN}},
      {"temperature is inf", {.struct_size = kSize, .temperature = INFINITY}},
      {"top_p is 1.5", {.struct_size = kSize, .top_p = 1.5F}},
      {"top_p is -0.5", {.struct_size = kSize, .top_p = -0.5F}},
      {"top_p is nan", {.struct_size = kSize, .top_p = NAN}},
      {"min_p is 2", {.struct_size = kSize, .min_p = 2}},
      {"min_p is nan", {.struct_size = kSize, .min_p = NAN}},
      {"repetition_penalty is -1", {.struct_size = kSize, .repetition_penalty = -1}},
      {"repetition_penalty is 101", {.struct_size = kSize, .repetition_penalty = 101}},
      {"frequency_penalty is 3", {.struct_size = kSize, .frequency_penalty = 3}},
      {"presence_penalty is nan", {.struct_size = kSize, .presence_penalty = NAN}},
      {"top_logprobs is 21", {.struct_size = kSize, .top_logprobs = 21}},
      {"timeout_ms is 4294967296", {.struct_size = kSize, .timeout_ms = uint64_t{1} << 32}},
      {"ignore_eos is 2", {.struct_size = kSize, .ignore_eos = 2}},
      {"keep_logits is 1025", {.struct_size = kSize, .keep_logits = 1025}}};
  for (const auto& [words, options] : mistakes) {
    EXPECT_TRUE(failed(try_submit(decode, &options), KVSAFE_E_INVALID_ARGUMENT, {words}));
  }
  EXPECT_TRUE(failed(try_submit(decode, nullptr, nullptr), KVSAFE_E_INVALID_ARGUMENT, {"tokens"}));
  EXPECT_TRUE(failed(try_submit(decode, nullptr, &kToken, SIZE_MAX), KVSAFE_E_INVALID_ARGUMENT));
  EXPECT_TRUE(failed(kvsafe_request_submit(decode, &kToken, 1, nullptr, queue, 7, nullptr, &error),
                     KVSAFE_E_INVALID_ARGUMENT));
  EXPECT_TRUE(failed(try_submit(start_prefill(), nullptr), KVSAFE_E_INVALID_ARGUMENT, {"prefill"}));

  EXPECT_EQ(await(1).logprobs, alone.logprobs);
  ok(kvsafe_node_drain(decode, 60'000, &error));
  kvsafe_event event;
  size_t count = 1;
  ok(kvsafe_queue_poll(queue, &event, 1, sizeof event, &count, 0, &error));
  EXPECT_EQ(count, 0U);
}

TEST_F(BadInput, NewerStructsWorkUnlessTheySetAFieldThatIsUnknown) {
  const kvsafe_node decode = start_decode();
  struct {
    kvsafe_request_options known;
    uint64_t newer;
  } options{{.struct_size = sizeof options, .max_tokens = 1}, 1};
  EXPECT_TRUE(failed(try_submit(decode, &options.known), KVSAFE_E_UNSUPPORTED, {"offset"}));
  options.newer = 0;
  ok(try_submit(decode, &options.known));

  struct {
    kvsafe_event known;
    uint64_t newer = 1;
  } event{};
  size_t count = 0;
  ok(kvsafe_queue_poll(queue, &event.known, 1, sizeof event, &count, -1, &error));
  EXPECT_EQ(std::tie(event.known.struct_size, event.known.user_data, event.newer),
            std::tuple(sizeof event, 7U, 0U));
}

TEST_F(BadInput, ShortOutputStructsAreNeverWritten) {
  kvsafe_stats stats{.struct_size = 16, .pages_total = 99};
  EXPECT_TRUE(failed(kvsafe_node_get_stats(start_decode(), &stats, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"kvsafe_stats"}));
  EXPECT_EQ(stats.pages_total, 99U);

  kvsafe_event event;
  size_t count = 0;
  EXPECT_TRUE(failed(kvsafe_queue_poll(queue, &event, 1, 8, &count, 0, &error),
                     KVSAFE_E_INVALID_ARGUMENT, {"kvsafe_event"}));
  kvsafe_error too_short{.struct_size = 8};
  EXPECT_EQ(kvsafe_node_release({}, &too_short), KVSAFE_E_INVALID_HANDLE);
  EXPECT_EQ(too_short.code, 0);
}

TEST_F(BadInput, EachMistakeInANodesConfigurationIsNamed) {
  using Change = std::function<void(kvsafe_node_config&, kvsafe_runner&, kvsafe_network_config&)>;
  const std::map<std::string, Change> mistakes = {
      {"exactly one", [](auto& node, auto&, auto&) { node.model_path = "/"; }},
      {"built-in runner only", [](auto& node, auto&, auto&) { node.threads = 2; }},
      {"activation_dtype", [](auto& node, auto&, auto&) { node.activation_dtype = 1; }},
      {"progress_queue", [&](auto& node, auto&, auto&) { node.progress_queue = queue; }},
      {"step_timeout_ms", [](auto& node, auto&, auto&) { node.step_timeout_ms = UINT64_MAX; }},
      {"transfer_timeout_ms",
       [](auto&, auto&, auto& network) { network.transfer_timeout_ms = UINT64_MAX; }},
      {"exceeds the model's 256", [](auto& node, auto&, auto&) { node.context_tokens = 257; }},
      {"max_running is 4097", [](auto& node, auto&, auto&) { node.max_running = 4097; }},
      {"pages", [](auto& node, auto&, auto&) { node.pool_tokens = UINT64_MAX; }},
      {"listen_address", [](auto& node, auto&, auto&) { node.network = nullptr; }},
      {"submit", [](auto&, auto& runner, auto&) { runner.submit = nullptr; }},
      {"layout is null", [](auto&, auto& runner, auto&) { runner.layout = nullptr; }},
      {"model_id", [](auto&, auto& runner, auto&) { runner.model_id = nullptr; }},
      {"vocab_size", [](auto&, auto& runner, auto&) { runner.vocab_size = 0; }},
      {"stop tokens", [](auto&, auto& runner, auto&) { runner.stop_token_count = 1; }},
      {"key_file", [](auto&, auto&, auto& network) { network.key_file = nullptr; }},
      {"peer_timeout_ms", [](auto&, auto&, auto& network) { network.peer_timeout_ms = 1; }},
      {"no-port", [](auto&, auto&, auto& network) { network.listen_address = "no-port"; }}};
  for (const auto& [words, change] : mistakes) {
    kvsafe_runner runner = prefill_runner.table;
    kvsafe_network_config network = listening;
    kvsafe_node_config config = config_for(KVSAFE_ROLE_PREFILL, prefill_runner);
    config.runner = &runner;
    config.network = &network;
    change(config, runner, network);
    EXPECT_TRUE(failed(create(config), KVSAFE_E_INVALID_ARGUMENT, {words}));
  }
  EXPECT_EQ(prefill_runner.times_released, 0);
}

TEST_F(BadInput, PortInUseAndMissingKeyAreNamed) {
  const kvsafe_node_info info = info_of(start_prefill());
  listening.listen_address = info.address;
  const kvsafe_node_config config = config_for(KVSAFE_ROLE_PREFILL, decode_runner);
  EXPECT_TRUE(failed(create(config), KVSAFE_E_IO, {info.address, "in use"}));
  std::filesystem::remove(key_file);
  EXPECT_TRUE(failed(create(config), KVSAFE_E_IO, {key_file}));
}

TEST_F(BadInput, TruncatedCheckpointAndAbsentFeaturesAreNamed) {
  write_checkpoint(folder.path());
  kvsafe_node_config config{.struct_size = sizeof config, .model_path = folder.path().c_str()};
  config.device = "tpu:0";
  EXPECT_TRUE(failed(create(config), KVSAFE_E_UNSUPPORTED, {"tpu:0"}));
  config.device = "cpu";
  for (const auto& [field, name] : {std::pair(&config.role, "role"),
                                    {&config.kv_dtype, "kv_dtype"},
                                    {&config.activation_dtype, "activation_dtype"}}) {
    *field = 99;
    EXPECT_TRUE(failed(create(config), KVSAFE_E_UNSUPPORTED, {name, "99"}));
    *field = 0;
  }
  dialling.transport = "pigeon";
  config.network = &dialling;
  EXPECT_TRUE(failed(create(config), KVSAFE_E_UNSUPPORTED, {"pigeon"}));
  dialling.transport = "tcp";
  for (const auto& [field, name] : {std::pair(&dialling.trusted_fabric, "trusted_fabric"),
                                    {&dialling.transfer_threads, "transfer_threads"},
                                    {&dialling.rdma_traffic_class, "rdma_traffic_class"},
                                    {&dialling.rdma_service_level, "rdma_service_level"}}) {
    *field = 256;
    EXPECT_TRUE(failed(create(config), KVSAFE_E_INVALID_ARGUMENT, {name, "256"}));
    *field = 0;
  }
  config.network = nullptr;
  const std::string weights = folder.path("model.safetensors");
  std::filesystem::resize_file(weights, std::filesystem::file_size(weights) - 1);
  EXPECT_TRUE(failed(create(config), KVSAFE_E_CHECKPOINT, {"model.safetensors"}));
}

TEST_F(BadInput, LongMessageIsCutBetweenCharacters) {
  std::string path = "/";
  while (path.size() < 2000) path += "日";
  kvsafe_tokenizer tokenizer{};
  EXPECT_NE(kvsafe_tokenizer_create(path.c_str(), &tokenizer, &error), KVSAFE_OK);
  const std::string_view message = error.message;
  EXPECT_GE(message.size(), KVSAFE_MESSAGE_SIZE - 3U);
  EXPECT_TRUE(message.ends_with("日")) << message;
}

TEST_F(BadInput, BytesThatAreNotUtf8NeverReachAMessage) {
  kvsafe_tokenizer tokenizer{};
  EXPECT_TRUE(
      failed(kvsafe_tokenizer_create(folder.path("日\xff\xc3.").c_str(), &tokenizer, &error),
             KVSAFE_E_IO, {"/日??."}));

  prefill_runner.table.model_id = "toy\xff";
  const kvsafe_node decode = start_decode();
  connect(decode, start_prefill());
  EXPECT_TRUE(
      ended_as(generate(decode, {1, 2}), KVSAFE_STATE_REJECTED, KVSAFE_E_MISMATCH, {"toy\uFFFD"}));
}

}  // namespace
}  // namespace kvsafe::host
