#include "tools/kvsafe/check_report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace kvsafe::cli {
namespace {

constexpr std::string_view kPrefillHeading = "PREFILL NODE";

bool has_failed(const kvsafe_check& check) { return check.result != KVSAFE_OK; }

}  // namespace

void CheckReport::name_prefill(uint32_t number, const std::string& address) {
  addresses_.emplace(number, address);
  address_width_ = std::max({address_width_, address.size(), kPrefillHeading.size()});
}

void CheckReport::update(std::span<const kvsafe_check> checks) {
  for (const kvsafe_check& check : checks.subspan(checks_.size())) {
    checks_.push_back(check);
    if (json_) continue;
    if (checks_.size() == 1) print_row("RESULT", "CHECK", kPrefillHeading, "TIME", "DETAIL");
    const auto address = addresses_.find(check.prefill);
    print_row(has_failed(check) ? "FAIL" : "pass", check.name,
              address == addresses_.end() ? "-" : address->second,
              fmt::format("{:.1f} s", static_cast<double>(check.duration_ms) / 1000),
              check.message);
  }
}

ExitStatus CheckReport::finish(uint32_t state, kvsafe_code reason, std::string_view message) {
  if (json_) {
    print(to_json(state, reason, message) + '\n');
  } else {
    print(fmt::format("{}{}\n", checks_.empty() ? "" : "\n", verdict(state, message)));
  }
  const bool passed = state == KVSAFE_STATE_FINISHED && !output_is_lost_;
  return passed ? ExitStatus::kSuccess : ExitStatus::kSomeFailed;
}

void CheckReport::print_row(std::string_view result, std::string_view name,
                            std::string_view prefill, std::string_view time,
                            std::string_view message) {
  const std::string column =
      addresses_.empty() ? "" : fmt::format("{:<{}}  ", prefill, address_width_);
  print(fmt::format("{:<6}  {:<13}  {}{:>8}  {}\n", result, name, column, time, message));
}

void CheckReport::print(std::string_view text) {
  output_is_lost_ = output_is_lost_ || !console_.deliver(text);
}

std::string CheckReport::verdict(uint32_t state, std::string_view message) const {
  if (state == KVSAFE_STATE_FINISHED) return fmt::format("PASSED: all {} checks", checks_.size());
  if (state == KVSAFE_STATE_CANCELLED) return "CANCELLED: the checks are incomplete";
  const auto failed_count = std::ranges::count_if(checks_, has_failed);
  if (failed_count == 0) return fmt::format("FAILED: {}", message);
  return fmt::format("FAILED: {} of {} checks", failed_count, checks_.size());
}

std::string CheckReport::to_json(uint32_t state, kvsafe_code reason,
                                 std::string_view message) const {
  using Json = nlohmann::ordered_json;
  Json checks = Json::array();
  for (const kvsafe_check& check : checks_) {
    const auto address = addresses_.find(check.prefill);
    checks.push_back({
        {"name", check.name},
        {"prefill", address == addresses_.end() ? Json() : Json(address->second)},
        {"passed", !has_failed(check)},
        {"reason", kvsafe_code_name(check.result)},
        {"message", check.message},
        {"duration_ms", check.duration_ms},
    });
  }
  const Json report = {
      {"passed", state == KVSAFE_STATE_FINISHED},
      {"state", kvsafe_state_name(state)},
      {"reason", kvsafe_code_name(reason)},
      {"message", message},
      {"checks", checks},
  };
  // An address need not be UTF-8.
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kvsafe::cli
