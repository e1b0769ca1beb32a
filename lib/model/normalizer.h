#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "model/json.h"
#include "model/vocabulary.h"

namespace kvsafe {

// Rewrites text before it is cut into words.
class Normalizer {
 public:
  // Takes NFC for an alphabet of bytes; for one of characters, Prepend and Replace of kSpaceMark.
  static Result<Normalizer> parse(std::span<const Json> steps, Alphabet alphabet);

  // The text must be valid UTF-8, and not empty. The result is a view of it or of `storage`, and is
  // at most three times as long, plus a mark.
  std::string_view apply(std::string_view text, std::string& storage) const;

 private:
  // When a mark goes before the text. Metaspace gives one only to text that lacks it, and
  // kIfMarked makes up the rest.
  enum class Prepend { kNever, kIfMarked, kAlways };

  Status add_marking_step(const Json& step);

  bool nfc_ = false;
  bool marks_spaces_ = false;
  Prepend prepend_ = Prepend::kNever;
};

}  // namespace kvsafe
