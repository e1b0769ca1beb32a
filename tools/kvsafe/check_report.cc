#include "tools/kvsafe/check_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "tools/kvsafe/json.h"

namespace kvsafe::cli {
namespace {

constexpr std::string_view kPrefillHeading = "PREFILL NODE";

}  // namespace

std::string_view CheckReport::Row::result() const {
  if (check.result == KVSAFE_OK) return "pass";
  return is_required ? "FAIL" : "note";
}

void CheckReport::add_finding(const kvsafe_check& check, bool is_required) {
  const Row& row = rows_.emplace_back(Row{check, is_required});
  ++finding_count_;
  if (json_) return;
  if (finding_count_ == 1) {
    print(fmt::format("kvsafe {}\n\nRESULT  {:<13}  DETAIL\n", kvsafe_version(), "CHECK"));
  }
  print(fmt::format("{:<6}  {:<13}  {}\n", row.result(), check.name, check.message));
}

void CheckReport::name_prefill(uint32_t number, const std::string& address) {
  addresses_.emplace(number, address);
  address_width_ = std::max({address_width_, address.size(), kPrefillHeading.size()});
}

void CheckReport::update(std::span<const kvsafe_check> checks) {
  for (const kvsafe_check& check : checks.subspan(rows_.size() - finding_count_)) {
    const Row& row = rows_.emplace_back(Row{check, true});
    if (json_) continue;
    if (rows_.size() == finding_count_ + 1) {
      if (finding_count_ > 0) print("\n");
      print_row("RESULT", "CHECK", kPrefillHeading, "TIME", "DETAIL");
    }
    const auto address = addresses_.find(check.prefill);
    print_row(row.result(), check.name, address == addresses_.end() ? "-" : address->second,
              fmt::format("{:.1f} s", static_cast<double>(check.duration_ms) / 1000),
              check.message);
  }
}

ExitStatus CheckReport::finish(uint32_t state, kvsafe_code reason, std::string_view message) {
  if (json_) {
    print(to_json(state, reason, message) + '\n');
  } else {
    print(fmt::format("{}{}\n", rows_.empty() ? "" : "\n", verdict(state, message)));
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
  if (state == KVSAFE_STATE_FINISHED) {
    const auto note_count = std::ranges::count(rows_, "note", &Row::result);
    if (note_count == 0) return fmt::format("PASSED: all {} checks", rows_.size());
    return fmt::format("PASSED: with notes on {} of {} checks", note_count, rows_.size());
  }
  if (state == KVSAFE_STATE_CANCELLED) return "CANCELLED: the checks are incomplete";
  const auto failed_count = std::ranges::count(rows_, "FAIL", &Row::result);
  if (failed_count == 0) return fmt::format("FAILED: {}", message);
  return fmt::format("FAILED: {} of {} checks", failed_count, rows_.size());
}

std::string CheckReport::to_json(uint32_t state, kvsafe_code reason,
                                 std::string_view message) const {
  Json checks = Json::array();
  for (const auto& [check, is_required] : rows_) {
    const auto address = addresses_.find(check.prefill);
    checks.push_back({
        {"name", check.name},
        {"prefill", address == addresses_.end() ? Json() : Json(address->second)},
        {"passed", check.result == KVSAFE_OK},
        {"required", is_required},
        {"reason", kvsafe_code_name(check.result)},
        {"message", check.message},
        {"duration_ms", check.duration_ms},
    });
    if (check.transport[0] == '\0') continue;
    checks.back().update({{"transport", check.transport},
                          {"round_trip_ns", check.round_trip_ns},
                          {"bytes_per_second", check.bytes_per_second}});
  }
  const Json report = {
      {"version", kvsafe_version()},
      {"passed", state == KVSAFE_STATE_FINISHED},
      {"state", kvsafe_state_name(state)},
      {"reason", kvsafe_code_name(reason)},
      {"message", message},
      {"checks", checks},
  };
  return to_text(report);
}

}  // namespace kvsafe::cli
