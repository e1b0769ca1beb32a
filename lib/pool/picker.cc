#include "pool/picker.h"

#include <algorithm>

#include "pool/pool.h"
#include "pool/reservation.h"

namespace kvsafe {
namespace {

constexpr auto kNoPage = PageIndex{KVSAFE_NO_PAGE};

// A state's page stands for more positions than a request has.
uint64_t end_of_page(const Group& group, uint64_t ordinal) {
  return group.is_state ? 1 : (ordinal + 1) * group.page_tokens;
}

void extend_runs(std::vector<OwnerRun>& runs, Owner owner, uint64_t end) {
  if (runs.empty() || runs.back().owner != owner) runs.push_back({owner, end});
  runs.back().end = end;
}

}  // namespace

Result<Picker> Picker::of(const Lease& lease) {
  if (lease.pool().host_picks_pages()) return Picker(lease.holding_);
  return fail(Code::kInvalidState, "this pool picks its own pages; make it with host_picks_pages");
}

Status Picker::add(size_t group, std::span<const uint32_t> pages, Lease::Writer writer,
                   Stream stream) {
  PageTable& table = holding_->tables_.at(group);
  std::unique_lock lock(holding_->ledger_.mutex);
  const Range held = table.held_ordinals();
  KVSAFE_TRY(append(table, pages));
  const Range added = table.held_ordinals().intersect({held.end, UINT64_MAX});
  lock.unlock();
  if (writer == Lease::Writer::kTransfer || added.empty()) return {};
  try {
    scrub(table, added, stream);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): their first write zeroes them.
  }
  return {};
}

Status Picker::append(PageTable& table, std::span<const uint32_t> pages) {
  const uint64_t first = table.pages.size();
  KVSAFE_TRY(check_length(table, first + pages.size()));
  KVSAFE_ASSIGN(const uint64_t gap_count, count_gaps(table, pages));
  if (gap_count > 0 && !table.held_ordinals().empty()) {
    return fail(Code::kInvalidArgument,
                "KVSAFE_NO_PAGE cannot follow entry {}, which the lease holds; trim that first",
                first - 1);
  }
  if (pages.empty()) return {};
  Lineage& lineage = *holding_->lineage_;
  lineage.reach(end_of_page(*table.group, first + pages.size() - 1));
  make_room_for(first + pages.size(), table.pages);
  Residents& residents = *table.residents;
  KVSAFE_TRY(residents.hold_free(pages.subspan(gap_count)));

  resize(table, first + pages.size());
  if (gap_count > 0) table.first_held = first + gap_count;
  for (uint64_t ordinal = first + gap_count; ordinal < table.pages.size(); ++ordinal) {
    table.pages[ordinal] = PageIndex{pages[ordinal - first]};
    residents.settle(table.pages[ordinal], {table.owner, static_cast<uint32_t>(ordinal), 0},
                     table.number, lineage, end_of_page(*table.group, ordinal));
  }
  return {};
}

// It reserves the pages, so that no write of this lease's can come before the zeros.
void Picker::scrub(const PageTable& table, Range ordinals, Stream stream) {
  const Group& group = *table.group;
  const auto pin = std::make_shared<Reservation>(holding_);
  std::unique_lock lock(holding_->ledger_.mutex);
  const Region region =
      group.region(group.positions_of(ordinals).intersect(table.held_positions()));
  if (!pin->hold_for_writing(region)) return;
  std::vector<Slots> foreign = holding_->resolve_foreign(region, pin);
  lock.unlock();
  if (foreign.empty()) return;
  Memory& memory = holding_->pool().memory();
  for (Slots& slots : foreign) memory.fill(std::move(slots), std::byte{0}, stream);
  memory.note_write(holding_, stream);
  lock.lock();
  const Range zeroed = memory.health() ? group.ordinals_of(region.positions) : Range{};
  for (const PageIndex page : std::span(table.pages).subspan(zeroed.begin, zeroed.size())) {
    table.residents->mark_clean(page);
  }
  pin->commit({});
}

Status Picker::share(size_t group, std::span<const uint32_t> pages) {
  Holding& holding = *holding_;
  PageTable& table = holding.tables_.at(group);
  const std::lock_guard lock(holding.ledger_.mutex);
  KVSAFE_TRY(check_length(table, pages.size()));
  KVSAFE_ASSIGN(const uint64_t gap_count, count_gaps(table, pages));
  if (gap_count > table.first_held && !table.held_ordinals().empty()) {
    return fail(Code::kInvalidArgument,
                "entry {} is held, and so cannot be KVSAFE_NO_PAGE; trim it", table.first_held);
  }
  const uint64_t first = std::max(gap_count, table.first_held);
  const auto is_new = [&](uint64_t ordinal) {
    return ordinal >= table.pages.size() || table.pages[ordinal] != PageIndex{pages[ordinal]};
  };

  Residents& residents = *table.residents;
  // A cached page has no tag. It gets an owner of its own, unlike any page that it replaces.
  const Owner reviver = holding.ledger_.new_owner();
  std::vector<OwnerRun> runs;
  std::list<Uses::Retired> replaced{{&table, {first, first}}};
  Coverage written = holding.writes_.written();
  for (uint64_t ordinal = first; ordinal < pages.size(); ++ordinal) {
    if (!is_new(ordinal)) continue;
    KVSAFE_TRY(check_can_share(table, ordinal, pages[ordinal]));
    const Region page = table.group->region(table.group->positions_of({ordinal, ordinal + 1}));
    if (ordinal < table.pages.size()) {
      KVSAFE_TRY(holding.uses_.check_none_is_open(page));
      replaced.front().pages.push_back(table.pages[ordinal]);
      replaced.front().ordinals.end = ordinal + 1;
    }
    written.add(page);
    for (uint64_t kept = runs.empty() ? first : runs.back().end; kept < ordinal; ++kept) {
      extend_runs(runs, table.owner_of(kept), kept + 1);
    }
    const PageIndex index{pages[ordinal]};
    extend_runs(runs, residents[index].is_cached ? reviver : table.set->tag(index).owner,
                ordinal + 1);
  }
  for (const OwnerRun& run : table.adopted) {
    if (runs.empty() || run.end > runs.back().end) extend_runs(runs, run.owner, run.end);
  }
  make_room_for(pages.size(), table.pages);

  resize(table, std::max(table.pages.size(), pages.size()));
  table.first_held = first;
  for (uint64_t ordinal = first; ordinal < pages.size(); ++ordinal) {
    if (!is_new(ordinal)) continue;
    table.pages[ordinal] = PageIndex{pages[ordinal]};
    residents.share(table.pages[ordinal], {reviver, static_cast<uint32_t>(ordinal),
                                           static_cast<uint32_t>(table.group->page_tokens)});
  }
  table.adopted = std::move(runs);
  holding.writes_.set_written(std::move(written));
  holding.uses_.retire(std::move(replaced));
  return {};
}

Status Picker::check_can_share(const PageTable& table, uint64_t ordinal, uint32_t page) const {
  const Residents& residents = *table.residents;
  KVSAFE_TRY(residents.check_is_usable(page));
  const Resident& resident = residents[PageIndex{page}];
  const auto refuse = [&](const char* why) {
    return fail(Code::kOwnership, "page {} cannot be entry {} of group {}'s table: {}", page,
                ordinal, table.number, why);
  };
  Lineage& lineage = *holding_->lineage_;
  if (table.group->is_state) return refuse("a state is never shared");
  if (resident.holder_count == 0 && !resident.is_cached) {
    return refuse("it is free, and holds no full page of a scope with a tenant");
  }
  if (!lineage.has_realm_of(*resident.segment)) {
    return refuse("it is another scope's, or the scope has no tenant");
  }
  if (resident.group != table.number || resident.ordinal != ordinal) {
    return refuse("it was claimed for another place");
  }
  if (!lineage.has_tokens_of(resident.segment, end_of_page(*table.group, ordinal))) {
    return refuse("the tokens up to its end differ, or are not all known");
  }
  // Nobody else will ever write a page that this lease left unfilled.
  const Tag& tag = table.set->tag(PageIndex{page});
  if (tag.owner == table.owner && tag.written != table.group->page_tokens) {
    return refuse("this lease gave it up unwritten");
  }
  return {};
}

Status Picker::trim(size_t group, Range kept) {
  Holding& holding = *holding_;
  PageTable& table = holding.tables_.at(group);
  const std::lock_guard lock(holding.ledger_.mutex);
  const Range held = table.held_ordinals();
  const uint64_t end = std::min(kept.end, held.end);
  const uint64_t first = std::max(kept.begin, held.begin);
  if (first > end) {
    return fail(Code::kInvalidArgument, "cannot keep entries [{}, {}) of a table that has [{}, {})",
                kept.begin, kept.end, held.begin, held.end);
  }
  if (first > 0 && table.group->window_tokens == 0) {
    return fail(Code::kInvalidArgument, "group {} has no window, so it needs its first pages",
                group);
  }
  const Region tail = table.group->region(table.group->positions_of({end, held.end}));
  if (holding.writes_.written().overlaps(tail)) {
    return fail(Code::kInvalidState, "some of {} are written; truncate the lease first",
                describe(tail));
  }
  KVSAFE_TRY(holding.uses_.check_none_is_open(tail));
  if (table.is_shared_from(end)) {
    return fail(Code::kInvalidState, "another lease waits for some of {}", describe(tail));
  }

  std::list<Uses::Retired> lost;
  for (const Range ordinals : {Range{held.begin, first}, Range{end, held.end}}) {
    const auto pages = std::span(table.pages).subspan(ordinals.begin, ordinals.size());
    lost.push_back({&table, ordinals, {pages.begin(), pages.end()}});
  }
  table.first_held = first;
  resize(table, end);
  holding.uses_.retire(std::move(lost));
  return {};
}

Status Picker::add_tokens(std::span<const Token> tokens) {
  const std::lock_guard lock(holding_->ledger_.mutex);
  Lineage& lineage = *holding_->lineage_;
  // A reply's last token needs no slot.
  KVSAFE_TRY(
      holding_->pool().limits().check_length("lease", lineage.token_count() + tokens.size() - 1));
  lineage.append(tokens);
  return {};
}

Result<uint64_t> Picker::count_gaps(const PageTable& table, std::span<const uint32_t> pages) {
  const uint64_t count =
      std::ranges::find_if(pages, [](uint32_t page) { return page != KVSAFE_NO_PAGE; }) -
      pages.begin();
  if (count == 0 || table.group->window_tokens != 0) return count;
  return fail(Code::kInvalidArgument, "group {} has no window, so no entry can be KVSAFE_NO_PAGE",
              table.number);
}

Status Picker::check_length(const PageTable& table, uint64_t page_count) const {
  if (page_count <= table.group->pages_for(holding_->pool().limits().max_positions())) return {};
  if (table.group->is_state) return fail(Code::kInvalidArgument, "a state has one page");
  return holding_->pool().limits().check_length("lease", page_count * table.group->page_tokens);
}

// There is room.
void Picker::resize(PageTable& table, uint64_t page_count) const noexcept {
  table.pages.resize(page_count, kNoPage);
  table.position_count =
      std::min(page_count * table.group->page_tokens, holding_->pool().limits().max_positions());
}

}  // namespace kvsafe
