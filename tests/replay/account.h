#pragma once

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace kvsafe::replay {

// "1,048,576".
std::string grouped(uint64_t number);

bool mentions(std::string_view message, uint64_t number);

// What the replay prints, and its verdict.
class Account {
 public:
  void say(std::string_view paragraph);

  // Begins an act, and ends the one before.
  void act(std::string_view title, std::string_view expected);

  // States what was seen, and whether that is as expected.
  template <typename... Args>
  void check(bool as_expected, fmt::format_string<Args...> seen, Args&&... args) {
    record(as_expected, fmt::format(seen, std::forward<Args>(args)...));
  }

  // What the replay does, as opposed to what it sees.
  void did(std::string_view action);

  // The library's own words.
  void quote(std::string_view message);

  // Returns whether everything was as expected.
  bool close();

 private:
  using Clock = std::chrono::steady_clock;

  void record(bool as_expected, std::string_view seen);
  void end_act();

  const Clock::time_point started_ = Clock::now();
  Clock::time_point act_started_;
  int act_count_ = 0;
  int check_count_ = 0;
  int wrong_count_ = 0;
};

}  // namespace kvsafe::replay
