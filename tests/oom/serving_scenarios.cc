#include <algorithm>
#include <array>
#include <fstream>
#include <thread>

#include "tests/oom/scenarios.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/toy_model.h"

namespace kvsafe::oom {
namespace {

// With a normaliser, a pattern, an added token, and a key whose first value is overwritten.
constexpr std::string_view kTokenizer = R"({
  "version": {"replaced": [[1], {"by": "the next"}]},
  "version": "1.0",
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": true},
  "decoder": {"type": "ByteLevel"},
  "added_tokens": [{"id": 8, "content": "<|the end of the text|>", "special": true}],
  "model": {
    "type": "BPE",
    "vocab": {"a": 0, "b": 1, "\u0120": 2, "\u00c3": 3, "\u00a9": 4, "ab": 5, "abab": 6,
              "abababababababababab": 7},
    "merges": [["a", "b"], ["ab", "ab"]]
  }
})";

enum : uint64_t { kFirst = 1, kSecond, kThird };

// The toy model. Its steps run on the node's thread for them, or else are held for the scenario.
class Runner {
 public:
  kvsafe_runner table() {
    return {.struct_size = sizeof(kvsafe_runner),
            .context = this,
            .model_id = "a toy with a long name",
            .layout = &layout_,
            .vocab_size = toy::kVocabSize,
            .context_tokens = 16,
            .attach = attach,
            .submit = submit,
            .release = [](void* self) { ++static_cast<Runner*>(self)->times_released; }};
  }

  // Holds the next step that comes between `start` and `is_too_late`. Null if none does.
  const kvsafe_step* hold(const std::function<void()>& start,
                          const std::function<bool()>& is_too_late) {
    wants_step_ = true;
    start();
    while (!held_) {
      if (is_too_late() && wants_step_.exchange(false)) break;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    return held_.exchange(nullptr);
  }

  int times_released = 0;

 private:
  static kvsafe_code attach(void* self, const kvsafe_runner_setup* setup, kvsafe_error* /*error*/) {
    static_cast<Runner*>(self)->setup_ = setup;
    return KVSAFE_OK;
  }

  static void submit(void* self, const kvsafe_step* step) {
    Runner& runner = *static_cast<Runner*>(self);
    if (runner.wants_step_.exchange(false)) {
      runner.held_ = step;
    } else {
      toy::run_step(*runner.setup_->layout, *step, toy::kSound);
      CHECK(kvsafe_step_complete(step->id, nullptr, nullptr) == KVSAFE_OK);
    }
  }

  const std::vector<kvsafe_plane> planes_ = toy::planes();
  const kvsafe_layout layout_ = toy::layout_of(planes_, 4);
  const kvsafe_runner_setup* setup_ = nullptr;
  std::atomic<bool> wants_step_ = false;
  std::atomic<const kvsafe_step*> held_ = nullptr;
};

// A node, with the requests that it has been given. Its pool holds one of them at a time.
class Node {
 public:
  Node(Trial& given, kvsafe_node_config config, bool is_exposed = false)
      : trial(given), is_toy_(!config.model_path) {
    const kvsafe_runner table = runner_.table();
    config.struct_size = sizeof config;
    config.runner = is_toy_ ? &table : nullptr;
    config.context_tokens = config.pool_tokens = 16;
    config.chunk_tokens = 6;
    config.max_running = 2;
    config.log = discard_log;
    const auto create = [&] { SWEEP(kvsafe_node_create, &config, &handle); };
    is_exposed ? trial.expose_threads(create) : create();
    CHECK(runner_.times_released == 0);
    NEVER_FAILS(kvsafe_node_get_info, handle, &info);
  }

  ~Node() {
    if (handle.id != 0) {
      NEVER_FAILS(kvsafe_node_drain, handle, kPatienceMs);
      CHECK(stats().pages_in_use == 0);
      release();
    }
    for (const kvsafe_request request : requests_) NEVER_FAILS(kvsafe_request_release, request);
  }

  void release() {
    NEVER_FAILS(kvsafe_node_release, handle);
    handle = {};
    CHECK(runner_.times_released == (is_toy_ ? 1 : 0));
  }

  kvsafe_request submit(uint64_t user_data, kvsafe_request_options options = {},
                        std::optional<uint32_t> text = {}) {
    const std::vector<uint32_t> prompt = toy::prompt(10, text.value_or(user_data));
    options.struct_size = sizeof options;
    options.max_tokens = 3;
    options.seed = user_data;
    options.temperature = 1;
    options.timeout_ms = 2 * kPatienceMs;
    options.keep_logits = 1;
    kvsafe_request request{};
    SWEEP(kvsafe_request_submit, handle, prompt.data(), prompt.size(), &options, trial.queue(),
          user_data, &request);
    return requests_.emplace_back(request);
  }

  kvsafe_stats stats() {
    kvsafe_stats now{.struct_size = sizeof now};
    NEVER_FAILS(kvsafe_node_get_stats, handle, &now);
    return now;
  }

  // Submits a request, and waits until its first step is held. Null if the request ends instead.
  const kvsafe_step* hold(uint64_t user_data) {
    return runner_.hold([&] { submit(user_data); }, [&] { return trial.has_ended(user_data); });
  }

  kvsafe_request last_request() const { return requests_.back(); }

  Trial& trial;
  kvsafe_node handle{};
  kvsafe_node_info info{.struct_size = sizeof info};

 private:
  const bool is_toy_;
  Runner runner_;
  std::vector<kvsafe_request> requests_;
};

constexpr kvsafe_node_config kPrefill{.role = KVSAFE_ROLE_PREFILL, .network = &kListening};
constexpr kvsafe_node_config kBuiltIn{.model_path = kModelFolder, .threads = 2, .page_tokens = 4};

void tokenizer(Trial& trial) {
  kvsafe_tokenizer opened{};
  SWEEP(kvsafe_tokenizer_create, kModelFolder, &opened);
  const std::string_view text = "ababababababababa e\u0301<|the end of the text|>";
  const std::vector<uint32_t> expected = {2, 6, 6, 6, 6, 0, 2, 3, 4, 8};
  std::vector<uint32_t> tokens(expected.size());
  size_t count = 0;
  SWEEP(kvsafe_tokenizer_encode, opened, text.data(), text.size(), 0, tokens.data(), tokens.size(),
        &count);
  CHECK(tokens == expected);
  std::string back(32, '\0');
  SWEEP(kvsafe_tokenizer_decode, opened, tokens.data(), count, back.data(), back.size(), &count);
  CHECK(back.substr(0, count) == " ababababababababa \u00e9");
  NEVER_FAILS(kvsafe_tokenizer_release, opened);
}

void plan(Trial& trial) {
  kvsafe_node_config config = kBuiltIn;
  config.struct_size = sizeof config;
  kvsafe_plan exact{.struct_size = sizeof exact};
  kvsafe_plan fitted = exact;
  OK(kvsafe_node_plan, &config, 3, 0, &exact);
  SWEEP(kvsafe_node_plan, &config, 0, exact.total_bytes, &fitted);
  CHECK(fitted.concurrency == 3 && fitted.total_bytes == exact.total_bytes);
}

// Every sampling option at once. The bias makes each token one of two whose text is long.
class AllOptions {
 public:
  explicit AllOptions(Trial& given) : trial(given) {
    const std::array<uint32_t, 2> tokens = {6, 7};
    const std::array<float, 2> values = {50, 50};
    const uint32_t stop_token = 9;
    const std::string strings = "abababababababababababab!ba";
    const std::array<size_t, 2> sizes = {strings.size() - 3, 3};
    SWEEP(kvsafe_bias_create, tokens.data(), values.data(), tokens.size(), &options.bias);
    SWEEP(kvsafe_stops_create, &stop_token, 1, strings.data(), sizes.data(), sizes.size(),
          &options.stops);
  }

  ~AllOptions() {
    NEVER_FAILS(kvsafe_bias_release, options.bias);
    NEVER_FAILS(kvsafe_stops_release, options.stops);
  }

  Trial& trial;
  kvsafe_request_options options{.top_k = 5,
                                 .top_p = 0.99F,
                                 .min_p = 0.001F,
                                 .repetition_penalty = 1.01F,
                                 .frequency_penalty = 2,
                                 .presence_penalty = 2,
                                 .top_logprobs = 3};
};

void built_in_runner(Trial& trial) {
  kvsafe_node_config config = kBuiltIn;
  OK(kvsafe_queue_create, &config.progress_queue);
  Node node(trial, config, /*is_exposed=*/true);
  OK(kvsafe_queue_release, config.progress_queue);
  node.submit(kFirst);
  trial.ends(kFirst);
}

void text_request(Trial& trial) {
  trial.set_sparing(true);
  kvsafe_node_config config{};
  OK(kvsafe_tokenizer_create, kModelFolder, &config.tokenizer);
  Node node(trial, config);
  OK(kvsafe_tokenizer_release, config.tokenizer);
  trial.set_sparing(false);
  kvsafe_request submitted{};
  SWEEP(kvsafe_request_submit_text, node.handle, "abab a", 6, nullptr, trial.queue(), kFirst,
        &submitted);
  CHECK(trial.ends(kFirst));
  OK(kvsafe_request_release, submitted);
}

void request(Trial& trial) {
  kvsafe_node_config config{.network = &kDialling};
  OK(kvsafe_tokenizer_create, kModelFolder, &config.tokenizer);
  Node prefill(trial, kPrefill);
  Node decode(trial, config);
  OK(kvsafe_tokenizer_release, config.tokenizer);
  uint32_t number = 0;
  SWEEP(kvsafe_node_add_prefill, decode.handle, prefill.info.address, &number);
  CHECK(number == 1);
  const kvsafe_request submitted = decode.submit(kFirst, AllOptions(trial).options);
  CHECK(trial.ends(kFirst));
  std::array<float, toy::kVocabSize> logits{};
  size_t count = 0;
  SWEEP(kvsafe_request_get_logits, submitted, 0, logits.data(), logits.size(), &count);
  CHECK(count == logits.size() && decode.stats().requests_finished_total == 1);
}

// The second request can start only when the cancelled first one's step gives its pages back.
void late_step(Trial& trial) {
  Node node(trial, {}, /*is_exposed=*/true);
  const kvsafe_step* step = node.hold(kFirst);
  NEVER_FAILS(kvsafe_request_cancel, node.last_request());
  trial.ends(kFirst, KVSAFE_STATE_CANCELLED);
  node.submit(kSecond);
  node.stats();  // Twice, so that the node has tried to start it, and found no room.
  node.stats();
  if (step) NEVER_FAILS(kvsafe_step_complete, step->id, nullptr);
  trial.ends(kSecond);
}

void failed_step(Trial& trial) {
  Node node(trial, {});
  const kvsafe_step* step = node.hold(kFirst);
  NEVER_FAILS(kvsafe_step_complete, step->id, "the device has fallen off the bus");
  CHECK(trial.ends(kFirst, KVSAFE_STATE_FAILED));
}

void drain_runs_out_of_time(Trial& trial) {
  Node node(trial, {});
  const kvsafe_step* step = node.hold(kFirst);
  trial.never_fails("kvsafe_node_drain", [&](kvsafe_error* error) {
    return kvsafe_node_drain(node.handle, 0, error) == KVSAFE_E_DEADLINE ? KVSAFE_OK : KVSAFE_E_IO;
  });
  CHECK(trial.ends(kFirst, KVSAFE_STATE_FAILED));
  OK(kvsafe_step_complete, step->id, nullptr);
}

void nodes_released_in_use(Trial& trial) {
  trial.set_sparing(true);
  Node prefill(trial, kPrefill);
  Node decode(trial, {.network = &kDialling});
  OK(kvsafe_node_add_prefill, decode.handle, prefill.info.address, nullptr);
  decode.hold(kFirst);
  decode.submit(kSecond);
  trial.set_sparing(false);
  decode.release();
  prefill.release();
  trial.stops(kFirst);
  trial.stops(kSecond);
}

template <uint32_t kExposedRole>
void exposed_requests(Trial& trial) {
  kvsafe_node_config config{.network = &kDialling};
  OK(kvsafe_tokenizer_create, kModelFolder, &config.tokenizer);
  Node prefill(trial, kPrefill, kExposedRole == KVSAFE_ROLE_PREFILL);
  Node decode(trial, config, kExposedRole == KVSAFE_ROLE_DECODE);
  OK(kvsafe_tokenizer_release, config.tokenizer);
  MAY_FAIL(kvsafe_node_add_prefill, decode.handle, prefill.info.address, nullptr);
  decode.submit(kFirst);
  decode.submit(kSecond, AllOptions(trial).options);
  const bool first_finished = trial.ends(kFirst);
  if (trial.ends(kSecond) && first_finished && !trial.is_reference()) return;
  decode.submit(kThird);  // A node that has stopped still answers.
  trial.ends(kThird);
}

void preflight(Trial& trial) {
  trial.set_sparing(true);
  Node node(trial, {});
  trial.set_sparing(false);
  kvsafe_preflight started{};
  SWEEP(kvsafe_preflight_start, node.handle, nullptr, trial.queue(), kFirst, &started);
  CHECK(trial.ends(kFirst));
  std::array<kvsafe_check, 4> checks{};
  size_t count = 0;
  SWEEP(kvsafe_preflight_get_checks, started, checks.data(), checks.size(), sizeof checks[0],
        &count);
  CHECK(count == checks.size());
  SWEEP(kvsafe_preflight_release, started);
}

void exposed_preflight(Trial& trial) {
  Node node(trial, {}, /*is_exposed=*/true);
  kvsafe_preflight started{};
  if (!MAY_FAIL(kvsafe_preflight_start, node.handle, nullptr, trial.queue(), kFirst, &started)) {
    return;
  }
  trial.ends(kFirst);
  OK(kvsafe_preflight_release, started);
}

void operations(Trial& trial) {
  trial.set_sparing(true);
  Node prefill(trial, kPrefill);
  Node node(trial, {.network = &kDialling});
  OK(kvsafe_node_add_prefill, node.handle, prefill.info.address, nullptr);
  trial.set_sparing(false);
  const std::string_view tenant = "a tenant with a long name";
  const kvsafe_quota quota{.struct_size = sizeof quota, .max_requests = 1};
  SWEEP(kvsafe_node_set_quota, node.handle, tenant.data(), tenant.size(), &quota);
  SWEEP(kvsafe_node_purge, node.handle, tenant.data(), tenant.size(), nullptr);
  kvsafe_load load{.struct_size = sizeof load};
  SWEEP(kvsafe_node_get_load, node.handle, 1, &load);
  SWEEP(kvsafe_node_remove_prefill, node.handle, 1);
  kvsafe_health health{.struct_size = sizeof health};
  SWEEP(kvsafe_node_get_health, node.handle, &health);
  CHECK(health.live && health.ready);
  SWEEP(kvsafe_node_reload_keys, node.handle);
  std::string text(size_t{1} << 16, '\0');
  size_t size = 0;
  SWEEP(kvsafe_node_get_metrics, node.handle, text.data(), text.size(), &size);
  CHECK(text.starts_with("# HELP"));
}

void masks(Trial& trial) {
  trial.set_sparing(true);
  Node node(trial, {});
  const kvsafe_request first = node.submit(kFirst, {.use_masks = 1});
  const kvsafe_request second = node.submit(kSecond, {.use_masks = 1});
  trial.set_sparing(false);
  const uint32_t nothing = 0;
  SWEEP(kvsafe_request_set_mask, first, &nothing, 1);
  SWEEP(kvsafe_request_fail_mask, second, "the grammar has a long complaint");
  CHECK(trial.ends(kFirst, KVSAFE_STATE_FAILED) && trial.ends(kSecond, KVSAFE_STATE_FAILED));
}

void shared_scope(Trial& trial) {
  const std::string_view name = "a tenant or a group with a long name";
  kvsafe_scope own{};
  kvsafe_scope shared{};
  OK(kvsafe_scope_create, name.data(), name.size(), nullptr, 0, nullptr, 0, &own);
  SWEEP(kvsafe_scope_create_shared, own, name.data(), name.size(), &shared);
  const std::vector<uint32_t> prompt = toy::prompt(9);
  std::array<uint64_t, 2> hashes{};
  size_t count = 0;
  SWEEP(kvsafe_scope_hash_pages, shared, prompt.data(), prompt.size(), 4, hashes.data(), 2, &count);
  CHECK(count == 2);
  for (const kvsafe_scope made : {own, shared}) OK(kvsafe_scope_release, made);
}

// The first's pages are cached, offloaded for the second, restored and purged.
void exposed_cache(Trial& trial) {
  kvsafe_node_config config{.offload_tokens = 16};
  OK(kvsafe_queue_create, &config.event_queue);
  Node node(trial, config, /*is_exposed=*/true);
  kvsafe_scope scope{};
  OK(kvsafe_scope_create, "alice", 5, nullptr, 0, nullptr, 0, &scope);
  for (const uint64_t user_data : {kFirst, kSecond, kThird}) {
    node.submit(user_data, {.scope = scope}, user_data % 2);
    trial.ends(user_data);
  }
  MAY_FAIL(kvsafe_node_purge, node.handle, "alice", 5, nullptr);
  OK(kvsafe_scope_release, scope);
  OK(kvsafe_queue_release, config.event_queue);
}

void inspection(Trial& trial) {
  std::array<kvsafe_check, 256> checks{};
  size_t count = 0;
  SWEEP(kvsafe_network_inspect, &kDialling, checks.data(), checks.size(), sizeof checks[0], &count);
  CHECK(count > 0 && checks[0].result == KVSAFE_OK);
  trial.sweep("kvsafe_feature_check", [](kvsafe_error* error) {
    const kvsafe_code code = kvsafe_feature_check("verbs", error);
    return code == KVSAFE_E_UNSUPPORTED ? KVSAFE_OK : code;  // The build may lack it.
  });
}

using enum Scenario::Victim;

constexpr auto kServingScenarios = std::to_array<Scenario>({
    {"tokenizer", kCaller, tokenizer},
    {"plan", kCaller, plan},
    {"built_in_runner", kCaller, built_in_runner},
    {"request", kCaller, request},
    {"text_request", kCaller, text_request},
    {"late_step", kCaller, late_step},
    {"failed_step", kCaller, failed_step},
    {"drain_runs_out_of_time", kCaller, drain_runs_out_of_time},
    {"nodes_released_in_use", kCaller, nodes_released_in_use},
    {"preflight", kCaller, preflight},
    {"inspection", kCaller, inspection},
    {"operations", kCaller, operations},
    {"masks", kCaller, masks},
    {"shared_scope", kCaller, shared_scope},
    {"cache_threads", kLibraryThreads, exposed_cache},
    {"built_in_runner_threads", kLibraryThreads, built_in_runner},
    {"late_step_threads", kLibraryThreads, late_step},
    {"decode_threads", kLibraryThreads, exposed_requests<KVSAFE_ROLE_DECODE>},
    {"prefill_threads", kLibraryThreads, exposed_requests<KVSAFE_ROLE_PREFILL>},
    {"preflight_threads", kLibraryThreads, exposed_preflight},
});

}  // namespace

std::span<const Scenario> serving_scenarios() { return kServingScenarios; }

void write_model() {
  CheckpointFiles files =
      random_checkpoint({.layer_count = 1, .hidden_size = 12, .mlp_size = 9, .head_count = 2});
  files.shard_count = 2;
  files.write(kModelFolder);
  std::ofstream(std::string(kModelFolder) + "/tokenizer.json") << kTokenizer;
}

}  // namespace kvsafe::oom
