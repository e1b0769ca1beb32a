#include "transfer/identity.h"

#include <algorithm>

#include "pool/pool.h"

namespace kvsafe {
namespace {

// A property of every plane, with repeats folded: "f16", or "bf16; u8 from plane 78".
template <typename Property>
std::string by_plane(const Layout& layout, Property property) {
  std::string text;
  std::string previous;
  for (size_t index = 0; index < layout.planes().size(); ++index) {
    std::string value = fmt::format("{}", property(layout.planes()[index]));
    if (value == previous) continue;
    text += index == 0 ? value : fmt::format("; {} from plane {}", value, index);
    previous = std::move(value);
  }
  return text;
}

}  // namespace

Identity Identity::of(const Pool& pool, std::string service, std::string arithmetic) {
  const Layout& layout = pool.layout();
  return {
      .fields = {{"service", std::move(service)},
                 {"model", pool.model_id()},
                 {"plane_count", std::to_string(layout.planes().size())},
                 {"kv_dtype", by_plane(layout, [](auto& plane) { return name_of(plane.dtype); })},
                 {"head_count", by_plane(layout, [](auto& plane) { return plane.head_count; })},
                 {"head_size", by_plane(layout, [](auto& plane) { return plane.head_size; })},
                 {"group", by_plane(layout, [](auto& plane) { return plane.group; })},
                 {"opaque", by_plane(layout, [](auto& plane) { return plane.opaque; })},
                 {"block_tokens", std::to_string(layout.block_tokens())}},
      .arithmetic = std::move(arithmetic)};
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
      return fail(Code::kMismatch, "{} differs: \"{:.160}\" here, \"{:.160}\" there", ours.name,
                  ours.value, value);
    }
  }
  return {};
}

}  // namespace kvsafe
