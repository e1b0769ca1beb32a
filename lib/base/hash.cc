#include "base/hash.h"

#include <fmt/core.h>
#define XXH_STATIC_LINKING_ONLY  // For its secret.
#include <xxhash.h>
#ifdef KVSAFE_HAVE_XXH3_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects the plain names to the run-time dispatchers.
#endif

#include <array>
#include <bit>
#include <new>

namespace kvsafe {

static_assert(std::endian::native == std::endian::little,
              "hashes, tickets and manifests hold numbers in the host's byte order");

std::string Hash128::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

uint64_t hash64(ByteView bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

const std::byte* xxh3_secret() {
  alignas(64) static const auto secret = [] {
    static_assert(kXxh3SecretBytes == XXH3_SECRET_DEFAULT_SIZE);
    std::array<std::byte, kXxh3SecretBytes> bytes{};
    XXH3_generateSecret_fromSeed(bytes.data(), 0);
    return bytes;
  }();
  return secret.data();
}

Hasher::Hasher() : state_(XXH3_createState()) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(state_.get());
}

Hasher& Hasher::add(ByteView bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

Hasher& Hasher::add_number(uint64_t number) { return add(std::as_bytes(std::span(&number, 1))); }

Hasher& Hasher::add_field(ByteView bytes) { return add_number(bytes.size()).add(bytes); }

Hash128 Hasher::finish() const {
  const XXH128_hash_t hash = XXH3_128bits_digest(state_.get());
  return {hash.low64, hash.high64};
}

void Hasher::Free::operator()(XXH3_state_s* state) const { XXH3_freeState(state); }

}  // namespace kvsafe
