#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/types.h"

namespace kvsafe {

// Names a request within one node. Never reused, and increasing in the order of arrival.
enum class RequestId : uint64_t {};

// Who may share KV. The model belongs here too, but a pool serves only one, and adds it itself.
struct Scope {
  static constexpr size_t kMaxFieldBytes = 1024;

  static Result<Scope> make(std::string_view tenant, std::string_view adapter,
                            std::string_view salt);

  std::string tenant;
  std::string adapter;
  std::string salt;

  bool operator==(const Scope&) const = default;
};

// A request's identity, from which each node derives for itself what it expects of pages.
struct Prompt {
  Scope scope;
  std::vector<Token> tokens;
};

}  // namespace kvsafe
