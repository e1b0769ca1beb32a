#pragma once

#include <array>
#include <span>
#include <vector>

#include "pool/page_set.h"

namespace kvsafe {

// Equally many pages of each group. A short list, such as a step makes to zero a page, needs no
// allocation.
class PageList {
 public:
  PageList() = default;
  PageList(size_t group_count, size_t page_count)
      : page_count_(page_count),
        many_(group_count * page_count > kFew ? group_count * page_count : 0) {}

  std::span<PageIndex> operator[](size_t group) {
    return {(many_.empty() ? few_.data() : many_.data()) + group * page_count_, page_count_};
  }
  std::span<const PageIndex> operator[](size_t group) const {
    return {(many_.empty() ? few_.data() : many_.data()) + group * page_count_, page_count_};
  }

 private:
  static constexpr size_t kFew = 8;

  size_t page_count_ = 0;
  std::array<PageIndex, kFew> few_{};
  std::vector<PageIndex> many_;
};

}  // namespace kvsafe
