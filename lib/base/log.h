#pragma once

#include <fmt/core.h>

#include "kvsafe.h"

namespace kvsafe {

// Passes lines to the host's sink, if there is one. Never log prompt text, tokens or keys.
class Logger {
 public:
  Logger() = default;
  Logger(kvsafe_log_sink sink, void* context) : sink_(sink), context_(context) {}

  template <typename... Args>
  void error(fmt::format_string<Args...> format, Args&&... args) const {
    write(KVSAFE_LOG_ERROR, format, fmt::make_format_args(args...));
  }
  template <typename... Args>
  void warning(fmt::format_string<Args...> format, Args&&... args) const {
    write(KVSAFE_LOG_WARNING, format, fmt::make_format_args(args...));
  }
  template <typename... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(KVSAFE_LOG_INFO, format, fmt::make_format_args(args...));
  }

 private:
  void write(uint32_t level, fmt::string_view format, fmt::format_args args) const {
    if (sink_) sink_(context_, level, fmt::vformat(format, args).c_str());
  }

  kvsafe_log_sink sink_ = nullptr;
  void* context_ = nullptr;
};

}  // namespace kvsafe
