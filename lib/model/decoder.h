#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "model/json.h"
#include "model/vocabulary.h"

namespace kvsafe {

// Turns a token's spelling into the bytes that it adds to a reply. A reply continues its prompt, so
// the steps that strip a space from the start of a text never apply.
class Decoder {
 public:
  // Takes ByteLevel for an alphabet of bytes. For one of characters it takes Replace or Metaspace,
  // and then, if present, ByteFallback, Fuse and Strip. `where` is for errors.
  static Result<Decoder> parse(const Json& where, std::span<const Json> steps, Alphabet alphabet);

  std::string bytes_of(std::string_view spelling) const;

 private:
  Alphabet alphabet_ = Alphabet::kBytes;
  bool byte_fallback_ = false;
};

}  // namespace kvsafe
