#include "transfer/identity.h"

#include <algorithm>

#include "base/utf8.h"

namespace kvsafe {
namespace {

const Identity::Transport* find_transport(const Identity& identity, std::string_view name) {
  const auto found = std::ranges::find(identity.transports, name, &Identity::Transport::name);
  return found == identity.transports.end() ? nullptr : &*found;
}

std::string list_transports(const Identity& identity) {
  std::string list;
  for (const auto& transport : identity.transports) {
    list += fmt::format("{}{:.32}", list.empty() ? "" : ", ", utf8_repaired(transport.name));
  }
  return list;
}

Status check_shares_transport(const Identity& ours, const Identity& theirs) {
  std::string_view way_out = "leave it as auto, or name the same one at both ends";
  for (const auto& [name, reach] : ours.transports) {
    if (ours.may_use(name, theirs)) return {};
    if (!find_transport(theirs, name)) continue;
    way_out = reach == Carrier::Reach::kThisHost
                  ? "shared memory needs both ends on one host"
                  : "between hosts, an unencrypted one needs trusted_fabric at both ends";
  }
  return fail(Code::kMismatch, "no transport suits both ends: {} here, {} there; {}",
              list_transports(ours), list_transports(theirs), way_out);
}

}  // namespace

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
  return check_shares_transport(*this, theirs);
}

bool Identity::may_use(std::string_view transport, const Identity& theirs) const {
  const Transport* ours = find_transport(*this, transport);
  if (!ours || !find_transport(theirs, transport)) return false;
  if (ours->reach == Carrier::Reach::kAnywhere || (!host.empty() && host == theirs.host)) {
    return true;
  }
  return ours->reach == Carrier::Reach::kTrustedFabric && trusted_fabric && theirs.trusted_fabric;
}

}  // namespace kvsafe
