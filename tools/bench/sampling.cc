// The processor time that picking one token takes, with its log-probability. Prints a JSON object
// for each vocabulary, shape of logits and set of options.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <random>

#include "decode/sampler.h"

namespace kvsafe {
namespace {

// As in a step of this many requests, no row is still in the nearest caches when its turn comes.
constexpr size_t kRowCount = 16;
constexpr size_t kRoundCount = 41;
constexpr size_t kPromptTokens = 2048;

using Rows = std::array<std::vector<float>, kRowCount>;

double thread_time_us() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e6 + static_cast<double>(now.tv_nsec) / 1e3;
}

// The token of rank r has a probability in proportion to r^-exponent.
Rows zipf_rows(size_t vocab_size, float exponent, std::mt19937& random) {
  Rows rows;
  for (std::vector<float>& row : rows) {
    for (size_t rank = 1; rank <= vocab_size; ++rank) {
      row.push_back(20 - exponent * std::log(static_cast<float>(rank)));
    }
    std::ranges::shuffle(row, random);
  }
  return rows;
}

double median_token_us(const SamplingOptions& options, const Rows& rows, std::mt19937& random) {
  const size_t vocab_size = rows.front().size();
  std::vector<Token> prompt(kPromptTokens);
  for (Token& token : prompt) token = static_cast<Token>(random() % vocab_size);
  Sampler sampler(options, prompt, kRowCount * kRoundCount, vocab_size);
  Sampler::Scratch scratch(vocab_size);
  std::array<double, kRoundCount> times{};
  for (double& time : times) {
    const double began = thread_time_us();
    for (const std::vector<float>& row : rows) std::ignore = sampler.next({row}, scratch).value();
    time = (thread_time_us() - began) / kRowCount;
  }
  std::ranges::sort(times);
  return times[kRoundCount / 2];
}

void print_rows() {
  const auto cases = std::to_array<std::pair<const char*, SamplingOptions>>({
      {"greedy", {}},
      {"greedy, top_logprobs 20", {.top_logprobs = 20}},
      {"greedy, repetition_penalty 1.1", {.penalties = {.repetition = 1.1F}}},
      {"temperature 1", {.temperature = 1}},
      {"temperature 0.7", {.temperature = 0.7F}},
      {"temperature 0.7, top_k 40, top_p 0.9", {.temperature = 0.7F, .top_k = 40, .top_p = 0.9F}},
      {"temperature 0.7, top_k 100", {.temperature = 0.7F, .top_k = 100}},
      {"temperature 0.7, top_k 1000", {.temperature = 0.7F, .top_k = 1000}},
      {"temperature 0.7, top_p 0.9", {.temperature = 0.7F, .top_p = 0.9F}},
      {"temperature 0.7, min_p 0.05", {.temperature = 0.7F, .min_p = 0.05F}},
      {"temperature 1000, top_p 0.9", {.temperature = 1000, .top_p = 0.9F}},
  });
  std::mt19937 random(1);
  for (const size_t vocab_size : {49'152, 151'936}) {
    // A trained model is usually sure of a few tokens. One with random weights never is.
    for (const auto& [shape, exponent] : {std::pair("peaked", 1.5F), std::pair("flat", 0.2F)}) {
      const Rows rows = zipf_rows(vocab_size, exponent, random);
      for (const auto& [name, options] : cases) {
        fmt::print(R"({{"vocab_size": {}, "logits": "{}", "options": "{}", "token_us": {:.1f}}})"
                   "\n",
                   vocab_size, shape, name, median_token_us(options, rows, random));
      }
    }
  }
}

}  // namespace
}  // namespace kvsafe

int main() {
  try {
    kvsafe::print_rows();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
