#include <poll.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <numeric>
#include <span>
#include <thread>

#include "tests/model/tokenizer_file.h"
#include "tests/support/host.h"

namespace kvsafe::host {
namespace {

class Sampling : public Host {
 protected:
  static constexpr uint32_t kLongWord = 256;  // The tokens before it are bytes.
  static constexpr uint32_t kOnlyPrompt = 0;

  ~Sampling() override {
    for (const kvsafe_bias bias : biases_) kvsafe_bias_release(bias, nullptr);
    for (const kvsafe_stops stops : stops_) kvsafe_stops_release(stops, nullptr);
  }

  kvsafe_code try_bias(const std::vector<uint32_t>& tokens, const std::vector<float>& values) {
    return kvsafe_bias_create(tokens.data(), values.data(), tokens.size(), &biases_.emplace_back(),
                              &error);
  }

  kvsafe_code try_stops(const std::vector<std::string>& strings,
                        const std::vector<uint32_t>& tokens = {}) {
    std::string joined;
    std::vector<size_t> sizes;
    for (const std::string& string : strings) {
      joined += string;
      sizes.push_back(string.size());
    }
    return kvsafe_stops_create(tokens.data(), tokens.size(), joined.data(), sizes.data(),
                               sizes.size(), &stops_.emplace_back(), &error);
  }

  kvsafe_bias bias_of(const std::vector<uint32_t>& tokens, const std::vector<float>& values) {
    ok(try_bias(tokens, values));
    return biases_.back();
  }

  kvsafe_stops stops_of(const std::vector<std::string>& strings,
                        const std::vector<uint32_t>& tokens = {}) {
    ok(try_stops(strings, tokens));
    return stops_.back();
  }

  kvsafe_code try_submit(kvsafe_node node, kvsafe_request_options options) {
    options.struct_size = sizeof options;
    kvsafe_request request{};
    return kvsafe_request_submit(node, &kOnlyPrompt, 1, &options, queue, 7, &request, &error);
  }

  kvsafe_node start_with_text(const TokenizerFile& file = {.words = {std::string(300, 'w')}}) {
    folder.write("tokenizer.json", file.json());
    kvsafe_node_config config = config_for(KVSAFE_ROLE_DECODE, decode_runner);
    ok(kvsafe_tokenizer_create(folder.path().c_str(), &config.tokenizer, &error));
    const kvsafe_node node = start(config);
    ok(kvsafe_tokenizer_release(config.tokenizer, &error));
    return node;
  }

  // A node that answers a prompt of one token with `script`, and fails if asked for more.
  kvsafe_node start_reciting(const std::vector<uint32_t>& script) {
    decode_runner.table.vocab_size = kLongWord + 1;
    decode_runner.on_submit = [script](const kvsafe_step& step) {
      const kvsafe_sequence& sequence = step.sequences[0];
      const bool has_more = sequence.first_position < script.size();
      std::fill_n(sequence.logits, kLongWord + 1, 0.0F);
      if (has_more) sequence.logits[script[sequence.first_position]] = 1;
      kvsafe_step_complete(step.id, has_more ? nullptr : "the script has ended", nullptr);
    };
    return start_with_text();
  }

 private:
  std::vector<kvsafe_bias> biases_;
  std::vector<kvsafe_stops> stops_;
};

std::vector<std::pair<uint32_t, float>> top_logprobs_of(const Heard& heard) {
  std::vector<std::pair<uint32_t, float>> all;
  for (const kvsafe_event& event : heard.events) {
    for (uint32_t index = 0; index < event.top_count; ++index) {
      all.emplace_back(event.top_tokens[index], event.top_logprobs[index]);
    }
  }
  return all;
}

TEST_F(Sampling, SeededRequestWithEveryOptionIsTheSameAloneInABatchAndDisaggregated) {
  const kvsafe_node decode = start_with_text();
  connect(decode, start_prefill());
  kvsafe_request_options options{.max_tokens = 40,
                                 .temperature = 0.9F,
                                 .top_k = 30,
                                 .top_p = 0.95F,
                                 .min_p = 0.02F,
                                 .repetition_penalty = 1.05F,
                                 .frequency_penalty = 0.1F,
                                 .presence_penalty = 0.2F,
                                 .bias = bias_of({'!', '#', 3}, {2, 2, -INFINITY}),
                                 .stops = stops_of({"!#", "#!"}, {7}),
                                 .top_logprobs = 4};
  constexpr uint64_t kSeedCount = 16;
  const auto prompt_for = [](uint64_t seed) { return toy::prompt(20 + seed % 2); };
  decode_runner.set_paused(true);  // So that they share steps.
  for (uint64_t number = 0; number < 2 * kSeedCount; ++number) {
    options.seed = number / 2;
    options.prefill = number % 2 == 0 ? KVSAFE_PREFILL_LOCAL : 1;
    submit(decode, prompt_for(options.seed), number, options);
  }
  wait_until([&] { return stats_of(decode).requests_active == 2 * kSeedCount; });
  decode_runner.set_paused(false);
  std::vector<Heard> batch(2 * kSeedCount);
  for (uint64_t number = 0; number < batch.size(); ++number) batch[number] = await(number);

  std::map<uint32_t, int> stop_strings;
  options.prefill = KVSAFE_PREFILL_LOCAL;
  for (options.seed = 0; options.seed < kSeedCount; ++options.seed) {
    const Heard alone = generate(decode, prompt_for(options.seed), options);
    EXPECT_EQ(alone.end().state, KVSAFE_STATE_FINISHED);
    EXPECT_EQ(top_logprobs_of(alone).size(), 4 * alone.tokens.size());
    EXPECT_GT(batch[2 * options.seed + 1].end().kv_bytes_verified, 0U);
    ++stop_strings[alone.end().stop_string];
    for (const Heard& other : std::span(batch).subspan(2 * options.seed, 2)) {
      EXPECT_EQ(std::tie(other.tokens, other.logprobs, other.text, other.end().stop_string),
                std::tie(alone.tokens, alone.logprobs, alone.text, alone.end().stop_string));
      EXPECT_EQ(top_logprobs_of(other), top_logprobs_of(alone));
    }
  }
  EXPECT_EQ(stop_strings.size(), 3U) << "the seeds should end in every way";
}

TEST_F(Sampling, StopStringEndsTheRequestAtTheTokenThatCompletesIt) {
  const kvsafe_node node = start_reciting({'a', 'x', 'x', 0xC3, 0xA9});
  for (const uint64_t max_tokens : {5, 9}) {
    const Heard heard = generate(node, {kOnlyPrompt},
                                 {.max_tokens = max_tokens, .stops = stops_of({"ab", "x\u00e9"})});
    EXPECT_TRUE(ended_as(heard, KVSAFE_STATE_FINISHED, KVSAFE_STOP, {"stop string 2"}));
    EXPECT_EQ(heard.end().stop_string, 2U);
    EXPECT_EQ(heard.tokens.size(), 5U);
    EXPECT_EQ(heard.text, "ax");
  }
}

TEST_F(Sampling, HeldTextComesOutIfTheRequestFinishesButNotIfItFails) {
  const kvsafe_node node = start_reciting({'a', 'x', 'y'});
  const kvsafe_stops stops = stops_of({"xyz"});
  const Heard full = generate(node, {kOnlyPrompt}, {.max_tokens = 3, .stops = stops});
  EXPECT_TRUE(ended_as(full, KVSAFE_STATE_FINISHED, KVSAFE_LENGTH));
  EXPECT_EQ(full.text, "axy");

  const Heard stopped =
      generate(node, {kOnlyPrompt}, {.stops = stops_of({"xyz"}, {'z', 'y'}), .ignore_eos = 1});
  EXPECT_TRUE(ended_as(stopped, KVSAFE_STATE_FINISHED, KVSAFE_STOP, {"stop token"}));
  EXPECT_EQ(stopped.end().stop_string, 0U);
  EXPECT_EQ(stopped.text, "axy");

  const Heard cut_off = generate(node, {kOnlyPrompt}, {.stops = stops});
  EXPECT_TRUE(ended_as(cut_off, KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER));
  EXPECT_EQ(cut_off.text, "a");
}

TEST_F(Sampling, TextThatOverflowsItsEventFollowsItWithoutTheTopTokens) {
  const Heard heard = generate(start_reciting({kLongWord, 'a'}), {kOnlyPrompt},
                               {.max_tokens = 2, .stops = stops_of({"ww!"}), .top_logprobs = 2});
  EXPECT_EQ(heard.text, std::string(300, 'w') + 'a');
  const float best = heard.logprobs[0];
  const float other = top_logprobs_of(heard).at(1).second;
  EXPECT_NEAR(other, best - 1, 1e-6);
  EXPECT_EQ(top_logprobs_of(heard), (std::vector<std::pair<uint32_t, float>>{
                                        {kLongWord, best}, {0, other}, {'a', best}, {0, other}}));
}

TEST_F(Sampling, RequestKeepsItsListsAfterTheirHandlesAreReleased) {
  const kvsafe_node node = start_with_text();
  const kvsafe_request_options options{.bias = bias_of({'!'}, {100}), .stops = stops_of({"!!!"})};
  decode_runner.set_paused(true);
  submit(node, {kOnlyPrompt}, 1, options);
  ok(kvsafe_bias_release(options.bias, &error));
  ok(kvsafe_stops_release(options.stops, &error));
  decode_runner.set_paused(false);
  EXPECT_EQ(await(1).tokens, std::vector<uint32_t>(3, '!'));
  EXPECT_TRUE(failed(try_submit(node, {.bias = options.bias}), KVSAFE_E_INVALID_HANDLE, {"bias"}));
  EXPECT_TRUE(
      failed(try_submit(node, {.stops = options.stops}), KVSAFE_E_INVALID_HANDLE, {"stops"}));
}

TEST_F(Sampling, BadListIsRefusedWithItsCause) {
  constexpr kvsafe_code kBad = KVSAFE_E_INVALID_ARGUMENT;
  EXPECT_TRUE(failed(try_bias({1, 2}, {0, NAN}), kBad, {"bias 2 of 2 is nan"}));
  EXPECT_TRUE(failed(try_bias({1}, {INFINITY}), kBad, {"is inf"}));
  EXPECT_TRUE(failed(try_bias({1}, {-101}), kBad, {"-101", "-100 to 100"}));
  EXPECT_TRUE(failed(try_bias({1, 2, 1}, {0, 0, 0}), kBad, {"twice"}));
  EXPECT_TRUE(failed(try_bias({1}, {}), kBad, {"values is null"}));
  EXPECT_TRUE(failed(try_bias(std::vector<uint32_t>(65537), {0}), kBad, {"65537", "65536"}));

  EXPECT_TRUE(failed(try_stops({"a", ""}), kBad, {"stop string 2 has 0 bytes"}));
  EXPECT_TRUE(failed(try_stops({std::string(257, 'a')}), kBad, {"257", "256"}));
  EXPECT_TRUE(failed(try_stops({"a\xC3", "\xA9"}), kBad, {"stop string 1 is not UTF-8 at byte 2"}));
  EXPECT_TRUE(failed(try_stops({65, "a"}), kBad, {"65", "64"}));
  EXPECT_TRUE(failed(try_stops({}, std::vector<uint32_t>(257)), kBad, {"257", "256"}));
  ok(try_stops({64, std::string(256, '\0')}, std::vector<uint32_t>(256)));
  const size_t size = 1;
  kvsafe_stops stops{};
  EXPECT_TRUE(failed(kvsafe_stops_create(nullptr, 0, nullptr, &size, 1, &stops, &error), kBad,
                     {"strings is null"}));
}

TEST_F(Sampling, ListThatDoesNotSuitTheNodeIsRefusedAtSubmission) {
  constexpr kvsafe_code kBad = KVSAFE_E_INVALID_ARGUMENT;
  const kvsafe_node node = start_decode();
  EXPECT_TRUE(failed(try_submit(node, {.bias = bias_of({50, 1}, {1, 1})}), kBad, {"bias", "50"}));
  EXPECT_TRUE(failed(try_submit(node, {.stops = stops_of({}, {50, 1})}), kBad, {"stop", "50"}));
  EXPECT_TRUE(failed(try_submit(node, {.stops = stops_of({"a"})}), kBad, {"tokenizer"}));

  std::vector<uint32_t> tokens(toy::kVocabSize);
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::vector bans(tokens.size(), -INFINITY);
  EXPECT_TRUE(failed(try_submit(node, {.bias = bias_of(tokens, bans)}), kBad, {"bans all 50"}));
  tokens.pop_back();
  EXPECT_EQ(generate(node, {kOnlyPrompt}, {.temperature = 9, .bias = bias_of(tokens, bans)}).tokens,
            std::vector<uint32_t>(6, 49));
}

// Tokens put off their wake-up, and no end event follows here to make up for a lost one.
TEST_F(Sampling, TokensWakeAPollerAndTheDescriptorWhileTheNextStepRuns) {
  decode_runner.on_submit = [&](const kvsafe_step& step) {
    toy::run_step(*decode_runner.setup->layout, step);
    decode_runner.set_paused(true);
    kvsafe_step_complete(step.id, nullptr, nullptr);
  };
  const auto next_kind = [&](int32_t timeout_ms) {
    kvsafe_event event{};
    size_t count = 0;
    kvsafe_queue_poll(queue, &event, 1, sizeof event, &count, timeout_ms, nullptr);
    return event.kind;
  };
  const kvsafe_request request = submit(start_decode(), {kOnlyPrompt}, 1);
  wait_until([&] { return decode_runner.steps_started == 2; });
  pollfd watched{.events = POLLIN};
  ok(kvsafe_queue_get_fd(queue, &watched.fd, &error));
  EXPECT_EQ(poll(&watched, 1, 0), 1) << "events came before the descriptor was asked for";
  while (next_kind(-1) != KVSAFE_EVENT_TOKEN) {
  }

  decode_runner.set_paused(false);
  EXPECT_EQ(poll(&watched, 1, -1), 1);
  EXPECT_EQ(next_kind(0), KVSAFE_EVENT_TOKEN);

  auto poller = std::async(std::launch::async, next_kind, -1);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  decode_runner.set_paused(false);
  EXPECT_EQ(poller.get(), KVSAFE_EVENT_TOKEN);
  ok(kvsafe_request_release(request, &error));
  EXPECT_EQ(await(1).end().state, KVSAFE_STATE_CANCELLED);
}

TEST_F(Sampling, PromptOfTextIsEncodedWithoutSpecialTokens) {
  const std::string text = "a<s>";
  kvsafe_request request{};
  const auto submit_text = [&](kvsafe_node node, std::string_view given) {
    const kvsafe_request_options options{.struct_size = sizeof options, .max_tokens = 4};
    return kvsafe_request_submit_text(node, given.data(), given.size(), &options, queue, 1,
                                      &request, &error);
  };
  decode_runner.table.vocab_size = kLongWord + 1;
  std::vector<uint32_t> seen;
  decode_runner.on_submit = [&](const kvsafe_step& step) {
    const kvsafe_sequence& sequence = step.sequences[0];
    seen.insert(seen.end(), sequence.tokens, sequence.tokens + sequence.token_count);
    kvsafe_step_complete(step.id, "that is enough", nullptr);
  };
  TokenizerFile file;
  file.fields["added_tokens"] = R"([{"id": 256, "content": "<s>", "special": true}])";
  const kvsafe_node node = start_with_text(file);
  EXPECT_TRUE(failed(submit_text(node, "\xff"), KVSAFE_E_INVALID_PROMPT));
  ok(submit_text(node, text));
  EXPECT_TRUE(ended_as(await(1), KVSAFE_STATE_FAILED, KVSAFE_E_RUNNER));
  EXPECT_EQ(seen, std::vector<uint32_t>(text.begin(), text.end()));
  ok(kvsafe_request_release(request, &error));

  const kvsafe_node bare = start(config_for(KVSAFE_ROLE_DECODE, prefill_runner));
  EXPECT_TRUE(failed(submit_text(bare, text), KVSAFE_E_INVALID_ARGUMENT, {"no tokenizer"}));
}

}  // namespace
}  // namespace kvsafe::host
