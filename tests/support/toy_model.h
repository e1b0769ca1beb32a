#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kvsafe.h"

// A model whose KV is a few bytes a token, and whose logits digest every slot of every page that
// it is given, the unwritten tail included. One stale, misplaced or damaged byte changes its reply.
// It knows only the public header, as a host's kernels would.
namespace kvsafe::toy {

inline constexpr uint64_t kVocabSize = 50;
inline constexpr uint64_t kTokenBytes = 32;  // Over all planes.
inline constexpr uint64_t kGroupCount = 2;

// Two planes in group 0, and one in group 1.
std::vector<kvsafe_plane> planes();

kvsafe_layout layout_of(const std::vector<kvsafe_plane>& planes, uint32_t page_tokens,
                        uint64_t page_count = 0);

// What a kernel does wrong. By default it adds up the tail, which is harmless only while that is
// zero; a preflight tells it from a sound kernel.
struct Flaws {
  bool reads_tail = true;
  uint64_t unwritten_position = UINT64_MAX;
};
inline constexpr Flaws kSound{.reads_tail = false};

// `layout` has its bases and strides filled in.
void run_step(const kvsafe_layout& layout, const kvsafe_step& step, const Flaws& flaws = {});

// The same model with no pages and no library, as an oracle.
class Alone {
 public:
  explicit Alone(uint64_t token_bytes = kTokenBytes) : word_count_(token_bytes / 8) {}

  void feed(uint32_t token);
  std::array<float, kVocabSize> logits() const;

 private:
  uint64_t word_count_;
  uint64_t state_ = 0;
};

std::vector<uint32_t> prompt(uint64_t token_count, uint32_t seed = 0);

}  // namespace kvsafe::toy
