#pragma once

#include "gpu/scratch.h"
#include "runner/cuda_step.h"
#include "runner/cuda_weights.h"

namespace kvsafe {

// The forward pass on a GPU. A step's tokens are stacked as the rows of one matrix, whichever
// sequence they belong to, and no kernel mixes rows.
class CudaForward {
 public:
  // What allocate() takes of the device.
  static uint64_t size_bytes(const ModelDescription& model, uint64_t max_step_tokens);

  CudaForward(const ModelDescription& model, const CudaWeights& weights, gpu::Gpu& gpu,
              gpu::Stream stream, const cuda::Guard& tags, const kvsafe_runner_setup& setup,
              bool rounds_inputs);
  Status allocate();

  // Blocks until the device has stopped.
  Status run(const RunnerStep& step);

 private:
  // Each array has one width for good, so that its padding stays zero.
  struct Activations {
    // Lays them out from `memory`, which may be null, and gives their size in bytes.
    uint64_t place(const ModelDescription& model, uint64_t max_step_tokens, std::byte* memory);

    cuda::Rows residual;
    cuda::Rows normalised;
    cuda::Rows queries;
    cuda::Rows keys;
    cuda::Rows values;
    cuda::Rows gate;
    cuda::Rows mlp;
    cuda::Rows turns;
    cuda::Rows logits;
    cuda::Rows frequencies;
    cuda::Rows partials;
  };

  // The plan's arrays, on the device.
  struct Uploaded {
    Buffer staged;
    Buffer on_device;
    const cuda::Row* rows;
    const uint32_t* scored_rows;
    const cuda::Draw* draws;
    cuda::Drawn* drawn;
    cuda::Merge attention;  // But for what differs between layers.
  };

  Result<Uploaded> upload();
  void run_layer(size_t index, const Uploaded& step);
  void score(const Uploaded& step);

  // A failure shows when the stream is awaited.
  template <typename Job>
  void launch(const Job& job) {
    std::ignore = gpu_.launch(job, stream_);
  }
  cuda::Norm norm_of(const Norm* norm) const;
  void normalise(const Norm& norm);
  void multiply(const Linear& linear, cuda::Rows in, cuda::Rows out, bool adds = false);
  void add_to_residual(const Linear& linear, cuda::Rows in, const std::optional<Norm>& norm);

  const ModelDescription& model_;
  const CudaWeights& weights_;
  gpu::Gpu& gpu_;
  const gpu::Stream stream_;
  const cuda::Guard tags_;
  const kvsafe_runner_setup& setup_;
  const bool rounds_inputs_;

  const std::shared_ptr<gpu::Scratch> pinned_;
  const std::shared_ptr<gpu::Scratch> on_device_;
  gpu::Allocation memory_;
  Activations activations_{};
  Buffer logits_on_host_;
  CudaStep plan_;
  uint32_t row_count_ = 0;
};

}  // namespace kvsafe
