#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/dtype.h"
#include "base/function.h"
#include "base/result.h"
#include "model/description.h"

namespace kvsafe {

class TensorStore;

// A Hugging Face checkpoint folder. Copies share its open files, and any thread may read.
class Checkpoint {
 public:
  // Reads the configuration and the safetensors headers, and checks that every weight is there
  // with the right type and shape. Gives kIo for what is missing or unreadable, kCheckpoint for
  // what is damaged, and kUnsupported for what we could not compute faithfully. It reads no weight,
  // except to compare the two copies of a tied embedding that was stored twice.
  static Result<Checkpoint> open(const std::string& folder);

  const ModelDescription& description() const { return description_; }

  // How a weight of the description is stored: F32, F16 or BF16. Weights may differ.
  Dtype dtype_of(const Weight& weight) const;

  // The stored size of all of weights_of(description()).
  uint64_t size_bytes() const;

  // Copies whole rows of a weight, row-major and in dtype_of(weight), into `out`, which has
  // exactly their size. Fails if the file has changed since open(). A transposed weight costs a
  // system call for each column, so ask for hundreds of rows at a time.
  Status read(const Weight& weight, uint64_t first_row, uint64_t row_count,
              std::span<std::byte> out) const;

  // The family and a digest of the mathematics and the weights, such as "llama-" and 32 hex digits.
  // The folder's path, its sharding and its stop tokens do not count. This reads size_bytes(), and
  // tells `progress` the total so far after each piece.
  Result<std::string> model_id(const Function<void(uint64_t)>& progress = {}) const;

 private:
  Checkpoint(ModelDescription description, std::shared_ptr<const TensorStore> tensors);

  ModelDescription description_;
  std::shared_ptr<const TensorStore> tensors_;
};

}  // namespace kvsafe
