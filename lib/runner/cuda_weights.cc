#include "runner/cuda_weights.h"

#include <algorithm>
#include <cstring>

namespace kvsafe {
namespace {

constexpr uint64_t kUploadBytes = uint64_t{32} << 20;

uint64_t padded_bytes(const Weight& weight, Dtype dtype) {
  return weight.rows * cuda::padded(weight.columns) * size_of(dtype);
}

// Reads some rows into `buffer`, and pads each in place, from the last.
Status read_padded(const Checkpoint& checkpoint, const Weight& weight, uint64_t first_row,
                   uint64_t row_count, Bytes& buffer) {
  const uint64_t element_bytes = size_of(checkpoint.dtype_of(weight));
  const uint64_t row_bytes = weight.columns * element_bytes;
  const uint64_t stride = cuda::padded(weight.columns) * element_bytes;
  buffer.resize(row_count * stride);
  KVSAFE_TRY(checkpoint.read(weight, first_row, row_count,
                             std::span(buffer).first(row_count * row_bytes)));
  for (uint64_t row = row_count; stride != row_bytes && row-- > 0;) {
    std::memmove(&buffer[row * stride], &buffer[row * row_bytes], row_bytes);
    std::memset(&buffer[row * stride + row_bytes], 0, stride - row_bytes);
  }
  return {};
}

}  // namespace

cuda::Element cuda_element_of(Dtype dtype) {
  if (dtype == Dtype::kF32) return cuda::Element::kF32;
  return dtype == Dtype::kF16 ? cuda::Element::kF16 : cuda::Element::kBf16;
}

uint64_t CudaWeights::size_bytes(const ModelDescription& model, Dtype dtype) {
  uint64_t total = 0;
  for (const Weight* weight : weights_of(model)) total += padded_bytes(*weight, dtype);
  return total;
}

Result<CudaWeights> CudaWeights::load(const Checkpoint& checkpoint, const ModelDescription& model,
                                      gpu::Gpu& gpu, gpu::Stream stream,
                                      const Function<void(uint64_t)>& progress) {
  const std::vector<const Weight*> all = weights_of(model);
  uint64_t total_bytes = 0;
  for (const Weight* weight : all) {
    total_bytes += padded_bytes(*weight, checkpoint.dtype_of(*weight));
  }
  CudaWeights loaded;
  KVSAFE_ASSIGN(loaded.memory_,
                gpu.allocate(gpu::Place::kDevice, total_bytes, "the model's weights"));
  std::byte* next = loaded.memory_.get();
  uint64_t done_bytes = 0;
  Bytes buffer;
  for (const Weight* weight : all) {
    const Dtype dtype = checkpoint.dtype_of(*weight);
    loaded.matrices_[weight] = {next, static_cast<uint32_t>(weight->rows),
                                static_cast<uint32_t>(weight->columns), cuda_element_of(dtype)};
    const uint64_t rows_at_once =
        divide_up(kUploadBytes, padded_bytes(*weight, dtype) / weight->rows);
    for (uint64_t first = 0; first < weight->rows; first += rows_at_once) {
      KVSAFE_TRY(read_padded(checkpoint, *weight, first,
                             std::min(rows_at_once, weight->rows - first), buffer));
      std::ignore = gpu.copy(next, buffer.data(), buffer.size(), stream);
      KVSAFE_TRY(gpu.await(stream));
      next += buffer.size();
    }
    progress(done_bytes += weight->rows * weight->columns * size_of(dtype));
  }
  loaded.matrices_.try_emplace(&model.output, loaded[model.token_embedding]);  // If it is tied.
  return loaded;
}

}  // namespace kvsafe
