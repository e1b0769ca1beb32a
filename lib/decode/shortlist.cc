#include "decode/shortlist.h"

#include <bit>
#include <numeric>

#include "kernels/cpu/kernels.h"

namespace kvsafe {
namespace {

// Scores are tested this many at once, in a loop that compilers turn into vector code.
constexpr size_t kRunSize = 32;
constexpr int kBucketBits = 8;
constexpr size_t kPartsPerToken = 4;

// Rises as the score falls.
uint32_t rank_of(float score) {
  const auto bits = std::bit_cast<uint32_t>(score);
  return bits ^ (((bits >> 31) - 1) >> 1);
}

int count_from(std::span<const float> scores, float floor) {
  int count = 0;
  for (const float score : scores) count += score >= floor ? 1 : 0;
  return count;
}

}  // namespace

Shortlist::Shortlist(size_t max_size) {
  tokens_.reserve(max_size);
  for (auto* list : {&scores_, &weights_, &open_scores_, &open_weights_}) list->reserve(max_size);
}

void Shortlist::take_from(const ScoreRow& row, float floor) {
  resize(0);
  for (size_t index = 0; index < row.block_peaks().size(); ++index) {
    if (row.block_peaks()[index] < floor) continue;
    const std::span block = row.block(index);
    std::array<Token, ScoreRow::kBlockSize> tokens;
    std::array<float, ScoreRow::kBlockSize> scores;
    size_t count = 0;
    for (size_t first = 0; first < block.size(); first += kRunSize) {
      const size_t end = std::min(first + kRunSize, block.size());
      if (count_from(block.subspan(first, end - first), floor) == 0) continue;
      // No branch here, since none could be predicted.
      for (size_t at = first; at < end; ++at) {
        tokens[count] = static_cast<Token>(index * ScoreRow::kBlockSize + at);
        scores[count] = block[at];
        count += block[at] >= floor ? 1 : 0;
      }
    }
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.begin() + count);
    scores_.insert(scores_.end(), scores.begin(), scores.begin() + count);
  }
  weights_.assign(scores_.size(), 1);
}

void Shortlist::take_best(const ScoreRow& row, size_t count) {
  // However a row is divided, at least `count` tokens reach the count-th highest peak of a part.
  // If there are several times as many parts, usually few more do.
  std::span peaks = row.block_peaks();
  if (count > peaks.size()) {
    peaks = fold(row, divide_up(kPartsPerToken * count, ScoreRow::kBlockSize));
  }
  float floor = kLowestScore;
  if (!peaks.empty()) {
    weights_.assign(peaks.size(), 1);
    floor = std::max(floor, cutoff(peaks, weights_, static_cast<double>(count)));
  }
  take_from(row, floor);
  keep_weight(static_cast<double>(count));
}

// Cuts the row into lengths of `block_count` blocks, and gives their peak at each offset; or
// nothing, if there would be too few lengths to gain by it. It spoils the list.
std::span<const float> Shortlist::fold(const ScoreRow& row, size_t block_count) {
  if (2 * block_count > row.block_peaks().size()) return {};
  scores_.assign(block_count * ScoreRow::kBlockSize, kLowestScore);
  for (size_t index = 0; index < row.block_peaks().size(); ++index) {
    const std::span block = row.block(index);
    float* const peaks = &scores_[index % block_count * ScoreRow::kBlockSize];
    for (size_t at = 0; at < block.size(); ++at) peaks[at] = std::max(peaks[at], block[at]);
  }
  return scores_;
}

float Shortlist::floor_for(const ScoreRow& row, float temperature, double amount) {
  resize(row.block_peaks().size());
  std::ranges::copy(row.block_peaks(), scores_.begin());
  if (weigh(row.peak(), temperature) < amount) return kLowestScore;
  return cutoff(scores_, weights_, amount);
}

double Shortlist::weigh(float peak, float temperature) {
  double total = 0;
  for (size_t first = 0; first < scores_.size(); first += ScoreRow::kBlockSize) {
    const size_t count = std::min(ScoreRow::kBlockSize, scores_.size() - first);
    total += cpu::best_kernels().softmax_weights({&scores_[first], count}, peak, temperature,
                                                 &weights_[first]);
  }
  return total;
}

void Shortlist::drop_below(float floor) {
  size_t count = 0;
  for (size_t index = 0; index < scores_.size(); ++index) {
    const float score = scores_[index];
    tokens_[count] = tokens_[index];
    scores_[count] = score;
    weights_[count] = weights_[index];
    count += score >= floor ? 1 : 0;
  }
  resize(count);
}

Token Shortlist::token_at(double fraction) const {
  double target = fraction * std::accumulate(weights_.begin(), weights_.end(), 0.0);
  return tokens_[index_at(weights_, target)];
}

// The highest score such that those which reach it weigh `amount`, which is positive; or else the
// lowest score. This is a radix selection: each round keeps one bucket of ranks, so four suffice.
float Shortlist::cutoff(std::span<const float> scores, std::span<const float> weights,
                        double amount) {
  open_scores_.resize(std::max(open_scores_.size(), scores.size()));
  open_weights_.resize(open_scores_.size());
  for (;;) {
    uint32_t first = UINT32_MAX;
    uint32_t last = 0;
    for (const float score : scores) {
      first = std::min(first, rank_of(score));
      last = std::max(last, rank_of(score));
    }
    if (first == last) return scores.front();

    const int shift = std::max(static_cast<int>(std::bit_width(last - first)) - kBucketBits, 0);
    const auto bucket_of = [&](float score) { return (rank_of(score) - first) >> shift; };
    std::array<double, 1 << kBucketBits> sums{};
    for (size_t index = 0; index < scores.size(); ++index) {
      sums[bucket_of(scores[index])] += weights[index];
    }
    uint32_t bucket = 0;
    while (bucket < (last - first) >> shift && sums[bucket] < amount) amount -= sums[bucket++];

    size_t count = 0;
    for (size_t index = 0; index < scores.size(); ++index) {
      const float score = scores[index];
      open_scores_[count] = score;
      open_weights_[count] = weights[index];
      count += bucket_of(score) == bucket ? 1 : 0;
    }
    scores = std::span(open_scores_).first(count);
    weights = std::span(open_weights_).first(count);
  }
}

void Shortlist::resize(size_t size) {
  tokens_.resize(size);
  scores_.resize(size);
  weights_.resize(size);
}

}  // namespace kvsafe
