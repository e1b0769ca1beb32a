#include "runner/cpu_weights.h"

#include <algorithm>
#include <utility>

#include "base/invariant.h"
#include "base/types.h"
#include "kernels/cpu/kernels.h"
#include "runner/runner.h"

namespace kvsafe {
namespace {

// One task reads and packs this many rows: whole panels, on every target.
constexpr uint64_t kTaskRows = 256;
constexpr uint64_t kCacheLineBytes = 64;

cpu::PackedMatrix shape_of(const Weight& weight, Dtype dtype, bool in_pairs) {
  return {.element = element_of(dtype),
          .output_count = weight.rows,
          .input_count = weight.columns,
          .panel_width = cpu::best_kernels().panel_width,
          .in_pairs = in_pairs};
}

Status check_can_pair() {
  if (cpu::best_kernels().multiplies_pairs()) return {};
  return fail(Code::kUnsupported,
              "activation_dtype bf16 needs a processor with AVX512-BF16; use f32");
}

uint64_t footprint_bytes(const cpu::PackedMatrix& matrix) {
  return round_up(matrix.size_bytes(), kCacheLineBytes);
}

// Each load() fills its second argument from its first.
class Loader {
 public:
  Loader(const Checkpoint& checkpoint, bool in_pairs, ThreadPool& pool,
         const Function<void(uint64_t)>& progress, std::byte* memory)
      : checkpoint_(checkpoint),
        in_pairs_(in_pairs),
        pool_(pool),
        progress_(progress),
        free_(memory),
        workers_(pool.worker_count()) {}

  Status load(const ModelDescription& model, CpuWeights& loaded) {
    KVSAFE_TRY(load(model.token_embedding, loaded.token_embedding));
    KVSAFE_TRY(load(model.position_embedding, loaded.position_embedding));
    for (const Layer& layer : model.layers) KVSAFE_TRY(load(layer, loaded.layers.emplace_back()));
    KVSAFE_TRY(load(model.final_norm, loaded.final_norm));
    if (model.output != model.token_embedding) return load(model.output, loaded.output.weight);
    loaded.output.weight = loaded.token_embedding;
    return {};
  }

 private:
  struct Worker {
    Bytes buffer;
    Status status;
  };

  Status load(const Layer& layer, CpuLayer& loaded) {
    KVSAFE_TRY(load(layer.attention_norm, loaded.attention_norm));
    KVSAFE_TRY(load(layer.query, loaded.query));
    KVSAFE_TRY(load(layer.key, loaded.key));
    KVSAFE_TRY(load(layer.value, loaded.value));
    KVSAFE_TRY(load(layer.attention_output, loaded.attention_output));
    KVSAFE_TRY(load(layer.mlp_norm, loaded.mlp_norm));
    KVSAFE_TRY(load(layer.gate, loaded.gate));
    KVSAFE_TRY(load(layer.up, loaded.up));
    KVSAFE_TRY(load(layer.down, loaded.down));
    KVSAFE_TRY(load(layer.query_norm, loaded.query_norm));
    KVSAFE_TRY(load(layer.key_norm, loaded.key_norm));
    KVSAFE_TRY(load(layer.attention_output_norm, loaded.attention_output_norm));
    return load(layer.mlp_output_norm, loaded.mlp_output_norm);
  }

  template <typename Part, typename Loaded>
  Status load(const std::optional<Part>& part, std::optional<Loaded>& loaded) {
    return part ? load(*part, loaded.emplace()) : Status();
  }

  Status load(const Linear& linear, CpuLinear& loaded) {
    if (linear.bias) KVSAFE_TRY(load(*linear.bias, loaded.bias));
    return load(linear.weight, loaded.weight);
  }

  Status load(const Norm& norm, CpuNorm& loaded) {
    if (norm.bias) KVSAFE_TRY(load(*norm.bias, loaded.bias));
    return load(norm.scale, loaded.scale);
  }

  Status load(const Weight& weight, std::vector<float>& loaded) {
    Bytes stored;
    KVSAFE_TRY(read(weight, 0, 1, stored));
    loaded.resize(weight.columns);
    cpu::widen(element_of(checkpoint_.dtype_of(weight)), stored.data(), 1, loaded);
    report(weight);
    return {};
  }

  Status load(const Weight& weight, cpu::PackedMatrix& loaded) {
    loaded = shape_of(weight, checkpoint_.dtype_of(weight), in_pairs_);
    loaded.data = std::exchange(free_, free_ + footprint_bytes(loaded));
    pool_.for_each(divide_up(weight.rows, kTaskRows), [&](size_t task, size_t index) {
      Worker& worker = workers_[index];
      if (!worker.status) return;
      const uint64_t first = task * kTaskRows;
      worker.status = read(weight, first, std::min(kTaskRows, weight.rows - first), worker.buffer);
      if (worker.status) loaded.pack(first, worker.buffer);
    });
    for (const Worker& worker : workers_) KVSAFE_TRY(worker.status);
    report(weight);
    return {};
  }

  Status read(const Weight& weight, uint64_t first_row, uint64_t row_count, Bytes& buffer) const {
    return guarded([&] {
      buffer.resize(row_count * row_bytes(weight));
      return checkpoint_.read(weight, first_row, row_count, buffer);
    });
  }

  uint64_t row_bytes(const Weight& weight) const {
    return weight.columns * size_of(checkpoint_.dtype_of(weight));
  }

  void report(const Weight& weight) {
    done_bytes_ += weight.rows * row_bytes(weight);
    progress_(done_bytes_);
  }

  const Checkpoint& checkpoint_;
  const bool in_pairs_;
  ThreadPool& pool_;
  const Function<void(uint64_t)>& progress_;
  std::byte* free_;
  std::vector<Worker> workers_;
  uint64_t done_bytes_ = 0;
};

}  // namespace

cpu::Element element_of(Dtype dtype) {
  if (dtype == Dtype::kF32) return cpu::Element::kF32;
  if (dtype == Dtype::kF16) return cpu::Element::kF16;
  invariant(dtype == Dtype::kBf16, "the CPU kernels take floating-point types only");
  return cpu::Element::kBf16;
}

uint64_t CpuWeights::size_bytes(const ModelDescription& model, Dtype dtype) {
  uint64_t total = 0;
  for (const Weight* weight : weights_of(model)) {
    total += weight->storage == Weight::Storage::kVector
                 ? weight->columns * sizeof(float)
                 : footprint_bytes(shape_of(*weight, dtype, false));
  }
  return total;
}

Result<CpuWeights> CpuWeights::load(const Checkpoint& checkpoint, Dtype activation_dtype,
                                    ThreadPool& pool, const Function<void(uint64_t)>& progress) {
  const bool in_pairs = activation_dtype == Dtype::kBf16;
  if (in_pairs) KVSAFE_TRY(check_can_pair());
  uint64_t size_bytes = 0;
  for (const Weight* weight : weights_of(checkpoint.description())) {
    if (weight->storage == Weight::Storage::kVector) continue;
    size_bytes += footprint_bytes(shape_of(*weight, checkpoint.dtype_of(*weight), in_pairs));
  }
  CpuWeights weights;
  KVSAFE_ASSIGN(weights.memory, Mapping::allocate(size_bytes, "the model's weights"));
  Loader loader(checkpoint, in_pairs, pool, progress, weights.memory.data());
  KVSAFE_TRY(loader.load(checkpoint.description(), weights));
  return weights;
}

}  // namespace kvsafe
