#include "model/normalizer.h"

#include "model/unicode.h"

namespace kvsafe {

Result<Normalizer> Normalizer::parse(std::span<const Json> steps, Alphabet alphabet) {
  Normalizer result;
  for (const Json& step : steps) {
    if (alphabet == Alphabet::kBytes) {
      KVSAFE_TRY(expect_text(step["type"], "NFC"));
      result.nfc_ = true;
    } else {
      KVSAFE_TRY(result.add_marking_step(step));
    }
  }
  return result;
}

Status Normalizer::add_marking_step(const Json& step) {
  const std::string mark(kSpaceMark);
  if (prepend_ == Prepend::kNever && step["type"].text() == "Prepend") {
    prepend_ = Prepend::kAlways;
    return expect_text(step["prepend"], mark);
  }
  KVSAFE_TRY(expect_text(step["type"], "Replace"));
  if (prepend_ == Prepend::kNever && marks_spaces_ &&
      step["pattern"]["Regex"].text() == R"(\A)" + mark) {
    prepend_ = Prepend::kIfMarked;
    return expect_text(step["content"], mark + mark);
  }
  marks_spaces_ = true;
  return expect_replacement(step, " ", mark);
}

std::string_view Normalizer::apply(std::string_view text, std::string& storage) const {
  if (nfc_) return storage = to_nfc(text);
  const bool prepends = prepend_ == Prepend::kAlways ||
                        (prepend_ == Prepend::kIfMarked && starts_with_space_or_mark(text));
  if (marks_spaces_) return storage = with_spaces_marked(prepends ? kSpaceMark : "", text);
  return prepends ? storage.assign(kSpaceMark).append(text) : text;
}

}  // namespace kvsafe
