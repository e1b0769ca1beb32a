#include "tests/replay/account.h"

#include <cstdio>

namespace kvsafe::replay {
namespace {

constexpr size_t kColumns = 100;
constexpr std::string_view kMargin = "             ";

// Breaks `text` at spaces, and starts the first line with `first` and the others with `rest`.
void print_wrapped(std::string_view first, std::string_view rest, std::string_view text) {
  for (std::string_view prefix = first; !text.empty(); prefix = rest) {
    const size_t room = kColumns - prefix.size();
    const size_t space = text.size() > room ? text.rfind(' ', room) : std::string_view::npos;
    fmt::print("{}{}\n", prefix, text.substr(0, space));
    text.remove_prefix(space == std::string_view::npos ? text.size() : space + 1);
  }
  std::fflush(stdout);
}

void print_entry(std::string_view label, std::string_view text) {
  print_wrapped(fmt::format("   {:{}}", label, kMargin.size() - 3), kMargin, text);
}

double seconds(std::chrono::duration<double> duration) { return duration.count(); }

}  // namespace

std::string grouped(uint64_t number) { return fmt::format("{}", fmt::group_digits(number)); }

bool mentions(std::string_view message, uint64_t number) {
  return message.find(fmt::format(" {} ", number)) != std::string_view::npos;
}

void Account::say(std::string_view paragraph) { print_wrapped("", "", paragraph); }

void Account::act(std::string_view title, std::string_view expected) {
  end_act();
  act_started_ = Clock::now();
  fmt::print("\n{}. {}\n", ++act_count_, title);
  print_entry("expected", expected);
}

void Account::did(std::string_view action) { print_entry("did", action); }

void Account::quote(std::string_view message) {
  const std::string prefix = fmt::format("{}> ", kMargin);
  print_wrapped(prefix, prefix, message);
}

bool Account::close() {
  end_act();
  const double elapsed = seconds(Clock::now() - started_);
  if (wrong_count_ > 0) {
    fmt::print("\nFAILED: {} of {} checks were WRONG ({:.1f} s).\n", wrong_count_, check_count_,
               elapsed);
  } else {
    fmt::print("\nAll {} checks were as expected ({:.1f} s).\n", check_count_, elapsed);
  }
  return wrong_count_ == 0;
}

void Account::record(bool as_expected, std::string_view seen) {
  ++check_count_;
  if (!as_expected) ++wrong_count_;
  print_entry(as_expected ? "ok" : "WRONG", seen);
}

void Account::end_act() {
  if (act_count_ == 0) return;
  print_entry("took", fmt::format("{:.2f} s", seconds(Clock::now() - act_started_)));
}

}  // namespace kvsafe::replay
