#include "tools/kvsafe/request.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <set>
#include <utility>

#include "tools/kvsafe/library.h"

namespace kvsafe::cli {
namespace {

enum class Field {
  kPrompt,
  kTokens,
  kMaxTokens,
  kTenant,
  kTemperature,
  kSeed,
  kIgnoreEos,
  kTimeout
};

struct FieldInfo {
  Field field;
  std::string_view name;
  std::string_view expected;
};

constexpr auto kFields = std::to_array<FieldInfo>({
    {Field::kPrompt, "prompt", "a string"},
    {Field::kTokens, "tokens", "an array of whole numbers from 0 to 4294967295"},
    {Field::kMaxTokens, "max_tokens", "a whole number from 1 to 2^64 - 1"},
    {Field::kTenant, "tenant", "a string"},
    {Field::kTemperature, "temperature", "a number from 0 to 3.4e38"},
    {Field::kSeed, "seed", "a whole number from 0 to 2^64 - 1"},
    {Field::kIgnoreEos, "ignore_eos", "true or false"},
    {Field::kTimeout, "timeout_ms", "a whole number from 1 to 4294967295"},
});

constexpr size_t kMaxQuotedBytes = 64;

// Builds a request as the parser reads, and throws at the first thing that does not belong. So no
// document is built, and nesting ends at its second bracket.
class RequestBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit RequestBuilder(RequestSettings settings) : settings_(std::move(settings)) {}

  Request finish() && {
    if (!prompt_) throw Failure(KVSAFE_E_INVALID_ARGUMENT, R"(it needs "prompt" or "tokens")");
    return {std::move(*prompt_), std::move(settings_)};
  }

  bool start_object(size_t /*size*/) override { return !field_ || refuse("an object"); }
  bool end_object() override { return true; }

  bool key(std::string& name) override {
    field_ = std::ranges::find(kFields, name, &FieldInfo::name);
    if (field_ == kFields.end()) throw unknown_field(name);
    if (!seen_.insert(field_->field).second) {
      throw Failure(KVSAFE_E_INVALID_ARGUMENT, fmt::format(R"(it has "{}" twice)", name));
    }
    if (seen_.contains(Field::kPrompt) && seen_.contains(Field::kTokens)) {
      throw Failure(KVSAFE_E_INVALID_ARGUMENT, R"(it has both "prompt" and "tokens"; give one)");
    }
    return true;
  }

  bool start_array(size_t /*size*/) override {
    if (!is(Field::kTokens) || prompt_) return refuse("an array");
    prompt_ = Tokens();
    return true;
  }
  bool end_array() override { return true; }

  bool number_unsigned(uint64_t value) override {
    if (is(Field::kTokens) && prompt_ && std::in_range<uint32_t>(value)) {
      std::get<Tokens>(*prompt_).push_back(static_cast<uint32_t>(value));
    } else if (is(Field::kMaxTokens) && value > 0) {
      settings_.max_tokens = value;
    } else if (is(Field::kSeed)) {
      settings_.seed = value;
    } else if (is(Field::kTimeout) && value > 0 && std::in_range<uint32_t>(value)) {
      settings_.timeout_ms = static_cast<uint32_t>(value);
    } else {
      return number_float(static_cast<double>(value), std::to_string(value));
    }
    return true;
  }

  bool number_integer(int64_t negative) override { return refuse(std::to_string(negative)); }

  bool number_float(double value, const std::string& text) override {
    if (!is(Field::kTemperature) || value < 0 || value > std::numeric_limits<float>::max()) {
      return refuse(text.substr(0, kMaxQuotedBytes));
    }
    settings_.temperature = static_cast<float>(value);
    return true;
  }

  bool string(std::string& value) override {
    if (is(Field::kPrompt)) {
      prompt_ = std::move(value);
    } else if (is(Field::kTenant)) {
      settings_.tenant = std::move(value);
    } else {
      return refuse("a string");
    }
    return true;
  }

  bool boolean(bool value) override {
    if (!is(Field::kIgnoreEos)) return refuse(value ? "true" : "false");
    settings_.ignore_eos = value;
    return true;
  }

  bool null() override { return refuse("null"); }
  bool binary(binary_t& /*value*/) override { return refuse("binary"); }

  // The parser's message is "... - CAUSE; last read: 'TEXT'...", and the text may be a prompt.
  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    cause = dash == std::string_view::npos ? "a number is too large" : cause.substr(dash + 3);
    const bool is_bad_text = is(Field::kPrompt) && !prompt_ &&
                             (cause.find("UTF-8") != std::string_view::npos ||
                              cause.find("surrogate") != std::string_view::npos);
    throw Failure(is_bad_text ? KVSAFE_E_INVALID_PROMPT : KVSAFE_E_INVALID_ARGUMENT,
                  fmt::format("it is not valid JSON at byte {}: {}", position, cause));
  }

 private:
  bool is(Field field) const { return field_ && field_->field == field; }

  [[noreturn]] bool refuse(std::string_view found) const {
    if (!field_) {
      throw Failure(
          KVSAFE_E_INVALID_ARGUMENT,
          fmt::format(R"(it must be an object such as {{"prompt": "Hello"}}; found {})", found));
    }
    throw Failure(
        is(Field::kTokens) && prompt_ ? KVSAFE_E_INVALID_PROMPT : KVSAFE_E_INVALID_ARGUMENT,
        fmt::format(R"("{}" must be {}; found {})", field_->name, field_->expected, found));
  }

  static Failure unknown_field(const std::string& name) {
    std::string known;
    for (const FieldInfo& info : kFields) {
      known += fmt::format("{}{}", known.empty() ? "" : ", ", info.name);
    }
    // As JSON, so that the name's control characters do not reach a terminal.
    const std::string quoted = nlohmann::json(name.substr(0, kMaxQuotedBytes))
                                   .dump(-1, ' ', true, nlohmann::json::error_handler_t::ignore);
    return {KVSAFE_E_INVALID_ARGUMENT,
            fmt::format("it has the unknown field {}; the fields are {}", quoted, known)};
  }

  const FieldInfo* field_ = nullptr;  // The one whose value is being read.
  std::set<Field> seen_;
  std::optional<Prompt> prompt_;
  RequestSettings settings_;
};

}  // namespace

Request parse_request(std::string_view line, const RequestSettings& settings) {
  // The parser would take it for the end of the line, and ignore the rest.
  if (const size_t nul = line.find('\0'); nul != std::string_view::npos) {
    throw Failure(KVSAFE_E_INVALID_ARGUMENT,
                  fmt::format("it is not valid JSON at byte {}: a NUL byte", nul + 1));
  }
  RequestBuilder builder(settings);
  nlohmann::json::sax_parse(line, &builder);
  return std::move(builder).finish();
}

}  // namespace kvsafe::cli
