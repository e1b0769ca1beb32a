#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace kvsafe {

// A place in an untrusted JSON document. It knows its file and path, so that every error names
// them. An absent value is null, and a getter's `fallback` stands in for null.
class Json {
 public:
  // The document must be an object, at most 64 deep and of at most 4,194,304 values.
  static Result<Json> parse(std::string_view text, std::string source);
  static Result<Json> read(const std::string& path, uint64_t max_bytes);

  Json operator[](std::string_view key) const;
  Json operator[](size_t index) const;
  Json or_else(const Json& other) const { return is_null() ? other : *this; }

  bool is_null() const { return value_ == nullptr; }
  // True even if the member is null, which for a few fields differs from leaving them out.
  bool has(std::string_view key) const;
  bool is_array() const;
  // Null, false, zero or empty: how these files say that a feature is not in use.
  bool is_off() const;

  Result<bool> flag(bool fallback) const;
  Result<int64_t> integer(int64_t min, int64_t max, std::optional<int64_t> fallback = {}) const;
  // Positive and finite, as a float too.
  Result<double> positive(std::optional<double> fallback = {}) const;
  // Views live as long as any Json of the document.
  Result<std::string_view> text(std::optional<std::string_view> fallback = {}) const;
  Result<std::vector<std::string_view>> keys() const;
  Result<size_t> length() const;

  // "FILE: PATH is VALUE, but must be `expected`"
  tl::unexpected<Error> damaged(std::string_view expected) const;
  // "FILE: PATH is VALUE, which is not supported; `advice`"
  tl::unexpected<Error> unsupported(std::string_view advice) const;

 private:
  struct Document;

  Json(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path);
  std::string describe() const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

// As much of a name from a file as suits a message.
std::string_view clipped(std::string_view name);

}  // namespace kvsafe
