// The serving layer's calls, on nodes with the built-in runner or with the toy model as a host's.

#include <cmath>
#include <condition_variable>
#include <list>
#include <mutex>
#include <numeric>
#include <span>

#include "tests/fuzz/abi.h"

namespace kvsafe::fuzz {
namespace {

// Completes each step at once, or holds it for the script.
class ScriptedRunner {
 public:
  ScriptedRunner() {
    table.attach = [](void* self, const kvsafe_runner_setup* setup, kvsafe_error*) -> kvsafe_code {
      static_cast<ScriptedRunner*>(self)->attached_ = setup->layout;
      return KVSAFE_OK;
    };
    table.submit = [](void* self, const kvsafe_step* step) {
      static_cast<ScriptedRunner*>(self)->submit(*step);
    };
    table.release = [](void* self) { static_cast<ScriptedRunner*>(self)->release(); };
  }

  void set_holding(bool holding) {
    const std::lock_guard lock(mutex_);
    holding_ = holding;
  }

  // Returns the id of the step that it completed, which is now stale, or zero.
  kvsafe_step_id complete(std::chrono::milliseconds timeout, kvsafe_code verdict = KVSAFE_OK,
                          const char* failure = nullptr) {
    std::unique_lock lock(mutex_);
    if (holding_) submitted_.wait_for(lock, timeout, [this] { return held_ != nullptr; });
    return held_ ? run(*std::exchange(held_, nullptr), verdict, failure) : kvsafe_step_id{};
  }

  std::vector<kvsafe_plane> planes = toy::planes();
  std::vector<uint32_t> stop_tokens;
  kvsafe_layout layout = toy::layout_of(planes, 4);
  kvsafe_runner table{.struct_size = sizeof table,
                      .context = this,
                      .model_id = "toy",
                      .layout = &layout,
                      .vocab_size = toy::kVocabSize,
                      .context_tokens = kContextTokens};
  bool has_node = false;
  int release_count = 0;

 private:
  void submit(const kvsafe_step& step) {
    const std::lock_guard lock(mutex_);
    require(!held_, "one step runs at a time");
    if (!holding_) {
      run(step, KVSAFE_OK, nullptr);
      return;
    }
    held_ = &step;
    submitted_.notify_one();
  }

  kvsafe_step_id run(const kvsafe_step& step, kvsafe_code verdict, const char* failure) {
    const kvsafe_step_id id = step.id;
    toy::run_step(*attached_, step, toy::kSound);
    step.verdicts[0] = verdict;
    require(kvsafe_step_complete(id, failure, nullptr) == KVSAFE_OK, "a step can be completed");
    return id;
  }

  void release() {
    const std::lock_guard lock(mutex_);
    held_ = nullptr;
    holding_ = false;
    ++release_count;
  }

  const kvsafe_layout* attached_ = nullptr;
  std::mutex mutex_;
  std::condition_variable submitted_;
  const kvsafe_step* held_ = nullptr;
  bool holding_ = false;
};

class ServingLayer final : public Layer {
 public:
  using Layer::Layer;

  void make(Call call) override {
    switch (call) {
      case Call::kTokenizerOpen:
        caller_.create<kvsafe_tokenizer>(kvsafe_tokenizer_create, choose_path().c_str());
        return;
      case Call::kTokenize:
        return tokenize();
      case Call::kTokenizerRelease:
        return release(kvsafe_tokenizer_release);
      case Call::kNodeCreate:
        return create_node();
      case Call::kNodeRead:
        return read_node();
      case Call::kAddPrefill:
        return add_prefill();
      case Call::kDrain:
        caller_.call(kvsafe_node_drain, pick<kvsafe_node>(), 1);
        return;
      case Call::kNodeRelease:
        return release(kvsafe_node_release);
      case Call::kHoldSteps:
        if (ScriptedRunner* runner = choose_runner()) runner->set_holding(!choices_.flag());
        return;
      case Call::kCompleteStep:
        return complete_step();
      case Call::kSubmit:
        return submit();
      case Call::kGetLogits:
        return get_logits();
      case Call::kRequestCancel:
        caller_.call(kvsafe_request_cancel, pick<kvsafe_request>());
        return;
      case Call::kRequestRelease:
        return release(kvsafe_request_release);
      case Call::kPreflightStart:
        return start_preflight();
      case Call::kPreflightRead:
        return read_preflight();
      case Call::kPreflightRelease:
        return release(kvsafe_preflight_release);
      case Call::kBiasCreate:
        return create_bias();
      case Call::kBiasRelease:
        return release(kvsafe_bias_release);
      case Call::kStopsCreate:
        return create_stops();
      case Call::kInspect:
        return inspect();
      case Call::kSetMask:
        return set_mask();
      case Call::kFailMask: {
        const auto request = pick<kvsafe_request>();
        caller_.call(kvsafe_request_fail_mask, request, std::string(choices_.rest()).c_str());
        return;
      }
      case Call::kWatch:
        return watch();
      case Call::kSteer:
        return steer();
      case Call::kShareScope:
        return share_scope();
      default:
        return release(kvsafe_stops_release);
    }
  }

  void finish() override {
    for (ScriptedRunner& runner : runners_) {
      runner.set_holding(false);
      runner.complete({});
    }
    for (const kvsafe_node node : caller_.live<kvsafe_node>()) {
      require(caller_.call(kvsafe_node_drain, node, kPatience.count()), "every page comes back");
    }
    caller_.release_all(kvsafe_tokenizer_release);
    caller_.release_all(kvsafe_bias_release);
    caller_.release_all(kvsafe_stops_release);
    caller_.release_all(kvsafe_node_release);
    for (const ScriptedRunner& runner : runners_) {
      require(runner.release_count == (runner.has_node ? 1 : 0), "a node releases its runner once");
    }
  }

 private:
  // A file's name need not be UTF-8.
  std::string choose_path() { return model_path() + choices_.one_of({"", "/key", "/\xc3"}); }

  ScriptedRunner* choose_runner() {
    if (runners_.empty()) return nullptr;
    return &*std::next(runners_.rbegin(), choices_.below(runners_.size()));
  }

  void tokenize() {
    const auto tokenizer = pick<kvsafe_tokenizer>();
    const uint32_t flags = choices_.below(5);
    const std::string_view text = choices_.rest();
    const auto tokens = caller_.fetch<uint32_t>(kvsafe_tokenizer_encode, tokenizer, text.data(),
                                                text.size(), flags);
    if (!tokens) return;
    const auto decoded =
        caller_.fetch<char>(kvsafe_tokenizer_decode, tokenizer, tokens->data(), tokens->size());
    if (decoded) require_utf8({decoded->data(), decoded->size()});
  }

  void create_node() {
    const uint32_t role = choices_.below(3);
    const bool is_built_in = choices_.flag();
    ScriptedRunner& runner = runners_.emplace_back();
    kvsafe_node_config config{.struct_size = caller_.size_of<kvsafe_node_config>(),
                              .role = role,
                              .tokenizer = caller_.pick_optional<kvsafe_tokenizer>(choices_),
                              .context_tokens = choices_.number(),
                              .pool_tokens = choices_.one_of({64U, 32U, 13U, 0U}),
                              .chunk_tokens = choices_.one_of({8U, 1U, 0U, 65537U}),
                              .max_running = choices_.one_of({4U, 1U, 4097U}),
                              .max_requests = choices_.below(3),
                              .step_timeout_ms = choices_.number(),
                              .log = check_log_line};
    config.allow_short_pool = choices_.below(3);
    const kvsafe_network_config network = choose_network(choices_, role == KVSAFE_ROLE_PREFILL);
    if (!choices_.flag()) config.network = &network;
    const std::string path = choose_path();
    if (is_built_in) {
      config.model_path = caller_.pointer(path.c_str());
      config.threads = choices_.one_of({1U, 2U, 1025U});
      config.kv_dtype = choices_.below(5);
      config.page_tokens = choices_.below(8);
      config.activation_dtype = choices_.one_of({0U, 0U, 0U, 1U, 2U, 3U, 4U});
    } else {
      runner.table.struct_size = caller_.size_of<kvsafe_runner>();
      runner.table.model_id = choices_.one_of({"toy", "other", "\xc3"});
      runner.table.arithmetic = choices_.one_of({"toy", "other", "\xc3"});
      runner.stop_tokens = toy::prompt(choices_.byte());
      runner.table.stop_tokens = runner.stop_tokens.data();
      runner.table.stop_token_count = runner.stop_tokens.size();
      config.runner = caller_.pointer(&runner.table);
    }
    config.offload_tokens = choices_.one_of<uint64_t>({0, 8, 64, UINT64_MAX});
    config.tenant_pool_tokens = choices_.byte();
    config.no_prefix_cache = choices_.below(3);
    const auto node = caller_.create<kvsafe_node>(kvsafe_node_create, &config);
    runner.has_node = node.id != 0 && !is_built_in;
    if (runner.has_node) toy_nodes_.insert(node.id);
  }

  void read_node() {
    const auto node = pick<kvsafe_node>();
    if (kvsafe_node_info info{caller_.size_of<kvsafe_node_info>()};
        caller_.call(kvsafe_node_get_info, node, caller_.pointer(&info))) {
      require(info.context_tokens <= info.pool_tokens, "a node reports what its pool can hold");
      kvsafe_stats stats{caller_.size_of<kvsafe_stats>()};
      caller_.call(kvsafe_node_get_stats, node, &stats);
    }
  }

  void add_prefill() {
    const auto node = pick<kvsafe_node>();
    caller_.call(kvsafe_node_add_prefill, node, caller_.pointer(choose_address(choices_)), nullptr);
  }

  void watch() {
    const auto node = pick<kvsafe_node>();
    if (choices_.flag()) {
      kvsafe_load load{caller_.size_of<kvsafe_load>()};
      caller_.call(kvsafe_node_get_load, node, choices_.one_of({KVSAFE_PREFILL_LOCAL, 1U, 0U}),
                   &load);
    } else if (kvsafe_health health{caller_.size_of<kvsafe_health>()};
               caller_.call(kvsafe_node_get_health, node, &health)) {
      require(health.live == 1, "no call stops a node");
      std::string text(size_t{1} << 16, '\0');
      size_t size = 0;
      caller_.call(kvsafe_node_get_metrics, node, text.data(), text.size(), caller_.pointer(&size));
    }
  }

  void steer() {
    const auto node = pick<kvsafe_node>();
    const uint32_t kind = choices_.below(4);
    if (kind == 0) {
      const kvsafe_quota quota{caller_.size_of<kvsafe_quota>(), choices_.number(),
                               choices_.number()};
      const std::string_view tenant = choices_.rest();
      caller_.call(kvsafe_node_set_quota, node, tenant.data(), tenant.size(), &quota);
    } else if (kind == 1) {
      const std::string_view tenant = choices_.rest();
      caller_.call(kvsafe_node_purge, node, tenant.data(), tenant.size(), nullptr);
    } else if (kind == 2) {
      caller_.call(kvsafe_node_remove_prefill, node,
                   choices_.one_of({1U, 2U, 0U, KVSAFE_PREFILL_LOCAL}));
    } else {
      caller_.call(kvsafe_node_reload_keys, node);
    }
  }

  void share_scope() {
    const auto base = pick<kvsafe_scope>();
    const auto page_tokens = static_cast<uint32_t>(4 ^ choices_.number());
    const std::string_view group = choices_.rest();
    const auto scope =
        caller_.create<kvsafe_scope>(kvsafe_scope_create_shared, base, group.data(), group.size());
    const std::vector<uint32_t> prompt = toy::prompt(9);
    caller_.fetch<uint64_t>(kvsafe_scope_hash_pages, scope, prompt.data(), prompt.size(),
                            page_tokens);
  }

  void set_mask() {
    const auto request = pick<kvsafe_request>();
    std::vector<uint32_t> words(2 ^ choices_.below(4));
    for (uint32_t& word : words) word = ~static_cast<uint32_t>(choices_.number());
    caller_.call(kvsafe_request_set_mask, request, words.data(), words.size());
  }

  void complete_step() {
    ScriptedRunner* runner = choose_runner();
    if (!runner) return;
    const auto verdict = choices_.one_of<kvsafe_code>({KVSAFE_OK, KVSAFE_E_RUNNER, KVSAFE_STOP});
    const std::string failure(choices_.rest());
    const kvsafe_step_id stale =
        runner->complete(caller_.patience(), verdict, failure.empty() ? nullptr : failure.c_str());
    if (stale.id == 0) caller_.note_timeout();
    require(kvsafe_step_complete(stale, nullptr, nullptr) == KVSAFE_E_INVALID_HANDLE,
            "a step is completed once");
  }

  // A run of ids, which can be the toy model's whole vocabulary. The first may be any.
  std::vector<uint32_t> choose_tokens() {
    std::vector<uint32_t> tokens(2 ^ choices_.byte());
    std::iota(tokens.begin(), tokens.end(), 0);
    if (!tokens.empty()) tokens.front() = static_cast<uint32_t>(choices_.number());
    return tokens;
  }

  void create_bias() {
    const std::vector<uint32_t> tokens = choose_tokens();
    const std::vector values(tokens.size(),
                             choices_.one_of({1.0F, -INFINITY, 100.0F, -101.0F, INFINITY, NAN}));
    caller_.create<kvsafe_bias>(kvsafe_bias_create, tokens.data(),
                                values.empty() ? nullptr : caller_.pointer(values.data()),
                                tokens.size());
  }

  // The strings are the rest of the step, in equal parts.
  void create_stops() {
    const std::vector<uint32_t> tokens = choose_tokens();
    std::vector<size_t> sizes(choices_.below(66));
    const std::span<const char> strings = choices_.rest();
    for (size_t& size : sizes) size = strings.size() / sizes.size();
    caller_.create<kvsafe_stops>(kvsafe_stops_create, tokens.data(), tokens.size(),
                                 sizes.empty() ? nullptr : caller_.pointer(strings.data()),
                                 sizes.data(), sizes.size());
  }

  void choose_sampling(kvsafe_request_options& options) {
    options.bias = caller_.pick_optional<kvsafe_bias>(choices_);
    options.stops = caller_.pick_optional<kvsafe_stops>(choices_);
    options.top_logprobs = choices_.below(KVSAFE_MAX_TOP_LOGPROBS + 2);
    options.top_k = static_cast<uint32_t>(choices_.number());
    for (float* value : {&options.top_p, &options.min_p, &options.repetition_penalty,
                         &options.frequency_penalty, &options.presence_penalty}) {
      *value = choices_.one_of({0.0F, 0.5F, 1.0F, 1e-45F, 0.01F, 100.0F, -2.0F, INFINITY, NAN});
    }
  }

  void submit() {
    const auto node = pick<kvsafe_node>();
    const auto queue = pick<kvsafe_queue>();
    kvsafe_request_options options{.struct_size = caller_.size_of<kvsafe_request_options>(),
                                   .scope = caller_.pick_optional<kvsafe_scope>(choices_)};
    const uint64_t token_count = (10 + choices_.byte()) % (kContextTokens + 2);
    std::vector<uint32_t> prompt = toy::prompt(token_count, choices_.byte());
    options.max_tokens = 2 ^ choices_.number();
    options.prefill = choices_.one_of({0U, KVSAFE_PREFILL_LOCAL, 1U, 2U});
    options.timeout_ms = choices_.byte();
    options.temperature = choices_.one_of({0.0F, 1.0F, 1e-38F, 3e38F, -1.0F});
    options.ignore_eos = choices_.below(3);
    options.keep_logits = 1 ^ choices_.number();
    if (!prompt.empty()) prompt.back() ^= choices_.number();
    choose_sampling(options);
    options.priority = choices_.one_of({0, 1, -100, 101, INT32_MIN});
    options.use_masks = choices_.below(3);
    options.mask_timeout_ms = 20;
    const auto request =
        caller_.create<kvsafe_request>(kvsafe_request_submit, node, prompt.data(), prompt.size(),
                                       &options, queue, caller_.next_user_data());
    if (request.id == 0) return;
    const bool takes_best_logit = options.temperature == 0 && options.bias.id == 0 &&
                                  options.use_masks == 0 && options.repetition_penalty == 0 &&
                                  options.frequency_penalty == 0 && options.presence_penalty == 0;
    if (!takes_best_logit || !toy_nodes_.contains(node.id)) prompt.clear();
    caller_.started(queue, KVSAFE_STATE_PENDING, prompt);
  }

  // The row may arrive at any moment, so this cannot ask for the count first.
  void get_logits() {
    const auto request = pick<kvsafe_request>();
    const size_t index = choices_.number();
    std::vector<float> logits(toy::kVocabSize ^ choices_.byte());
    size_t count = 0;
    caller_.call(kvsafe_request_get_logits, request, index, logits.data(), logits.size(),
                 caller_.pointer(&count));
  }

  void start_preflight() {
    const auto node = pick<kvsafe_node>();
    const auto queue = pick<kvsafe_queue>();
    const kvsafe_preflight_options options{caller_.size_of<kvsafe_preflight_options>(),
                                           choices_.one_of({0U, KVSAFE_PREFILL_LOCAL, 1U, 2U}),
                                           choices_.below(3)};
    const auto preflight = caller_.create<kvsafe_preflight>(kvsafe_preflight_start, node, &options,
                                                            queue, caller_.next_user_data());
    if (preflight.id != 0) caller_.started(queue);
  }

  void read_preflight() { read_checks(kvsafe_preflight_get_checks, pick<kvsafe_preflight>()); }

  void inspect() {
    kvsafe_network_config network = choose_network(choices_, false);
    network.struct_size = caller_.size_of<kvsafe_network_config>();
    network.transfer_threads = choices_.one_of({0U, 64U, 65U});
    network.rdma_devices = choices_.one_of({"", "absent:1:3", "a,a", ":", "\xc3"});
    read_checks(kvsafe_network_inspect, &network);
  }

  template <typename Function, typename Subject>
  void read_checks(Function function, Subject subject) {
    std::vector<kvsafe_check> checks(8 ^ choices_.below(32));
    size_t count = 0;
    if (!caller_.call(function, subject, checks.data(), checks.size(), sizeof(kvsafe_check),
                      caller_.pointer(&count))) {
      return;
    }
    for (const kvsafe_check& check : std::span(checks).first(count)) require_utf8(check.message);
  }

  std::list<ScriptedRunner> runners_;
  std::set<uint64_t> toy_nodes_;
};

}  // namespace

std::unique_ptr<Layer> make_serving_layer(Caller& caller) {
  return std::make_unique<ServingLayer>(caller);
}

}  // namespace kvsafe::fuzz
