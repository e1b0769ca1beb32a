// Changing bytes nearly always breaks JSON's syntax, which tests only the JSON library. So most
// mutations here change whole values and members of the document that precedes an input's first
// NUL. They draw on the target's dictionary, where a word that ends with a colon is a key.

#include <algorithm>
#include <charconv>
#include <random>

#include "tests/fuzz/target.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's own mutator.
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

namespace kvsafe::fuzz {
namespace {

// The keys and values of a document, as views of it. Any text gives some answer.
struct Outline {
  explicit Outline(std::string_view text) {
    std::vector<size_t> open;
    for (size_t at = 0, end = 0; at < text.size(); at = end) {
      end = at + 1;
      if (text[at] == '{' || text[at] == '[') {
        open.push_back(at);
      } else if ((text[at] == '}' || text[at] == ']') && !open.empty()) {
        values.push_back(text.substr(open.back(), end - open.back()));
        open.pop_back();
      } else if (text[at] == '"') {
        while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
        ++end;
        const bool is_key = end < text.size() && text[end] == ':';
        (is_key ? keys : values).push_back(text.substr(at, end - at + (is_key ? 1 : 0)));
      } else if (std::string_view(" \n,:").find(text[at]) == std::string_view::npos) {
        end = text.find_first_of(" \n,]}", end);
        values.push_back(text.substr(at, end - at));
      }
    }
  }

  // The values that have the same key as `value`, such as every tensor's offsets.
  std::vector<std::string_view> namesakes_of(std::string_view value) const {
    const auto key_of = [&](std::string_view of) {
      const auto after = std::ranges::lower_bound(keys, of.data(), {}, &std::string_view::data);
      return after == keys.begin() ? std::string_view() : *(after - 1);
    };
    std::vector<std::string_view> found;
    std::ranges::copy_if(values, std::back_inserter(found), [&](std::string_view other) {
      return other.front() == value.front() && key_of(other) == key_of(value);
    });
    return found;
  }

  std::vector<std::string_view> keys;
  std::vector<std::string_view> values;
};

struct Words {
  Words() {
    for (std::string& word : dictionary()) {
      (word.ends_with(':') ? keys : values).push_back(std::move(word));
    }
  }

  Inputs keys;
  Inputs values = {"null",
                   "true",
                   "false",
                   "[]",
                   "{}",
                   R"("")",
                   R"("\u0000")",
                   R"("\u00e9")",
                   "0",
                   "1",
                   "2",
                   "-1",
                   "0.5",
                   "1e-38",
                   "3e38",
                   "1e308",
                   "4096",
                   "16777216",
                   "2147483647",
                   "4294967296",
                   "9223372036854775807",
                   "18446744073709551615"};
};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  // False if it leaves this turn to libFuzzer.
  bool mutate(std::string& input) {
    const Outline outline(std::string_view(input).substr(0, input.find('\0')));
    if (outline.keys.empty() || outline.values.empty() || random_() % 4 == 0) return false;
    static const Words words;
    const auto new_key = [&] { return any(words.keys, outline.keys); };
    const auto new_value = [&] { return any(words.values, outline.values); };
    const auto replace = [&](std::string_view part, const std::string& with) {
      input.replace(part.data() - input.data(), part.size(), with);
    };

    const std::string_view value = any(outline.values);
    if (const auto turn = random_() % 7; turn == 0) {
      replace(any(outline.keys), new_key());
    } else if (turn < 3) {
      replace(value, new_value());
    } else if (turn == 3) {
      replace(value, std::string(any(outline.namesakes_of(value))));
    } else if (turn == 4 || value.starts_with('{')) {
      const std::string key = new_key();
      replace(any(outline.keys).substr(0, 0), key + new_value() + ",");
    } else if (value.starts_with('[')) {
      replace(value.substr(1, 0), new_value() + (value == "[]" ? "" : ","));
    } else {
      replace(value, nudged(value));
    }
    return true;
  }

 private:
  template <typename List>
  std::string_view any(const List& list) {
    return list[random_() % list.size()];
  }

  std::string any(const Inputs& words, const std::vector<std::string_view>& present) {
    return std::string(random_() % 2 == 0 ? any(words) : any(present));
  }

  std::string nudged(std::string_view scalar) {
    if (uint32_t number = 0;
        std::from_chars(scalar.begin(), scalar.end(), number).ec == std::errc()) {
      return std::to_string(int64_t{number} + static_cast<int64_t>(random_() % 17) - 8);
    }
    if (scalar.size() < 2 || !scalar.starts_with('"')) return scalar == "true" ? "false" : "true";
    std::string text(scalar.substr(1, scalar.size() - 2));
    const size_t size = text.size();
    text.resize(size + 100);
    text.resize(LLVMFuzzerMutate(text.data(), size, text.size()));
    return '"' + text + '"';
  }

  std::minstd_rand random_;
};

}  // namespace
}  // namespace kvsafe::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer chooses the name.
extern "C" KVSAFE_API size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size,
                                                     unsigned seed) {
  std::string input(data, size);
  if (kvsafe::fuzz::Mutator(seed).mutate(input) && input.size() <= max_size) {
    return input.copy(data, max_size);
  }
  return LLVMFuzzerMutate(data, size, max_size);
}
