#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "tests/kernels/reference.h"

namespace kvsafe::cpu {
namespace {

constexpr size_t kSizes[] = {1, 3, 16, 72, 259};

class Rowwise : public KernelTest {};
KVSAFE_ON_EVERY_TARGET(Rowwise);

TEST_P(Rowwise, NormsAgreeWithDoublePrecision) {
  for (const size_t size : kSizes) {
    std::vector<float> x = random(size);
    for (float& value : x) value += 20;  // Too far from zero for a variance taken in one pass.
    const std::vector<float> scale = random(size);
    const auto count = static_cast<double>(size);
    for (const auto& [norm, mean] :
         {std::pair{kernels.rms_norm, 0.0},
          {kernels.layer_norm, std::accumulate(x.begin(), x.end(), 0.0) / count}}) {
      double variance = 0;
      for (const float value : x) variance += (value - mean) * (value - mean) / count;
      std::vector<float> out(size);
      norm(x, scale.data(), 0.01F, out.data());
      for (size_t i = 0; i < size; ++i) {
        ASSERT_NEAR(out[i], (x[i] - mean) / std::sqrt(variance + 0.01) * scale[i], 2e-5) << size;
      }
    }
  }
}

TEST_P(Rowwise, RotatesHalvesOrNeighboursAndNothingAfterThem) {
  for (const size_t pair_count : kSizes) {
    const std::vector<float> x = random(2 * pair_count + 1);
    const std::vector<float> cosines = random(pair_count);
    const std::vector<float> sines = random(pair_count);
    for (const bool halves : {true, false}) {
      std::vector<float> out = x;
      (halves ? kernels.rotate_halves : kernels.rotate_neighbours)({out.data(), 2 * pair_count},
                                                                   cosines.data(), sines.data());
      for (size_t i = 0; i < pair_count; ++i) {
        const size_t first = halves ? i : 2 * i;
        const size_t second = first + (halves ? pair_count : 1);
        const double a = x[first];
        const double b = x[second];
        ASSERT_NEAR(out[first], a * cosines[i] - b * sines[i], 3e-7);
        ASSERT_NEAR(out[second], b * cosines[i] + a * sines[i], 3e-7);
      }
      EXPECT_EQ(out.back(), x.back());
    }
  }
}

TEST_P(Rowwise, ActivationsAgreeWithDoublePrecisionAndNeverOverflow) {
  std::vector<float> inputs = random(1001, 12);
  inputs.insert(inputs.end(), {0, 1e-30F, 88, -88, 200, -200, 3e38F, -3e38F});
  std::vector<float> gelu = inputs;
  std::vector<float> silu = inputs;
  kernels.gelu(gelu);
  kernels.silu(silu);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
    const double tolerance = 3e-7 * std::max(x, 1.0);
    ASSERT_NEAR(gelu[i], x / 2 * (1 + std::tanh(inner)), tolerance) << x;
    ASSERT_NEAR(silu[i], x / (1 + std::exp(-x)), tolerance) << x;
  }
}

TEST_P(Rowwise, ATailRoundsLikeTheBody) {
  for (const auto activate : {kernels.gelu, kernels.silu}) {
    std::vector<float> together = random(1024, 6);
    std::vector<float> singly = together;
    activate(together);
    for (float& value : singly) activate({&value, 1});
    EXPECT_TRUE(same_bits(together, singly));
  }
}

TEST_P(Rowwise, AddAndScaleStopAtTheEndOfTheirRow) {
  for (const size_t size : kSizes) {
    const std::vector<float> other = random(size);
    std::vector<float> x = random(size + 1);
    std::vector<float> expected = x;
    for (size_t i = 0; i < size; ++i) expected[i] = (x[i] + other[i]) * other[i];
    kernels.add({x.data(), size}, other.data());
    kernels.scale({x.data(), size}, other.data());
    EXPECT_EQ(x, expected);
  }
}

TEST_P(Rowwise, MaximumFindsTheGreatestOrANanAnywhere) {
  for (const size_t size : kSizes) {
    for (size_t i = 0; i < size; ++i) {
      std::vector<float> x(size, -7);
      x[i] = -3;
      ASSERT_EQ(kernels.maximum(x), -3);
      x[i] = NAN;
      ASSERT_TRUE(std::isnan(kernels.maximum(x)));
    }
  }
}

TEST_P(Rowwise, SoftmaxWeightsAreAccurateDownToWhereTheyVanish) {
  std::vector<float> x = {0, -88, -1e30F, -INFINITY};
  for (const float value : random(20001, 87)) x.push_back(-std::abs(value));
  std::vector<float> out(x.size());
  const float sum = kernels.softmax_weights(x, 0, 1, out.data());
  EXPECT_EQ(std::vector(out.begin(), out.begin() + 4), (std::vector<float>{1, 0, 0, 0}));
  for (size_t i = 4; i < x.size(); ++i) {
    ASSERT_NEAR(out[i] / std::exp(double{x[i]}), 1, 2e-7) << x[i];
  }
  EXPECT_NEAR(sum / std::accumulate(out.begin(), out.end(), 0.0), 1, 1e-4);
}

}  // namespace
}  // namespace kvsafe::cpu
