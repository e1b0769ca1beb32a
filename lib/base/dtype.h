#pragma once

#include <cstdint>

#include "kvsafe.h"

namespace kvsafe {

enum class Dtype : uint32_t {
  kF32 = KVSAFE_DTYPE_F32,
  kF16 = KVSAFE_DTYPE_F16,
  kBf16 = KVSAFE_DTYPE_BF16,
  kU8 = KVSAFE_DTYPE_U8,
  kF8E4M3 = KVSAFE_DTYPE_F8_E4M3,
  kF8E5M2 = KVSAFE_DTYPE_F8_E5M2,
};

// Zero for a value that names no type.
constexpr uint64_t size_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::kF32:
      return 4;
    case Dtype::kF16:
    case Dtype::kBf16:
      return 2;
    case Dtype::kU8:
    case Dtype::kF8E4M3:
    case Dtype::kF8E5M2:
      return 1;
  }
  return 0;
}

constexpr const char* name_of(Dtype dtype) {
  switch (dtype) {
    case Dtype::kF32:
      return "f32";
    case Dtype::kF16:
      return "f16";
    case Dtype::kBf16:
      return "bf16";
    case Dtype::kU8:
      return "u8";
    case Dtype::kF8E4M3:
      return "f8_e4m3";
    case Dtype::kF8E5M2:
      return "f8_e5m2";
  }
  return "unknown";
}

}  // namespace kvsafe
