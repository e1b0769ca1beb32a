#include "decode/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "tests/support/failing_allocator.h"
#include "tests/support/matchers.h"

namespace kvsafe {
namespace {

// Legal tokens at both ends and on both sides of the sampler's blocks, among many that are not.
std::vector<float> sparse_logits() {
  std::vector<float> logits(2051, -INFINITY);
  float logit = 100;
  for (const size_t token : {1, 511, 512, 513, 1600, 2047, 2048, 2050}) {
    logits[token] = logit += token % 2 == 0 ? 0.75F : -1.0F;
  }
  return logits;
}

std::vector<double> softmax(const std::vector<float>& logits, double temperature) {
  std::vector<double> shares(logits.size());
  double total = 0;
  for (size_t i = 0; i < logits.size(); ++i) total += shares[i] = std::exp(logits[i] / temperature);
  for (double& share : shares) share /= total;
  return shares;
}

// One for all, as on a node, so that anything left over in it would show.
Sampler::Scratch scratch(0);

std::vector<Token> draw(const SamplingOptions& options, const std::vector<float>& logits,
                        size_t count, const std::vector<Token>& prompt = {}) {
  Sampler sampler(options, prompt, count, logits.size());
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = must(sampler.next({logits}, scratch)).token;
  return tokens;
}

Result<Sample> draw_one(const SamplingOptions& options, const std::vector<float>& logits) {
  return Sampler(options, {}, 1, logits.size()).next({logits}, scratch);
}

std::shared_ptr<const LogitBias> bias_of(const std::vector<Token>& tokens,
                                         const std::vector<float>& values) {
  return std::make_shared<LogitBias>(must(LogitBias::make(tokens, values)));
}

// On both sides of zero. With a `step`, many are equal.
std::vector<float> random_logits(std::mt19937& random, size_t size, float spread, float step = 0) {
  std::vector<float> logits(size);
  for (float& logit : logits) {
    logit = std::normal_distribution(0.0F, spread)(random);
    if (step > 0) logit = std::round(logit / step) * step;
    if (random() % 16 == 0 && &logit != logits.data()) logit = -INFINITY;
  }
  return logits;
}

// The three filters, by sorting. It gives the logits with minus infinity for what they drop.
std::vector<float> filtered(std::vector<float> logits, const SamplingOptions& options) {
  std::vector<float> sorted = logits;
  std::ranges::sort(sorted, std::greater());
  const auto weight = [&](float logit) {
    return std::exp((double{logit} - sorted[0]) / options.temperature);
  };
  float floor = sorted[std::min<size_t>(options.top_k - 1, sorted.size() - 1)];
  double left = 0;
  for (const float logit : sorted) left += logit >= floor ? options.top_p * weight(logit) : 0;
  for (size_t index = 0; options.top_p < 1 && left > 0; ++index) {
    left -= weight(floor = sorted[index]);
  }
  for (float& logit : logits) {
    if (logit < floor || weight(logit) < options.min_p) logit = -INFINITY;
  }
  return logits;
}

std::vector<Token> kept_by(const SamplingOptions& options, const std::vector<float>& logits) {
  const std::vector<float> left = filtered(logits, options);
  std::vector<Token> kept;
  for (Token token = 0; token < left.size(); ++token) {
    if (left[token] > -INFINITY) kept.push_back(token);
  }
  return kept;
}

// Pearson's statistic. A token that cannot be drawn makes it infinite.
double chi_squared(const std::vector<Token>& tokens, const std::vector<double>& shares) {
  std::vector<double> counts(shares.size());
  for (const Token token : tokens) ++counts.at(token);
  double sum = 0;
  for (size_t i = 0; i < shares.size(); ++i) {
    const double expected = shares[i] * static_cast<double>(tokens.size());
    if (counts[i] != expected) sum += (counts[i] - expected) * (counts[i] - expected) / expected;
  }
  return sum;
}

// What eight outcomes exceed by chance once in 10,000 times.
constexpr double kChanceLimit = 29.9;

TEST(Sampler, GreedyTakesTheLowestIdAmongEqualLogits) {
  std::vector<float> logits(1259, -2);
  logits[1258] = logits[777] = logits[800] = -1;
  EXPECT_EQ(draw({0, 5}, logits, 3), (std::vector<Token>{777, 777, 777}));
}

TEST(Sampler, DrawsFollowTheSoftmaxAtEachTemperature) {
  const std::vector<float> logits = sparse_logits();
  for (const float temperature : {0.5F, 1.0F, 3.0F}) {
    const std::vector<Token> tokens = draw({temperature, 7}, logits, 20000);
    EXPECT_LT(chi_squared(tokens, softmax(logits, temperature)), kChanceLimit) << temperature;
    EXPECT_GT(chi_squared(tokens, softmax(logits, temperature * 1.3)), kChanceLimit) << temperature;
  }
}

TEST(Sampler, TheFirstDrawsOfConsecutiveSeedsFollowTheSoftmax) {
  const std::vector<float> logits = sparse_logits();
  std::vector<Token> tokens(20000);
  for (size_t seed = 0; seed < tokens.size(); ++seed) {
    tokens[seed] = draw({1, seed}, logits, 1)[0];
  }
  EXPECT_LT(chi_squared(tokens, softmax(logits, 1)), kChanceLimit);
}

TEST(Sampler, ADrawDependsOnItsSeedAndIndexButNotOnEarlierLogits) {
  const std::vector<float> logits(1000, 0);
  const std::vector<Token> tokens = draw({1, 42}, logits, 20);
  EXPECT_NE(draw({1, 43}, logits, 20), tokens);
  Sampler sampler({1, 42}, {}, 2, logits.size());
  std::vector<float> other = logits;
  other[3] = 50;
  EXPECT_EQ(must(sampler.next({other}, scratch)).token, 3U);
  EXPECT_EQ(must(sampler.next({logits}, scratch)).token, tokens[1]);
}

TEST(Sampler, ATinyTemperatureIsGreedy) {
  const std::vector<float> logits = {3, std::nextafter(3.0F, 4.0F), -INFINITY, -3e38F};
  for (const float temperature : {1e-12F, std::numeric_limits<float>::denorm_min()}) {
    EXPECT_EQ(draw({temperature, 1}, logits, 100), std::vector<Token>(100, 1));
  }
}

TEST(Sampler, AHugeTemperatureIsUniformOverTheLegalTokens) {
  const std::vector<float> logits = sparse_logits();
  for (const float temperature : {1e30F, std::numeric_limits<float>::max()}) {
    EXPECT_LT(chi_squared(draw({temperature, 1}, logits, 8000), softmax(logits, 1e30)),
              kChanceLimit);
  }
}

TEST(Sampler, TheLogprobIsTakenBeforeTemperature) {
  std::vector<float> logits(50257);
  for (size_t i = 0; i < logits.size(); ++i)
    logits[i] = static_cast<float>(i * 37 % 1009) / 50 - 90;
  const std::vector<double> shares = softmax(logits, 1);
  for (const float temperature : {0.0F, 0.3F, 50.0F}) {
    const Sample sample = must(draw_one({temperature, 3}, logits));
    EXPECT_NEAR(sample.logprob, std::log(shares.at(sample.token)), 3e-6);
  }
}

TEST(Sampler, RefusesLogitsThatGiveNoDistribution) {
  for (const float temperature : {0.0F, 1.0F}) {
    std::vector<float> logits(259, -INFINITY);
    EXPECT_TRUE(is_error(draw_one({temperature}, logits), Code::kRunner, {"259 logits", "-inf"}));
    logits[0] = 1;
    logits[258] = NAN;
    EXPECT_TRUE(is_error(draw_one({temperature}, logits), Code::kRunner, {"nan"}));
    logits[258] = INFINITY;
    EXPECT_TRUE(is_error(draw_one({temperature}, logits), Code::kRunner, {"is inf"}));
  }
}

TEST(Sampler, ANanInAnyBlockIsRefusedEvenIfItsTokenIsBanned) {
  for (const Token token : {0, 600, 1299}) {
    std::vector<float> logits(1300);
    std::iota(logits.begin(), logits.end(), 0.0F);
    logits[token] = NAN;
    EXPECT_TRUE(is_error(draw_one({.bias = bias_of({token}, {-INFINITY})}, logits), Code::kRunner));
  }
}

TEST(Sampler, FiltersKeepWhatSortingWould) {
  std::mt19937 random(1);
  const auto pick = [&](auto... values) {
    return std::array{values...}[random() % sizeof...(values)];
  };
  for (int trial = 0; trial < 400; ++trial) {
    const size_t size = pick(1, 2, 33, 512, 513, 2600, 6000);
    const float spread = pick(1e-3F, 1.0F, 5.0F);
    const std::vector<float> logits = random_logits(random, size, spread, pick(0.0F, 0.25F));
    const SamplingOptions options{.temperature = pick(0.3F, 1.0F, 4.0F),
                                  .top_k = pick(0U, 0U, 1U, 3U, 6U, 40U, 2599U, UINT32_MAX),
                                  .top_p = pick(1.0F, 1e-30F, 0.31F, 0.93F),
                                  .min_p = pick(0.0F, 0.0F, 0.07F, 1.0F)};
    if (options.top_p == 1 && options.min_p == 0 && options.top_k - 1 >= size - 1) continue;
    must(draw_one(options, logits));
    ASSERT_TRUE(std::ranges::equal(scratch.shortlist.tokens(), kept_by(options, logits)))
        << "trial " << trial;
  }
}

TEST(Sampler, TopKKeepsTheBestWhereverTheyLie) {
  constexpr size_t kSize = 4100;
  std::mt19937 random(4);
  std::vector<float> rising(kSize);
  std::iota(rising.begin(), rising.end(), -2000.0F);
  std::vector<float> striped = rising;  // The best share an offset in their blocks.
  for (size_t token = 3; token < kSize; token += 512) striped[token] += 5000;
  std::vector<float> sparse = sparse_logits();
  sparse.resize(kSize, -INFINITY);
  for (const auto& logits : {rising, striped, sparse, random_logits(random, kSize, 1, 0.25F)}) {
    // On both sides of each count at which the row is divided in another way.
    for (const uint32_t top_k : {9, 10, 128, 129, 512, 513}) {
      const SamplingOptions options{.temperature = 1, .top_k = top_k};
      must(draw_one(options, logits));
      EXPECT_TRUE(std::ranges::equal(scratch.shortlist.tokens(), kept_by(options, logits)))
          << top_k;
    }
  }
}

TEST(Sampler, DrawsFollowTheSoftmaxOfWhatIsKept) {
  const std::vector<float> logits = sparse_logits();
  for (const SamplingOptions& options : {SamplingOptions{.temperature = 2, .top_k = 3},
                                         {.temperature = 2, .top_p = 0.6F},
                                         {.temperature = 2, .min_p = 0.65F},
                                         {.temperature = 2, .top_k = 5, .top_p = 0.7F}}) {
    const std::vector<Token> tokens = draw(options, logits, 5000);
    EXPECT_LT(chi_squared(tokens, softmax(filtered(logits, options), 2)), kChanceLimit);
    EXPECT_GT(chi_squared(tokens, softmax(logits, 2)), kChanceLimit);
  }
}

TEST(Sampler, FiltersLeaveTheBestTokenAtTheExtremes) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  constexpr float kSmallest = std::numeric_limits<float>::denorm_min();
  const std::vector<float> logits = {-kLargest, 0, kLargest, -INFINITY, -0.0F};
  for (const float temperature : {kSmallest, 1.0F, kLargest}) {
    for (const SamplingOptions& options : {SamplingOptions{.temperature = temperature, .top_k = 1},
                                           {.temperature = temperature, .top_p = kSmallest},
                                           {.temperature = temperature, .min_p = 1}}) {
      EXPECT_EQ(draw(options, logits, 20), std::vector<Token>(20, 2));
    }
  }
}

TEST(Sampler, TheRepetitionPenaltyCountsThePromptAndMovesBothSignsDown) {
  const SamplingOptions options{.penalties = {.repetition = 2}};
  EXPECT_EQ(draw(options, {4, 3, 2.5F}, 4, {0, 0}), (std::vector<Token>{1, 2, 0, 0}));
  EXPECT_EQ(draw(options, {-2, -3, -3.5F}, 4, {0}), (std::vector<Token>{1, 2, 0, 0}));
}

TEST(Sampler, PresenceAndFrequencyPenaltiesCountOnlyTheReply) {
  const std::vector<float> logits = {0, 2.5F, 2};
  EXPECT_EQ(draw({.penalties = {.presence = 1}}, logits, 4, {1}), (std::vector<Token>{1, 2, 1, 1}));
  EXPECT_EQ(draw({.penalties = {.frequency = 1}}, logits, 6, {1}),
            (std::vector<Token>{1, 2, 1, 2, 1, 0}));
}

TEST(Sampler, TheBiasComesBeforeThePenalties) {
  // (1 + 4) / 2 loses to 3, whereas 1 / 2 + 4 would win.
  const SamplingOptions options{.penalties = {.repetition = 2}, .bias = bias_of({0}, {4})};
  EXPECT_EQ(draw(options, {1, 3}, 2, {0}), (std::vector<Token>{1, 0}));
}

TEST(Sampler, APenaltyNeitherOverflowsNorLiftsABan) {
  for (const float repetition : {0.01F, 100.0F}) {
    const SamplingOptions options{.temperature = 1,
                                  .penalties = {.repetition = repetition, .presence = -2},
                                  .bias = bias_of({0}, {-INFINITY})};
    for (const float logit : {3e38F, -3e38F}) {
      EXPECT_EQ(draw(options, {0, logit}, 9, {0, 1}), std::vector<Token>(9, 1));
    }
  }
}

TEST(Sampler, ABiasThatBansAllThatTheModelAllowsIsAnError) {
  EXPECT_TRUE(is_error(draw_one({.bias = bias_of({1}, {-INFINITY})}, {-INFINITY, 0}),
                       Code::kInvalidArgument, {"bans every token"}));
}

TEST(Sampler, TopLogprobsAreTheModelsOwnWithTheLowestIdFirstAmongEquals) {
  std::mt19937 random(2);
  for (const size_t size : {1, 7, 3000, 12000}) {
    const std::vector<float> logits = random_logits(random, size, 2, 0.5F);
    const std::vector<double> shares = softmax(logits, 1);
    std::vector<Token> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](Token token) { return std::pair(-logits[token], token); });
    std::erase_if(order, [&](Token token) { return logits[token] == -INFINITY; });

    const Sample sample = must(draw_one(
        {.temperature = 3, .top_k = 2, .bias = bias_of({0}, {90}), .top_logprobs = 20}, logits));
    EXPECT_EQ(sample.token, 0U);
    EXPECT_NEAR(sample.logprob, std::log(shares[0]), 3e-6);
    ASSERT_EQ(sample.top.size(), std::min<size_t>(order.size(), 20));
    for (size_t index = 0; index < sample.top.size(); ++index) {
      EXPECT_EQ(sample.top[index].token, order[index]);
      EXPECT_NEAR(sample.top[index].logprob, std::log(shares[order[index]]), 3e-6);
    }
  }
}

TEST(Sampler, NoDrawAllocates) {
  std::mt19937 random(3);
  const std::vector<std::vector<float>> rows = {random_logits(random, 3000, 9),
                                                random_logits(random, 3000, 1e-3F)};
  Sampler::Scratch fresh(3000);
  Sampler sampler({1, 0, 0, 0.9F, 0.01F, {1.1F, 1, 1}, bias_of({5}, {1}), 20}, {}, 99, 3000);
  AllocationFault fault;
  fault.arm(1);
  const Exposure exposure(&fault);
  for (size_t index = 0; index < 99; ++index) must(sampler.next({rows[index % 2]}, fresh));
  EXPECT_FALSE(fault.struck());
}

}  // namespace
}  // namespace kvsafe
