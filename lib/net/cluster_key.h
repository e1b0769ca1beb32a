#pragma once

#include <array>
#include <cstddef>
#include <string>

#include "base/result.h"
#include "base/types.h"

namespace kvsafe {

// The secret that makes a process a peer. Its file is one line: "kvsafe-key-v1:", then 256 random
// bits as 64 hexadecimal digits. Every copy wipes itself.
class ClusterKey {
 public:
  static constexpr size_t kSizeBytes = 32;

  // The file's permissions are not checked, since orchestrators mount secrets world-readable.
  static Result<ClusterKey> load(const std::string& path);

  ClusterKey(const ClusterKey&) = default;
  ClusterKey& operator=(const ClusterKey&) = default;
  ~ClusterKey();

  ByteView bytes() const { return bytes_; }

 private:
  ClusterKey() = default;

  std::array<std::byte, kSizeBytes> bytes_{};
};

// Writes a new key to a new file that only its owner can read. A failure leaves no file.
Status generate_key_file(const std::string& path);

}  // namespace kvsafe
