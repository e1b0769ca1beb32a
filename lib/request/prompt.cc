#include "request/prompt.h"

#include <utility>

namespace kvsafe {

Result<Scope> Scope::make(std::string_view tenant, std::string_view adapter,
                          std::string_view salt) {
  for (const auto& [name, field] :
       {std::pair("tenant", tenant), std::pair("adapter", adapter), std::pair("salt", salt)}) {
    if (field.size() > kMaxFieldBytes) {
      return fail(Code::kInvalidArgument, "{} of {} bytes exceeds the limit of {}", name,
                  field.size(), kMaxFieldBytes);
    }
  }
  return Scope{std::string(tenant), std::string(adapter), std::string(salt)};
}

}  // namespace kvsafe
