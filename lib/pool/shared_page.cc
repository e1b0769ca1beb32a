#include "pool/shared_page.h"

#include <algorithm>

#include "pool/pool.h"

namespace kvsafe {
namespace {

// Empty if the prompt does not fill that page.
std::span<const Token> tokens_of_page(const Pool& pool, const Prompt& prompt, uint64_t ordinal) {
  const uint64_t page_tokens = pool.layout().page_tokens();
  if (ordinal >= prompt.tokens.size() / page_tokens) return {};
  return std::span(prompt.tokens).subspan(ordinal * page_tokens, page_tokens);
}

}  // namespace

SharedPage::SharedPage(std::shared_ptr<Pool> pool, const Prompt& prompt, uint64_t ordinal,
                       Owner previous)
    : pool_(std::move(pool)), scope_(prompt.scope), previous_(previous) {
  const auto tokens = tokens_of_page(*pool_, prompt, ordinal);
  tokens_.assign(tokens.begin(), tokens.end());
  pages_.reserve(pool_->layout().groups().size());
}

SharedPage::~SharedPage() {
  if (pages_.empty()) return;
  Ledger& ledger = pool_->ledger_;
  {
    const std::lock_guard lock(ledger.mutex);
    for (size_t group = 0; group < pages_.size(); ++group) {
      ledger.groups[group].give_back(pages_[group], id_);
    }
  }
  ledger.announce_freed();
}

bool SharedPage::continues(const Pool& pool, const Prompt& prompt, uint64_t ordinal,
                           Owner previous) const {
  return &pool == pool_.get() && previous == previous_ && prompt.scope == scope_ &&
         std::ranges::equal(tokens_of_page(pool, prompt, ordinal), tokens_);
}

}  // namespace kvsafe
