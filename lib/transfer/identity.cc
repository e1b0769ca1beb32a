#include "transfer/identity.h"

#include <algorithm>

#include "base/utf8.h"

namespace kvsafe {

Identity Identity::of(const Pool& pool, std::string service, std::string arithmetic) {
  Identity identity{.fields = {{"service", std::move(service)}},
                    .arithmetic = std::move(arithmetic),
                    .context_tokens = pool.limits().context_tokens(),
                    .pool_tokens = pool.limits().pool_tokens()};
  const Format& format = pool.format();
  identity.fields.insert(identity.fields.end(), format.fields.begin(), format.fields.end());
  return identity;
}

Status Identity::check_compatible(const Identity& theirs) const {
  if (theirs.newest_protocol < oldest_protocol || theirs.oldest_protocol > newest_protocol) {
    return fail(Code::kMismatch, "the protocol differs: versions {} to {} here, {} to {} there",
                oldest_protocol, newest_protocol, theirs.oldest_protocol, theirs.newest_protocol);
  }
  // A field that only the peer has is newer than we are, and it is for the peer to judge.
  for (const Field& ours : fields) {
    const auto found = std::ranges::find(theirs.fields, ours.name, &Field::name);
    const std::string_view value = found == theirs.fields.end() ? "" : found->value.c_str();
    if (found == theirs.fields.end() || *found != ours) {
      return fail(Code::kMismatch, "{} differs: \"{:.160}\" here, \"{:.160}\" there{}", ours.name,
                  utf8_repaired(ours.value), utf8_repaired(value),
                  ours.name == "block_tokens" ? "; by default it is page_tokens" : "");
    }
  }
  return {};
}

}  // namespace kvsafe
