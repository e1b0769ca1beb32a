#include "pool/shared_page.h"

#include "pool/pool.h"

namespace kvsafe {

SharedPage::SharedPage(std::shared_ptr<Pool> pool, uint64_t ordinal, PageRecord record)
    : pool_(std::move(pool)), ordinal_(ordinal), record_(std::move(record)) {
  pages_.reserve(pool_->layout().groups().size());
}

SharedPage::~SharedPage() {
  set_cached(false);
  if (pages_.empty()) return;
  if (heir_) {
    heir_->owner_ = owner_;
    heir_->pages_ = std::move(pages_);
    try {
      pool_->zero(heir_->slots());
    } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory. Its tag is cleared regardless.
    }
    return;
  }
  Ledger& ledger = pool_->ledger_;
  {
    const std::lock_guard lock(ledger.mutex);
    for (size_t group = 0; group < pages_.size(); ++group) {
      ledger.sets[group].give_back(pages_[group], owner_);
    }
  }
  ledger.announce_freed();
}

Slots SharedPage::slots() {
  const Layout& layout = pool_->layout();
  Slots slots{shared_from_this(), &layout, layout.page_region(ordinal_),
              PageList(pages_.size(), 1)};
  for (size_t group = 0; group < pages_.size(); ++group) slots.pages[group][0] = pages_[group];
  return slots;
}

void SharedPage::set_cached(bool is_cached) noexcept {
  const std::lock_guard lock(pool_->ledger_.mutex);
  is_cached_ = is_cached;
  relist();
}

bool SharedPage::is_idle() const {
  const std::lock_guard lock(pool_->ledger_.mutex);
  return listing_.empty();
}

void SharedPage::touch() noexcept {
  const std::lock_guard lock(pool_->ledger_.mutex);
  hold();
  let_go();
}

void SharedPage::zero_when_freed() {
  retire();
  if (!heir_) heir_ = std::make_shared<SharedPage>(pool_, ordinal_, PageRecord());
}

void SharedPage::hold() noexcept {
  ++holder_count_;
  relist();
}

void SharedPage::let_go() noexcept {
  --holder_count_;
  relist();
}

void SharedPage::relist() noexcept {
  std::list<SharedPage*>& idle = pool_->ledger_.idle_pages;
  if (is_cached_ && holder_count_ == 0) {
    idle.splice(idle.end(), listing_);
  } else if (listing_.empty()) {
    listing_.splice(listing_.end(), idle, place_);
  }
}

}  // namespace kvsafe
