#include "pool/manifest.h"

#include <array>
#include <cstring>

#include "base/invariant.h"

namespace kvsafe {
namespace {

// Followed by the checksums. All numbers are little-endian.
struct Header {
  std::array<char, 8> magic;
  Hash128 format;
  Region region;
  uint64_t checksum_count;
};
static_assert(sizeof(Header) == 64);

constexpr std::array<char, 8> kMagic = {'k', 'v', 's', 'm', 'a', 'n', '0', '1'};

}  // namespace

Manifest Manifest::bind(const Hash128& binding, const Region& region, uint64_t block_tokens,
                        std::vector<uint64_t> digests) {
  const auto [begin, end] = region.positions;
  invariant(digests.size() == region.planes.size() * divide_up(end - begin, block_tokens),
            "each block has a digest");
  auto digest = digests.begin();
  for (uint64_t plane = region.planes.begin; plane < region.planes.end; ++plane) {
    for (uint64_t position = begin; position < end; position += block_tokens, ++digest) {
      const std::array<uint64_t, 6> fields = {
          binding.low, binding.high, plane, position, std::min(block_tokens, end - position),
          *digest};
      *digest = hash64(std::as_bytes(std::span(fields)));
    }
  }
  return {region, std::move(digests)};
}

Result<Manifest> Manifest::decode(ByteView bytes, const Hash128& format) {
  Header header{};
  if (bytes.size() >= sizeof header) std::memcpy(&header, bytes.data(), sizeof header);
  if (header.magic != kMagic) {
    return fail(Code::kIntegrity, "these {} bytes are not a manifest", bytes.size());
  }
  if (header.format != format) {
    return fail(Code::kMismatch,
                "the manifest is from a pool with another model_id, block_tokens, or planes of "
                "another type or shape");
  }
  const ByteView rest = bytes.subspan(sizeof header);
  if (rest.empty() || rest.size() % sizeof(uint64_t) != 0 ||
      rest.size() / sizeof(uint64_t) != header.checksum_count) {
    return fail(Code::kIntegrity, "the manifest has {} bytes for its {} checksums", rest.size(),
                header.checksum_count);
  }
  Manifest manifest{header.region, std::vector<uint64_t>(header.checksum_count)};
  std::memcpy(manifest.checksums.data(), rest.data(), rest.size());
  return manifest;
}

Bytes Manifest::encode(const Hash128& format) const {
  const Header header{kMagic, format, region, checksums.size()};
  const ByteView rest = std::as_bytes(std::span(checksums));
  Bytes bytes(sizeof header + rest.size());
  std::memcpy(bytes.data(), &header, sizeof header);
  std::ranges::copy(rest, bytes.begin() + sizeof header);
  return bytes;
}

}  // namespace kvsafe
