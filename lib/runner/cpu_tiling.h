#pragma once

#include <cstddef>

#include "kernels/cpu/kernels.h"

namespace kvsafe {

// One task's part of a linear layer's output. The kernels give the same bits for any tiling, so
// this is about speed alone.
struct CpuTile {
  // Floats in a buffer that holds any tile.
  static constexpr size_t kMaxFloats = size_t{96} * 128;

  cpu::Range rows;
  cpu::Range panels;
  cpu::Range outputs;  // Those of the panels, less the last one's padding.
};

// Cuts the product of some rows and a matrix into tiles of equal cost.
class CpuTiling {
 public:
  CpuTiling(const cpu::PackedMatrix& matrix, size_t row_count, size_t worker_count);

  size_t size() const { return row_parts_ * panel_parts_; }
  CpuTile operator[](size_t index) const;

 private:
  const cpu::PackedMatrix& matrix_;
  size_t row_count_;
  size_t row_parts_;
  size_t panel_parts_;
};

}  // namespace kvsafe
