#include "decode/sampler.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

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

std::vector<Token> draw(Sampler sampler, const std::vector<float>& logits, size_t count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = must(sampler.next(logits)).token;
  return tokens;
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
  std::vector<float> logits(259, -2);
  logits[258] = logits[77] = logits[200] = -1;
  EXPECT_EQ(draw(Sampler(0, 5), logits, 3), (std::vector<Token>{77, 77, 77}));
}

TEST(Sampler, DrawsFollowTheSoftmaxAtEachTemperature) {
  const std::vector<float> logits = sparse_logits();
  for (const float temperature : {0.5F, 1.0F, 3.0F}) {
    const std::vector<Token> tokens = draw(Sampler(temperature, 7), logits, 20000);
    EXPECT_LT(chi_squared(tokens, softmax(logits, temperature)), kChanceLimit) << temperature;
    EXPECT_GT(chi_squared(tokens, softmax(logits, temperature * 1.3)), kChanceLimit) << temperature;
  }
}

TEST(Sampler, TheFirstDrawsOfConsecutiveSeedsFollowTheSoftmax) {
  const std::vector<float> logits = sparse_logits();
  std::vector<Token> tokens(20000);
  for (size_t seed = 0; seed < tokens.size(); ++seed) {
    tokens[seed] = draw(Sampler(1, seed), logits, 1)[0];
  }
  EXPECT_LT(chi_squared(tokens, softmax(logits, 1)), kChanceLimit);
}

TEST(Sampler, ADrawDependsOnItsSeedAndIndexButNotOnEarlierLogits) {
  const std::vector<float> logits(1000, 0);
  const std::vector<Token> tokens = draw(Sampler(1, 42), logits, 20);
  EXPECT_NE(draw(Sampler(1, 43), logits, 20), tokens);
  Sampler sampler(1, 42);
  must(sampler.next(sparse_logits()));
  EXPECT_EQ(draw(sampler, logits, 19), std::vector(tokens.begin() + 1, tokens.end()));
}

TEST(Sampler, ATinyTemperatureIsGreedy) {
  const std::vector<float> logits = {3, std::nextafter(3.0F, 4.0F), -INFINITY, -3e38F};
  for (const float temperature : {1e-12F, std::numeric_limits<float>::denorm_min()}) {
    EXPECT_EQ(draw(Sampler(temperature, 1), logits, 100), std::vector<Token>(100, 1));
  }
}

TEST(Sampler, AHugeTemperatureIsUniformOverTheLegalTokens) {
  const std::vector<float> logits = sparse_logits();
  for (const float temperature : {1e30F, INFINITY}) {
    EXPECT_LT(chi_squared(draw(Sampler(temperature, 1), logits, 8000), softmax(logits, 1e30)),
              kChanceLimit);
  }
}

TEST(Sampler, TheLogprobIsTakenBeforeTemperature) {
  std::vector<float> logits(50257);
  for (size_t i = 0; i < logits.size(); ++i)
    logits[i] = static_cast<float>(i * 37 % 1009) / 50 - 90;
  const std::vector<double> shares = softmax(logits, 1);
  for (const float temperature : {0.0F, 0.3F, 50.0F}) {
    const Sample sample = must(Sampler(temperature, 3).next(logits));
    EXPECT_NEAR(sample.logprob, std::log(shares.at(sample.token)), 3e-6);
  }
}

TEST(Sampler, RefusesLogitsThatGiveNoDistribution) {
  for (const float temperature : {0.0F, 1.0F}) {
    Sampler sampler(temperature, 1);
    std::vector<float> logits(259, -INFINITY);
    EXPECT_TRUE(is_error(sampler.next(logits), Code::kRunner, {"259 logits", "-inf"}));
    logits[0] = 1;
    logits[258] = NAN;
    EXPECT_TRUE(is_error(sampler.next(logits), Code::kRunner, {"nan"}));
    logits[258] = INFINITY;
    EXPECT_TRUE(is_error(sampler.next(logits), Code::kRunner, {"is inf"}));
  }
}

}  // namespace
}  // namespace kvsafe
