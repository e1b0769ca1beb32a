#pragma once

#include <list>
#include <map>
#include <vector>

#include "pool/page_table.h"

namespace kvsafe {

// What each pin of one lease can touch. Where the host picks the pages, the lease can give some up
// while it goes on, and they wait here for the pins that had begun by then. It needs the ledger's
// lock.
class Uses {
 public:
  enum class Id : uint64_t {};

  // Pages that a table has given up.
  struct Retired {
    const PageTable* table;
    Range ordinals;
    std::vector<PageIndex> pages;
    Id last_use{};
  };

  // Until it is closed, an open one may still look its pages up.
  Id begin(const Region& region, bool is_open) {
    return uses_.emplace_hint(uses_.end(), Id{++last_id_}, Use{region, is_open})->first;
  }
  void close(Id id) noexcept { uses_.find(id)->second.is_open = false; }
  // Does nothing for one that never began.
  void end(Id id) noexcept;

  Status check_none_is_open(const Region& region) const;
  void retire(std::list<Retired> given_up) noexcept;

 private:
  struct Use {
    Region region;
    bool is_open;
  };

  bool free_if_unused(const Retired& retired) noexcept;

  std::map<Id, Use> uses_;
  uint64_t last_id_ = 0;
  std::list<Retired> retired_;  // The oldest first.
};

}  // namespace kvsafe
