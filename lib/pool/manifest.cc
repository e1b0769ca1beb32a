#include "pool/manifest.h"

#include <array>
#include <cstring>

#include "base/invariant.h"
#include "request/limits.h"

namespace kvsafe {
namespace {

// Followed by the checksums. All numbers are little-endian.
struct Header {
  std::array<char, 8> magic;
  Hash128 format;
  Region region;
  uint64_t checksum_count;
};
static_assert(sizeof(Header) == 80);

constexpr std::array<char, 8> kMagic = {'k', 'v', 's', 'm', 'a', 'n', '0', '1'};

uint64_t count_blocks(uint64_t block_tokens, const Region& region) {
  return region.shards.size() * region.planes.size() *
         divide_up(region.positions.size(), block_tokens);
}

}  // namespace

Hash128 binding_of(const Hash128& format, const Prompt& prompt) {
  const Scope& scope = prompt.scope;
  Hasher hasher;
  hasher.add_number(format.low).add_number(format.high);
  hasher.add_field(scope.tenant).add_field(scope.adapter).add_field(scope.salt);
  hasher.add_field(scope.group);
  return hasher.add_field(std::as_bytes(std::span(prompt.tokens))).finish();
}

std::vector<uint64_t> select_blocks(uint64_t block_tokens, const Region& part, const Region& whole,
                                    std::span<const uint64_t> values) {
  const uint64_t row_size = divide_up(whole.positions.size(), block_tokens);
  const uint64_t skipped = (part.positions.begin - whole.positions.begin) / block_tokens;
  std::vector<uint64_t> found;
  found.reserve(count_blocks(block_tokens, part));
  for (uint64_t shard = part.shards.begin; shard < part.shards.end; ++shard) {
    for (uint64_t plane = part.planes.begin; plane < part.planes.end; ++plane) {
      const uint64_t row =
          (shard - whole.shards.begin) * whole.planes.size() + plane - whole.planes.begin;
      const auto blocks =
          values.subspan(row * row_size + skipped, divide_up(part.positions.size(), block_tokens));
      found.insert(found.end(), blocks.begin(), blocks.end());
    }
  }
  return found;
}

Manifest Manifest::bind(const Hash128& binding, const Region& region, uint64_t block_tokens,
                        std::vector<uint64_t> digests) {
  const auto [begin, end] = region.positions;
  invariant(digests.size() == count_blocks(block_tokens, region), "each block has a digest");
  auto digest = digests.begin();
  for (uint64_t shard = region.shards.begin; shard < region.shards.end; ++shard) {
    for (uint64_t plane = region.planes.begin; plane < region.planes.end; ++plane) {
      for (uint64_t position = begin; position < end; position += block_tokens, ++digest) {
        const uint64_t token_count = std::min(block_tokens, end - position);
        const std::array<uint64_t, 7> fields = {binding.low, binding.high, plane,  position,
                                                token_count, shard,        *digest};
        *digest = hash64(std::as_bytes(std::span(fields)));
      }
    }
  }
  return {region, std::move(digests)};
}

Result<Manifest> Manifest::part_in(const Region& wanted, uint64_t block_tokens) const {
  if (!is_whole_blocks(block_tokens, region, kAnyRegion.at({0, region.positions.end})) ||
      region.positions.end > kMaxContextTokens ||
      checksums.size() != count_blocks(block_tokens, region)) {
    return fail(Code::kIntegrity, "the manifest has {} checksums for {}", checksums.size(),
                describe(region));
  }
  const Region part = region.intersect(wanted);
  if (!is_whole_blocks(block_tokens, part, region) ||
      !is_whole_blocks(block_tokens, part, wanted)) {
    return fail(Code::kIntegrity, "the manifest is for {}, but {} are expected", describe(region),
                describe(wanted));
  }
  return Manifest{part, select_blocks(block_tokens, part, region, checksums)};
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
