#include "tools/kvsafe/request.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cmath>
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
  kSeed,
  kIgnoreEos,
  kTimeout,
  kTopK,
  kTopLogprobs,
  kLogitBias,
  kStop,
  kStopTokens,
  kAllowedTokens,
  kPriority,
  kShareGroup,
  kTraceId,
  kReal,  // Any of kRealSettings.
};

struct FieldInfo {
  Field field;
  std::string_view name;
  std::string_view expected;
  const RealSetting* real = nullptr;
};

constexpr std::string_view kIdArray = "an array of whole numbers from 0 to 4294967295";

constexpr auto kOtherFields = std::to_array<FieldInfo>({
    {Field::kPrompt, "prompt", "a string"},
    {Field::kTokens, "tokens", kIdArray},
    {Field::kMaxTokens, "max_tokens", "a whole number from 1 to 2^64 - 1"},
    {Field::kTenant, "tenant", "a string"},
    {Field::kSeed, "seed", "a whole number from 0 to 2^64 - 1"},
    {Field::kIgnoreEos, "ignore_eos", "true or false"},
    {Field::kTimeout, "timeout_ms", "a whole number from 1 to 4294967295"},
    {Field::kTopK, "top_k", "a whole number from -1 to 4294967295"},
    {Field::kTopLogprobs, "top_logprobs", "a whole number from 0 to 20"},
    {Field::kLogitBias, "logit_bias",
     R"(an object from token ids to numbers from -100 to 100, or false, such as {"42": -5})"},
    {Field::kStop, "stop", "a string, or an array of strings"},
    {Field::kStopTokens, "stop_token_ids", kIdArray},
    {Field::kAllowedTokens, "allowed_token_ids", kIdArray},
    {Field::kPriority, "priority", kPriorityRule},
    {Field::kShareGroup, "share_group", "a string"},
    {Field::kTraceId, "trace_id", kTraceIdRule},
});

constexpr auto kFields = [] {
  std::array<FieldInfo, kOtherFields.size() + kRealSettings.size()> all{};
  auto next = std::ranges::copy(kOtherFields, all.begin()).out;
  for (const RealSetting& real : kRealSettings) {
    *next++ = {Field::kReal, real.name, real.expected, &real};
  }
  return all;
}();

constexpr size_t kMaxQuotedBytes = 64;
// As for the library's lists. A line of tiny strings would otherwise take ten times its size.
constexpr size_t kMaxStopStrings = 64;
constexpr double kMaxBias = 100;

// As JSON, so that its control characters do not reach a terminal.
std::string quote(const std::string& text) {
  return nlohmann::json(text.substr(0, kMaxQuotedBytes))
      .dump(-1, ' ', true, nlohmann::json::error_handler_t::ignore);
}

// Builds a request as the parser reads, and throws at the first thing that does not belong. So no
// document is built, and nesting ends at its third bracket.
class RequestBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit RequestBuilder(RequestSettings settings) : settings_(std::move(settings)) {}

  Request finish() && {
    if (!prompt_) throw Failure(KVSAFE_E_INVALID_ARGUMENT, R"(it needs "prompt" or "tokens")");
    return {std::move(*prompt_), std::move(settings_)};
  }

  // A line's list replaces the command line's.
  bool start_object(size_t /*size*/) override {
    if (!field_) return true;
    if (!is(Field::kLogitBias)) return refuse("an object");
    settings_.bias_tokens.clear();
    settings_.bias_values.clear();
    return is_in_list_ = true;
  }
  bool end_object() override { return end_array(); }

  bool start_array(size_t /*size*/) override {
    if (is(Field::kTokens)) {
      prompt_ = Tokens();
    } else if (is(Field::kStopTokens)) {
      settings_.stop_tokens.clear();
    } else if (is(Field::kAllowedTokens)) {
      settings_.allowed_tokens.emplace();
    } else if (is(Field::kStop)) {
      settings_.stop_strings.clear();
    } else {
      return refuse("an array");
    }
    return is_in_list_ = true;
  }
  bool end_array() override {
    is_in_list_ = false;
    return true;
  }

  bool key(std::string& name) override {
    if (is_in_list_) {
      return parse_number(name, settings_.bias_tokens.emplace_back()) || refuse(quote(name));
    }
    field_ = std::ranges::find(kFields, name, &FieldInfo::name);
    if (field_ == kFields.end()) throw unknown_field(name);
    if (!seen_.insert(field_->name).second) {
      throw Failure(KVSAFE_E_INVALID_ARGUMENT, fmt::format(R"(it has "{}" twice)", name));
    }
    if (prompt_ && (is(Field::kPrompt) || is(Field::kTokens))) {
      throw Failure(KVSAFE_E_INVALID_ARGUMENT, R"(it has both "prompt" and "tokens"; give one)");
    }
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    const auto narrow = static_cast<uint32_t>(value);
    if (is_in(Field::kTokens) && narrow == value) {
      std::get<Tokens>(*prompt_).push_back(narrow);
    } else if (is_in(Field::kStopTokens) && narrow == value) {
      settings_.stop_tokens.push_back(narrow);
    } else if (is_in(Field::kAllowedTokens) && narrow == value) {
      settings_.allowed_tokens.value().push_back(narrow);
    } else if (is(Field::kPriority) && value <= kMaxPriority) {
      settings_.priority = static_cast<int32_t>(value);
    } else if (is(Field::kMaxTokens) && value > 0) {
      settings_.max_tokens = value;
    } else if (is(Field::kSeed)) {
      settings_.seed = value;
    } else if (is(Field::kTimeout) && value > 0 && narrow == value) {
      settings_.timeout_ms = narrow;
    } else if (is(Field::kTopK) && narrow == value) {
      settings_.top_k = narrow;
    } else if (is(Field::kTopLogprobs) && value <= KVSAFE_MAX_TOP_LOGPROBS) {
      settings_.top_logprobs = narrow;
    } else {
      return number_float(static_cast<double>(value), std::to_string(value));
    }
    return true;
  }

  bool number_integer(int64_t negative) override {
    if (is(Field::kTopK) && negative == -1) return number_unsigned(0);  // As vLLM spells "all".
    if (!is(Field::kPriority) || negative < -kMaxPriority) {
      return number_float(static_cast<double>(negative), std::to_string(negative));
    }
    settings_.priority = static_cast<int32_t>(negative);
    return true;
  }

  bool number_float(double value, const std::string& text) override {
    if (is_in(Field::kLogitBias) && std::abs(value) <= kMaxBias) {
      settings_.bias_values.push_back(static_cast<float>(value));
    } else if (!is(Field::kReal) || !field_->real->store(value, settings_)) {
      return refuse(text.substr(0, kMaxQuotedBytes));
    }
    return true;
  }

  bool string(std::string& value) override {
    if (is(Field::kPrompt)) {
      prompt_ = std::move(value);
    } else if (is(Field::kTenant)) {
      settings_.tenant = std::move(value);
    } else if (is(Field::kShareGroup)) {
      settings_.share_group = std::move(value);
    } else if (is(Field::kTraceId)) {
      return parse_trace_id(value, settings_.trace_id) || refuse(quote(value));
    } else if (is(Field::kStop)) {
      settings_.stop_strings = {std::move(value)};
    } else if (!is_in(Field::kStop)) {
      return refuse("a string");
    } else if (settings_.stop_strings.size() < kMaxStopStrings) {
      settings_.stop_strings.push_back(std::move(value));
    } else {
      throw Failure(
          KVSAFE_E_INVALID_ARGUMENT,
          fmt::format(R"("stop" has more than the limit of {} strings)", kMaxStopStrings));
    }
    return true;
  }

  bool boolean(bool value) override {
    if (is(Field::kIgnoreEos)) {
      settings_.ignore_eos = value;
    } else if (is_in(Field::kLogitBias) && !value) {
      settings_.bias_values.push_back(-INFINITY);  // Which JSON cannot spell.
    } else {
      return refuse(value ? "true" : "false");
    }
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
  // Whether what comes next is the field's value, or else an element of that.
  bool is(Field field) const { return field_ && field_->field == field && !is_in_list_; }
  bool is_in(Field field) const { return is_in_list_ && field_->field == field; }

  [[noreturn]] bool refuse(std::string_view found) const {
    if (!field_) {
      throw Failure(
          KVSAFE_E_INVALID_ARGUMENT,
          fmt::format(R"(it must be an object such as {{"prompt": "Hello"}}; found {})", found));
    }
    throw Failure(
        is_in(Field::kTokens) ? KVSAFE_E_INVALID_PROMPT : KVSAFE_E_INVALID_ARGUMENT,
        fmt::format(R"("{}" must be {}; found {})", field_->name, field_->expected, found));
  }

  static Failure unknown_field(const std::string& name) {
    std::string known;
    for (const FieldInfo& info : kFields) {
      known += fmt::format("{}{}", known.empty() ? "" : ", ", info.name);
    }
    return {KVSAFE_E_INVALID_ARGUMENT,
            fmt::format("it has the unknown field {}; the fields are {}", quote(name), known)};
  }

  const FieldInfo* field_ = nullptr;  // The one whose value is being read.
  bool is_in_list_ = false;
  std::set<std::string_view> seen_;
  std::optional<Prompt> prompt_;
  RequestSettings settings_;
};

}  // namespace

bool parse_trace_id(std::string_view text, TraceId& id) {
  if (text.size() != 2 * id.size()) return false;
  for (size_t index = 0; index < id.size(); ++index) {
    const std::string_view pair = text.substr(2 * index, 2);
    if (std::from_chars(pair.begin(), pair.end(), id[index], 16).ptr != pair.end()) return false;
  }
  return true;
}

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
