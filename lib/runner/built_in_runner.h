#pragma once

// What the CPU and CUDA runners share.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/function.h"
#include "base/result.h"
#include "kvsafe.h"
#include "model/checkpoint.h"
#include "runner/runner.h"

namespace kvsafe {

struct RunnerOptions {
  static constexpr uint32_t kMaxThreads = 1024;

  uint32_t threads = 1;  // For the CPU, with the one that calls `submit`.
  Dtype kv_dtype = Dtype::kF16;
  uint32_t page_tokens = 16;
  Dtype activation_dtype = Dtype::kF32;  // What linear layers round their inputs to.
  // Called on the loading thread. May be empty.
  Function<void(uint64_t done_bytes, uint64_t total_bytes)> progress;
};

// The memory that a runner would hold once loaded and attached.
struct RunnerSizes {
  uint64_t weight_bytes;
  uint64_t scratch_bytes;
};

// How a runner keeps KV: a plane of keys, then one of values, for each layer.
class KvShape {
 public:
  // Each head starts at a multiple of `head_alignment` elements.
  KvShape(const ModelDescription& model, const RunnerOptions& options, uint32_t head_alignment = 1);

  // It points into this object.
  kvsafe_layout layout() const;

 private:
  std::vector<kvsafe_plane> planes_;
  uint32_t page_tokens_ = 0;
};

// One kind of processor's way to run a model.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string arithmetic(Dtype activation_dtype) const = 0;
  // `model` is the checkpoint's, and outlives this. `progress` hears the stored bytes read so far.
  virtual Status load(const Checkpoint& checkpoint, const ModelDescription& model,
                      const RunnerOptions& options, const Function<void(uint64_t)>& progress) = 0;
  virtual Status attach(const ModelDescription& model, const kvsafe_runner_setup& setup) = 0;
  // However it ends, its kernels have stopped by then.
  virtual Status run(const RunnerStep& step) = 0;
};

// The table owns all that it points to, and needs the checkpoint no longer; call its `release`
// once, whether or not it was attached. Its `submit` completes the step before it returns.
Result<kvsafe_runner> load_built_in_runner(const Checkpoint& checkpoint,
                                           const RunnerOptions& options, KvShape kv,
                                           std::unique_ptr<Backend> backend);

// Breaks an invariant unless a sequence fits the model, its pages and the step's room for tokens.
void check_sequence(const kvsafe_sequence& sequence, const ModelDescription& model,
                    uint64_t context_tokens, uint64_t page_tokens, uint64_t room_tokens);

}  // namespace kvsafe
