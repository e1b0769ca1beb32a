#include "pool/format.h"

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

Format Format::of(const Layout& layout, std::string model_id) {
  Format format;
  const auto by_group = [&](auto field) {
    return by_plane(layout, [&](auto& plane) { return layout.groups()[plane.group].*field; });
  };
  format.fields = {{"model", std::move(model_id)},
                   {"plane_count", std::to_string(layout.planes().size())},
                   {"kv_dtype", by_plane(layout, [](auto& plane) { return name_of(plane.dtype); })},
                   {"shard_count", by_group(&Group::shard_count)},
                   {"head_count", by_plane(layout, [](auto& plane) { return plane.head_count; })},
                   {"head_size", by_plane(layout, [](auto& plane) { return plane.head_size; })},
                   {"group", by_plane(layout, [](auto& plane) { return plane.group; })},
                   {"state", by_group(&Group::is_state)},
                   {"window_tokens", by_group(&Group::window_tokens)},
                   {"opaque", by_plane(layout, [](auto& plane) { return plane.opaque; })},
                   {"block_tokens", by_group(&Group::block_tokens)}};
  Hasher hasher;
  for (const Field& field : format.fields) hasher.add_field(field.value);
  format.hash = hasher.finish();
  return format;
}

}  // namespace kvsafe
