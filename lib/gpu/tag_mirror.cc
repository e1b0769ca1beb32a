#include "gpu/tag_mirror.h"

namespace kvsafe::gpu {

Result<std::unique_ptr<TagMirror>> TagMirror::create(Gpu& gpu, const Layout& layout,
                                                     Stream stream) {
  std::vector<uint64_t> firsts{0};
  for (const Group& group : std::span(layout.groups()).first(layout.set_count())) {
    firsts.push_back(firsts.back() + group.page_count);
  }
  KVSAFE_ASSIGN(Allocation tags,
                gpu.allocate_zeroed(firsts.back() * sizeof(cuda::Tag), "the pool's tags", stream));
  return std::unique_ptr<TagMirror>(new TagMirror(std::move(tags), layout, std::move(firsts)));
}

Status TagMirror::update(Pool& pool, Gpu& gpu, Scratch& pinned, Watcher& watcher, Stream stream) {
  constexpr uint64_t kMaxChangesAtOnce = 65536;
  const std::lock_guard lock(mutex_);
  for (size_t set = 0; set < layout_.set_count(); ++set) {
    // Other threads may go on changing tags, but only those that had changed by now are owed.
    for (uint64_t left = pool.changed_tag_count(set); left > 0;) {
      const uint64_t count = std::min(left, kMaxChangesAtOnce);
      left -= count;
      KVSAFE_ASSIGN(const Buffer buffer, pinned.take(count * sizeof(cuda::TagChange)));
      auto* const changes = reinterpret_cast<cuda::TagChange*>(buffer.bytes.data());
      watcher.run(
          stream, [held = buffer.pin, owner = pool.shared_from_this()](const Status& /*result*/) {},
          [&] {
            cuda::TagChange* next = changes;
            pool.take_changed_tags(set, count, [&](PageIndex page, const Tag& tag) {
              *next++ = {{static_cast<uint64_t>(tag.owner), tag.ordinal, tag.written},
                         firsts_[set] + static_cast<uint64_t>(page)};
            });
            return gpu.launch(
                cuda::StoreTags{reinterpret_cast<cuda::Tag*>(tags_.get()), changes, count}, stream);
          });
    }
  }
  return gpu.health();
}

cuda::Guard TagMirror::guard_of(size_t group) const {
  return {.tags = reinterpret_cast<const cuda::Tag*>(tags_.get()) + firsts_[layout_.set_of(group)],
          .tag_count = static_cast<uint32_t>(layout_.groups()[group].page_count),
          .page_tokens = static_cast<uint32_t>(layout_.groups()[group].page_tokens)};
}

}  // namespace kvsafe::gpu
