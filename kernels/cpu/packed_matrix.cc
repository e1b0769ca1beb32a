#include "kernels/cpu/packed_matrix.h"

#include <bit>
#include <cstdint>
#include <cstring>

namespace kvsafe::cpu {
namespace {

static_assert(std::endian::native == std::endian::little && sizeof(size_t) == 8,
              "the kernels need a 64-bit little-endian processor");

// Where an output's first weight is. Each of its places is one panel width after the last.
std::byte* start_of(const PackedMatrix& matrix, size_t output) {
  size_t lane = output % matrix.panel_width;
  if (matrix.element == Element::kBf16 && !matrix.in_pairs) {
    const size_t half = matrix.panel_width / 2;
    lane = lane % half * 2 + lane / half;
  }
  return matrix.data + output / matrix.panel_width * matrix.panel_bytes() +
         lane * matrix.place_bytes();
}

template <size_t kSize>
void scatter(std::span<const std::byte> from, std::byte* to, size_t stride) {
  size_t done = 0;
  for (; done + kSize <= from.size(); done += kSize) {
    std::memcpy(to + done * stride, &from[done], kSize);
  }
  std::ranges::copy(from.subspan(done), to + done * stride);
}

template <typename Bits, typename Convert>
void gather(const std::byte* from, size_t stride, std::span<float> to, Convert convert) {
  for (size_t i = 0; i < to.size(); ++i) {
    Bits bits = 0;
    std::memcpy(&bits, from + i * stride * sizeof bits, sizeof bits);
    to[i] = std::bit_cast<float>(convert(bits));
  }
}

uint32_t widen_f16(uint32_t bits) {
  const uint32_t sign = (bits & 0x8000) << 16;
  const uint32_t magnitude = bits & 0x7fff;
  if (magnitude < 0x400) {
    return sign | std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  }
  const uint32_t rebias = magnitude < 0x7c00 ? 127 - 15 : 255 - 31;
  return sign | ((magnitude << 13) + (rebias << 23));
}

}  // namespace

void PackedMatrix::pack(size_t first_output, std::span<const std::byte> rows) const {
  const size_t row_bytes = input_count * size_of(element);
  const auto scatter_row = place_bytes() == 4 ? scatter<4> : scatter<2>;
  for (size_t row = 0; row < rows.size() / row_bytes; ++row) {
    scatter_row(rows.subspan(row * row_bytes, row_bytes), start_of(*this, first_output + row),
                panel_width);
  }
}

void PackedMatrix::unpack(size_t output, float* row) const {
  const std::byte* start = start_of(*this, output);
  if (!in_pairs) return widen(element, start, panel_width, {row, input_count});
  for (size_t i = 0; i < input_count; i += 2) {
    widen(element, start + i / 2 * panel_width * place_bytes(), 1,
          {row + i, std::min<size_t>(2, input_count - i)});
  }
}

void widen(Element element, const std::byte* from, size_t stride, std::span<float> to) {
  switch (element) {
    case Element::kF32:
      return gather<uint32_t>(from, stride, to, [](uint32_t bits) { return bits; });
    case Element::kF16:
      return gather<uint16_t>(from, stride, to, [](uint32_t bits) { return widen_f16(bits); });
    case Element::kBf16:
      return gather<uint16_t>(from, stride, to, [](uint32_t bits) { return bits << 16; });
  }
}

}  // namespace kvsafe::cpu
