// Kernels that work on one row. Included once for each target.

#if defined(KVSAFE_KERNELS_ROWWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KVSAFE_KERNELS_ROWWISE_INL_H
#undef KVSAFE_KERNELS_ROWWISE_INL_H
#else
#define KVSAFE_KERNELS_ROWWISE_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvsafe::cpu::HWY_NAMESPACE {

inline void normalise(std::span<const float> x, float mean, const float* scale, float epsilon,
                      float* out) {
  Vector squares = splat(0);
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const size_t left = x.size() - i;
    const Vector centred = first_lanes(left, hn::Sub(load(&x[i], left), splat(mean)), splat(0));
    squares = hn::MulAdd(centred, centred, squares);
  }
  const float variance = sum_of(squares) / static_cast<float>(x.size());
  const Vector factor = splat(1 / std::sqrt(variance + epsilon));
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const size_t left = x.size() - i;
    const Vector centred = hn::Sub(load(&x[i], left), splat(mean));
    store(hn::Mul(hn::Mul(centred, factor), load(scale + i, left)), out + i, left);
  }
}

inline void rms_norm(std::span<const float> x, const float* scale, float epsilon, float* out) {
  normalise(x, 0, scale, epsilon, out);
}

inline void layer_norm(std::span<const float> x, const float* scale, float epsilon, float* out) {
  Vector sum = splat(0);
  for (size_t i = 0; i < x.size(); i += kLanes) sum = hn::Add(sum, load(&x[i], x.size() - i));
  normalise(x, sum_of(sum) / static_cast<float>(x.size()), scale, epsilon, out);
}

HWY_INLINE void rotate(Vector& a, Vector& b, Vector cosine, Vector sine) {
  const Vector first = hn::NegMulAdd(b, sine, hn::Mul(a, cosine));
  b = hn::MulAdd(a, sine, hn::Mul(b, cosine));
  a = first;
}

inline void rotate_halves(std::span<float> x, const float* cosines, const float* sines) {
  const size_t pair_count = x.size() / 2;
  for (size_t i = 0; i < pair_count; i += kLanes) {
    const size_t left = pair_count - i;
    Vector a = load(&x[i], left);
    Vector b = load(&x[pair_count + i], left);
    rotate(a, b, load(cosines + i, left), load(sines + i, left));
    store(a, &x[i], left);
    store(b, &x[pair_count + i], left);
  }
}

inline void rotate_neighbours(std::span<float> x, const float* cosines, const float* sines) {
  const size_t pair_count = x.size() / 2;
  for (size_t i = 0; i < pair_count; i += kLanes) {
    const size_t count = std::min(kLanes, pair_count - i);
    float padded[2 * kLanes] = {};
    std::copy_n(&x[2 * i], 2 * count, padded);
    Vector a;
    Vector b;
    hn::LoadInterleaved2(Floats(), padded, a, b);
    rotate(a, b, load(cosines + i, count), load(sines + i, count));
    hn::StoreInterleaved2(a, b, Floats(), padded);
    std::copy_n(padded, 2 * count, &x[2 * i]);
  }
}

// x / (1 + e^-z), in a form that cannot overflow.
HWY_INLINE Vector times_sigmoid(Vector x, Vector z) {
  const Vector small = exp_nonpositive(hn::Neg(hn::Abs(z)));
  const Vector numerator = hn::IfThenElse(hn::Lt(z, splat(0)), hn::Mul(x, small), x);
  return hn::Div(numerator, hn::Add(small, splat(1)));
}

inline void gelu(std::span<float> x) {
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  constexpr float kLinear = 1.59576912F;  // 2 sqrt(2 / pi)
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const Vector v = load(&x[i], x.size() - i);
    const Vector slope = hn::MulAdd(hn::Mul(v, v), splat(kLinear * 0.044715F), splat(kLinear));
    store(times_sigmoid(v, hn::Mul(v, slope)), &x[i], x.size() - i);
  }
}

inline void silu(std::span<float> x) {
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const Vector v = load(&x[i], x.size() - i);
    store(times_sigmoid(v, v), &x[i], x.size() - i);
  }
}

inline void add(std::span<float> x, const float* addends) {
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const size_t left = x.size() - i;
    store(hn::Add(load(&x[i], left), load(addends + i, left)), &x[i], left);
  }
}

inline void scale(std::span<float> x, const float* factors) {
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const size_t left = x.size() - i;
    store(hn::Mul(load(&x[i], left), load(factors + i, left)), &x[i], left);
  }
}

inline float maximum(std::span<const float> x) {
  Vector peak = splat(-kInfinity);
  auto any_nan = hn::FirstN(Floats(), 0);
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const size_t left = x.size() - i;
    const Vector v = first_lanes(left, load(&x[i], left), splat(-kInfinity));
    peak = hn::Max(peak, v);
    any_nan = hn::Or(any_nan, hn::IsNaN(v));
  }
  return hn::AllFalse(Floats(), any_nan) ? max_of(peak) : std::numeric_limits<float>::quiet_NaN();
}

inline float softmax_weights(std::span<const float> x, float peak, float temperature, float* out) {
  Vector sum = splat(0);
  for (size_t i = 0; i < x.size(); i += kLanes) {
    const size_t left = x.size() - i;
    // The reciprocal of a tiny temperature would overflow.
    const Vector exponent = hn::Div(hn::Sub(load(&x[i], left), splat(peak)), splat(temperature));
    const Vector weight = first_lanes(left, exp_nonpositive(exponent), splat(0));
    store(weight, out + i, left);
    sum = hn::Add(sum, weight);
  }
  return sum_of(sum);
}

}  // namespace kvsafe::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
