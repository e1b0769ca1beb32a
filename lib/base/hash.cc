#include "base/hash.h"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <new>

#include "base/xxh3.h"

namespace kvsafe {
namespace {

// Made at load: a child of fork() could inherit a local static's guard locked.
alignas(64) const auto kSecret = [] {
  std::array<std::byte, kXxh3SecretBytes> bytes{};
  kXxh3Baseline.default_secret(bytes.data());
  return bytes;
}();

}  // namespace

static_assert(std::endian::native == std::endian::little,
              "hashes, tickets and manifests hold numbers in the host's byte order");

std::string Hash128::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

uint64_t hash64(ByteView bytes) { return best_xxh3().hash64(bytes.data(), bytes.size()); }

const std::byte* xxh3_secret() { return kSecret.data(); }

Hasher::Hasher() : state_(best_xxh3().begin()) {
  if (!state_) throw std::bad_alloc();
}

Hasher& Hasher::add(ByteView bytes) {
  best_xxh3().add(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::add_number(uint64_t number) { return add(object_bytes(number)); }

Hasher& Hasher::add_field(ByteView bytes) { return add_number(bytes.size()).add(bytes); }

Hash128 Hasher::finish() const {
  Hash128 hash;
  best_xxh3().finish(state_.get(), &hash.low, &hash.high);
  return hash;
}

void Hasher::Free::operator()(void* state) const { best_xxh3().end(state); }

}  // namespace kvsafe
