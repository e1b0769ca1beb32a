#include "model/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include "base/invariant.h"

namespace kvsafe {
namespace {

using CodePoints = std::vector<utf8proc_int32_t>;

constexpr auto kNfc = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

utf8proc_category_t category_of(char32_t code_point) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
}

int combining_class(utf8proc_int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

// Whether nothing before this character can combine with it, or with what follows it. U+11A7 is
// listed because utf8proc 2.8 takes it for a Hangul final consonant, and drops it.
bool starts_segment(char32_t code_point) { return code_point < 0x300 || code_point == 0x11A7; }

void append_decomposed(char32_t code_point, CodePoints& segment) {
  std::array<utf8proc_int32_t, 4> parts{};  // Unicode's longest canonical decomposition.
  const utf8proc_ssize_t count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code_point),
                                                         parts.data(), parts.size(), kNfc, nullptr);
  invariant(count > 0 && count <= std::ssize(parts), "a character decomposes into at most four");
  segment.insert(segment.end(), parts.begin(), parts.begin() + count);
}

// A stable counting sort by combining class.
void sort_marks(std::span<utf8proc_int32_t> run) {
  std::array<size_t, 256> next{};
  for (const utf8proc_int32_t mark : run) ++next[combining_class(mark)];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), size_t{0});
  const CodePoints unsorted(run.begin(), run.end());
  for (const utf8proc_int32_t mark : unsorted) run[next[combining_class(mark)]++] = mark;
}

// utf8proc would do this too, but in time quadratic in a run of marks, which a tenant controls.
void order_marks(CodePoints& segment) {
  for (auto run = segment.begin(); run != segment.end();) {
    const auto end = std::ranges::find(run + 1, segment.end(), 0, combining_class);
    if (!std::ranges::is_sorted(run, end, {}, combining_class)) sort_marks({run, end});
    run = end;
  }
}

void append_composed(CodePoints& segment, std::string& out) {
  order_marks(segment);
  segment.resize(utf8proc_normalize_utf32(segment.data(), std::ssize(segment), kNfc));
  for (const utf8proc_int32_t code_point : segment) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const utf8proc_ssize_t size = utf8proc_encode_char(code_point, bytes.data());
    out.append(reinterpret_cast<const char*>(bytes.data()), size);
  }
  segment.clear();
}

}  // namespace

Character first_character(std::string_view text) {
  utf8proc_int32_t code_point = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(
      reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code_point);
  invariant(size > 0, "text is valid UTF-8, and not empty");
  return {static_cast<char32_t>(code_point), static_cast<size_t>(size)};
}

Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (static_cast<uint8_t>(text[start]) & 0xC0) == 0x80) --start;
  return first_character(text.substr(start));
}

bool is_space(char32_t code_point) {
  const utf8proc_category_t category = category_of(code_point);
  return (code_point >= '\t' && code_point <= '\r') || code_point == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool is_word(char32_t code_point) {
  const auto in = [&](char32_t low, char32_t high) {
    return code_point >= low && code_point <= high;
  };
  const utf8proc_category_t category = category_of(code_point);
  // Letters, marks, digits and letter-like numbers; connectors; joiners; circled and boxed letters.
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || in(0x200C, 0x200D) || in(0x24B6, 0x24E9) ||
         in(0x1F130, 0x1F149) || in(0x1F150, 0x1F169) || in(0x1F170, 0x1F189);
}

std::string to_nfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  CodePoints segment;
  while (!text.empty()) {
    const Character next = first_character(text);
    if (starts_segment(next.code_point)) append_composed(segment, out);
    append_decomposed(next.code_point, segment);
    text.remove_prefix(next.size_bytes);
  }
  append_composed(segment, out);
  return out;
}

}  // namespace kvsafe
