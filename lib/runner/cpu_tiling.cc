#include "runner/cpu_tiling.h"

#include <algorithm>

#include "base/types.h"

namespace kvsafe {
namespace {

// Few enough for their inputs to stay in the second-level cache, and enough to hide the weights'
// trip from memory.
constexpr size_t kMaxRows = 16 * cpu::kTileRows;

// A single row streams the weights, so its tiles are long. This bounds the wait for the last.
constexpr size_t kMaxOutputs = 1024;

}  // namespace

CpuTiling::CpuTiling(const cpu::PackedMatrix& matrix, size_t row_count, size_t worker_count)
    : matrix_(matrix), row_count_(row_count), row_parts_(divide_up(row_count, kMaxRows)) {
  const size_t outputs = CpuTile::kMaxFloats / std::clamp<size_t>(row_count, 1, kMaxRows);
  const size_t max_panels = std::min(outputs, kMaxOutputs) / matrix.panel_width;
  const size_t parts = divide_up(matrix.panel_count(), max_panels);
  panel_parts_ = std::min(round_up(parts, worker_count), matrix.panel_count());
}

CpuTile CpuTiling::operator[](size_t index) const {
  const cpu::Range row_tiles =
      cpu::Range{0, divide_up(row_count_, cpu::kTileRows)}.part(index / panel_parts_, row_parts_);
  const cpu::Range panels =
      cpu::Range{0, matrix_.panel_count()}.part(index % panel_parts_, panel_parts_);
  const auto expand = [](cpu::Range blocks, size_t size, size_t limit) {
    const size_t first = blocks.first * size;
    return cpu::Range{first, std::min(blocks.count * size, limit - first)};
  };
  return {.rows = expand(row_tiles, cpu::kTileRows, row_count_),
          .panels = panels,
          .outputs = expand(panels, matrix_.panel_width, matrix_.output_count)};
}

}  // namespace kvsafe
