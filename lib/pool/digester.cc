#include "pool/digester.h"

#include <algorithm>

#include "base/hash.h"
#include "kernels/cpu/kernels.h"

namespace kvsafe {

static_assert(kXxh3SecretBytes == cpu::kXxh3SecretBytes);

void Digester::add(const Block& block) {
  const uint64_t size_bytes = block.size_bytes();
  scratch_.clear();
  block.for_each_run(Order::kCanonical, [&](ByteView run) {
    if (run.size() != size_bytes) scratch_.insert(scratch_.end(), run.begin(), run.end());
  });
  if (!scratch_.empty() || size_bytes != size_bytes_ || waiting_count_ == waiting_.size()) flush();
  if (!scratch_.empty()) return digests_.push_back(hash64(scratch_));
  size_bytes_ = size_bytes;
  waiting_[waiting_count_++] = block.address;
}

void Digester::flush() {
  constexpr size_t kWidth = cpu::kXxh3Width;
  auto rest = std::span(waiting_).first(std::exchange(waiting_count_, 0));
  const auto kernel = size_bytes_ >= cpu::kXxh3LeastBytes ? cpu::best_kernels().xxh3 : nullptr;
  for (; kernel && rest.size() >= kWidth; rest = rest.subspan(kWidth)) {
    cpu::Xxh3Inputs inputs;
    cpu::Xxh3Inputs upcoming;
    for (size_t index = 0; index < kWidth; ++index) {
      inputs[index] = rest[index];
      upcoming[index] = rest[std::min(index + kWidth, rest.size() - 1)];
    }
    digests_.resize(digests_.size() + kWidth);
    kernel(inputs, upcoming, size_bytes_, xxh3_secret(), &digests_[digests_.size() - kWidth]);
  }
  for (const std::byte* address : rest) digests_.push_back(hash64({address, size_bytes_}));
}

}  // namespace kvsafe
