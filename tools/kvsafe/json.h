#pragma once

#include <nlohmann/json.hpp>

#include <string>

namespace kvsafe::cli {

using Json = nlohmann::ordered_json;

// On one line, with no newline. A message may quote a path or an address, which need not be UTF-8.
inline std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace kvsafe::cli
