#include "model/metaspace.h"

#include <string>

#include "model/vocabulary.h"

namespace kvsafe {

Result<Metaspace> Metaspace::parse(const Json& step) {
  KVSAFE_TRY(expect_text(step["replacement"], kSpaceMark));
  Metaspace result;
  KVSAFE_ASSIGN(result.splits_, step["split"].flag(true));

  // Older files have only add_prefix_space.
  KVSAFE_ASSIGN(const bool add_prefix_space, step["add_prefix_space"].flag(true));
  const Json field = step["prepend_scheme"];
  KVSAFE_ASSIGN(const std::string_view scheme, field.text(add_prefix_space ? "always" : "never"));
  if (scheme == "never") {
    result.prepend_ = Prepend::kNever;
  } else if (!add_prefix_space) {
    return field.damaged(R"("never", since add_prefix_space is false)");
  } else if (scheme == "first") {
    result.prepend_ = Prepend::kFirst;
  } else if (scheme != "always") {
    return field.unsupported(R"(use "first", "always" or "never")");
  }
  return result;
}

void Metaspace::split(std::string_view text, bool is_first, const TextSink& sink) const {
  const bool needs_mark = prepend_ == Prepend::kAlways || (prepend_ == Prepend::kFirst && is_first);
  const bool has_mark = starts_with_space_or_mark(text);
  const std::string marked = with_spaces_marked(needs_mark && !has_mark ? kSpaceMark : "", text);
  for (std::string_view rest = marked; !rest.empty();) {
    const std::string_view word = splits_ ? rest.substr(0, rest.find(kSpaceMark, 1)) : rest;
    sink(word);
    rest.remove_prefix(word.size());
  }
}

}  // namespace kvsafe
