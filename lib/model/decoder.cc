#include "model/decoder.h"

#include <cstdint>
#include <optional>

namespace kvsafe {
namespace {

Status check_strips_only_the_start(const Json& step) {
  KVSAFE_TRY(expect_text(step["content"], " "));
  if (!step["stop"].is_off()) return step["stop"].unsupported("a stream cannot know its end");
  return {};
}

}  // namespace

Result<Decoder> Decoder::parse(const Json& where, std::span<const Json> steps, Alphabet alphabet) {
  if (steps.empty()) return where.unsupported(kUseKnownBpe);
  const auto take = [&](std::string_view type) -> const Json* {
    if (steps.empty() || steps.front()["type"].text() != type) return nullptr;
    const Json* step = &steps.front();
    steps = steps.subspan(1);
    return step;
  };

  Decoder result;
  result.alphabet_ = alphabet;
  if (alphabet == Alphabet::kBytes) {
    take("ByteLevel");
  } else {
    if (const Json* replace = take("Replace")) {
      KVSAFE_TRY(expect_replacement(*replace, kSpaceMark, " "));
    } else if (const Json* metaspace = take("Metaspace")) {
      KVSAFE_TRY(expect_text((*metaspace)["replacement"], kSpaceMark));
    } else {
      return steps.front()["type"].unsupported(kUseKnownBpe);
    }
    result.byte_fallback_ = take("ByteFallback") != nullptr;
    // Without Fuse, Strip would apply to every token.
    if (const Json* strip = take("Fuse") ? take("Strip") : nullptr) {
      KVSAFE_TRY(check_strips_only_the_start(*strip));
    }
  }
  if (!steps.empty()) return steps.front()["type"].unsupported(kUseKnownBpe);
  return result;
}

std::string Decoder::bytes_of(std::string_view spelling) const {
  // Only an added token can lie outside the alphabet, and then it stands for itself.
  if (alphabet_ == Alphabet::kBytes) {
    return bytes_spelled_by(spelling).value_or(std::string(spelling));
  }
  const std::optional<uint8_t> byte = byte_fallback_ ? fallback_byte(spelling) : std::nullopt;
  return byte ? std::string(1, static_cast<char>(*byte)) : with_spaces_restored(spelling);
}

}  // namespace kvsafe
