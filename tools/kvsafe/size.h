#pragma once

#include <cstdint>
#include <optional>
#include <string>

// Amounts of memory, as people write them.

namespace kvsafe::cli {

// Bytes, or a number and a unit: "80GiB", "80 Gi", "80g", "1.5TB". A unit without an "i" is a
// power of 1,000, the smaller reading, so that a plan errs on the safe side. From 1 byte to 2^63.
std::optional<uint64_t> parse_size(const std::string& text);

// Such as "1.50 GiB".
std::string format_size(uint64_t size_bytes);

}  // namespace kvsafe::cli
