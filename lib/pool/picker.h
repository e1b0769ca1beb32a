#pragma once

#include <span>

#include "pool/lease.h"

namespace kvsafe {

// Changes a lease's tables as the host's own allocator says, and refuses what would give one page
// two owners, or one request another's KV. Each call does all that it is asked, or nothing.
class Picker {
 public:
  // Fails unless the host picks this lease's pages.
  static Result<Picker> of(const Lease& lease);

  // Those that last served another scope are zeroed: now, or if a transfer leaves them unfilled.
  Status add(size_t group, std::span<const uint32_t> pages, Lease::Writer writer, Stream stream);
  Status share(size_t group, std::span<const uint32_t> pages);
  // Gives up the entries outside `kept`.
  Status trim(size_t group, Range kept);
  Status add_tokens(std::span<const Token> tokens);

 private:
  explicit Picker(std::shared_ptr<Holding> holding) : holding_(std::move(holding)) {}

  // These need the ledger's lock.
  static Result<uint64_t> count_gaps(const PageTable& table, std::span<const uint32_t> pages);
  Status check_length(const PageTable& table, uint64_t page_count) const;
  Status check_can_share(const PageTable& table, uint64_t ordinal, uint32_t page) const;
  void resize(PageTable& table, uint64_t page_count) const noexcept;

  Status append(PageTable& table, std::span<const uint32_t> pages);
  void scrub(const PageTable& table, Range ordinals, Stream stream);

  std::shared_ptr<Holding> holding_;
};

}  // namespace kvsafe
