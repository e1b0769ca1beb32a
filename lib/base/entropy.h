#pragma once

#include <cstddef>
#include <span>

namespace kvsafe {

// Where unguessable bytes come from. Tests use a seeded one.
class Entropy {
 public:
  virtual ~Entropy() = default;
  virtual void fill(std::span<std::byte> bytes) = 0;

  // For a number, or an array of bytes.
  template <typename T>
  T draw() {
    T value{};
    fill(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
};

// The kernel's generator. Throws if the system has none.
class SystemEntropy final : public Entropy {
 public:
  void fill(std::span<std::byte> bytes) override;
};

}  // namespace kvsafe
