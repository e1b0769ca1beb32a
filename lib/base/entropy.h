#pragma once

#include <cstddef>
#include <span>

namespace kvsafe {

// Where unguessable bytes come from. Tests use a seeded one.
class Entropy {
 public:
  virtual ~Entropy() = default;
  virtual void fill(std::span<std::byte> bytes) = 0;
};

// The kernel's generator. Throws if the system has none.
class SystemEntropy final : public Entropy {
 public:
  void fill(std::span<std::byte> bytes) override;
};

}  // namespace kvsafe
