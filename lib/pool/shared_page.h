#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pool/ledger.h"
#include "request/prompt.h"

namespace kvsafe {

class Pool;

// One full, sealed page of a prompt, in every group. It is read-only, any number of leases may
// hold it, and it is freed with its last holder. Its tag names it, not any of them.
class SharedPage {
 public:
  SharedPage(std::shared_ptr<Pool> pool, const Prompt& prompt, uint64_t ordinal, Owner previous);
  SharedPage(const SharedPage&) = delete;
  ~SharedPage();

  // Whether this is page `ordinal` of `prompt`, given that `previous` is the one before. Each page
  // names its predecessor, so a chain of matches compares every token from position 0.
  bool continues(const Pool& pool, const Prompt& prompt, uint64_t ordinal, Owner previous) const;

 private:
  friend class Holding;

  std::shared_ptr<Pool> pool_;
  Scope scope_;
  std::vector<Token> tokens_;
  Owner previous_;
  Owner id_ = Owner::kNobody;
  std::vector<PageIndex> pages_;  // One for each group, once the page has been handed over.
};

using SharedPages = std::vector<std::shared_ptr<const SharedPage>>;

}  // namespace kvsafe
