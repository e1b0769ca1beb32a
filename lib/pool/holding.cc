#include "pool/holding.h"

#include <algorithm>

#include "base/invariant.h"
#include "pool/manifest.h"
#include "pool/pool.h"

namespace kvsafe {

Holding::Holding(std::shared_ptr<Pool> pool, std::shared_ptr<const Prompt> prompt)
    : pool_(std::move(pool)),
      prompt_(std::move(prompt)),
      layout_(pool_->layout()),
      ledger_(pool_->ledger_) {
  if (pool_->host_picks_pages()) lineage_.emplace(*prompt_);
  tables_.reserve(layout_.groups().size());
  const std::lock_guard lock(ledger_.mutex);
  Owner owner = ledger_.new_owner();
  for (const Group& group : layout_.groups()) {
    const size_t number = tables_.size();
    // Overlaid groups share their tags, so each needs an owner of its own.
    if (number > 0 && layout_.is_overlaid()) owner = ledger_.new_owner();
    const size_t set = layout_.set_of(number);
    tables_.push_back(
        {&group, number, &ledger_.sets[set], lineage_ ? &ledger_.residents[set] : nullptr, owner});
  }
}

Holding::~Holding() {
  if (lineage_) {
    free_picked_pages();
    return;
  }
  if (tables_.back().pages.empty()) return;
  {
    const std::lock_guard lock(ledger_.mutex);
    if (ended_) ledger_.counts.quarantined -= private_page_count();
    for (const PageTable& table : tables_) {
      // Backwards, so that the next lease gets them in order and can read them as one run.
      for (size_t ordinal = table.pages.size(); ordinal-- > shared_.size();) {
        table.set->give_back(table.pages[ordinal], table.owner);
      }
    }
    // Backwards too: a page is of no use without those before it, so it is evicted before them.
    for (size_t ordinal = shared_.size(); ordinal-- > 0;) shared_[ordinal]->let_go();
  }
  while (!shared_.empty()) shared_.pop_back();
  ledger_.announce_freed();
}

void Holding::free_picked_pages() noexcept {
  const std::lock_guard lock(ledger_.mutex);
  for (const PageTable& table : tables_) {
    for (const PageIndex page : table.held_pages()) {
      table.residents->let_go(page, table.group->page_tokens);
    }
  }
  lineage_.reset();  // Other leases have its segments too.
}

Hash128 Holding::binding() const {
  std::call_once(hashed_, [this] { binding_ = binding_of(pool_->format().hash, *prompt_); });
  return binding_;
}

void Holding::expect_reply(uint64_t token_count) {
  reply_.reserve(token_count);
  const std::lock_guard lock(ledger_.mutex);
  for (auto& table : tables_) {
    table.pages.reserve(divide_up(prompt_->tokens.size() + token_count, layout_.page_tokens()));
  }
}

std::vector<Token> Holding::tokens_of_page(uint64_t ordinal) const {
  const std::vector<Token>& prompt = prompt_->tokens;
  const Range page = layout_.page_region(ordinal).positions;
  if (page.end > prompt.size() + reply_.size()) return {};
  std::vector<Token> tokens;
  tokens.reserve(page.size());
  for (uint64_t position = page.begin; position < page.end; ++position) {
    tokens.push_back(position < prompt.size() ? prompt[position]
                                              : reply_[position - prompt.size()]);
  }
  return tokens;
}

// The cache has compared the same things, but this does not rest on that.
Status Holding::adopt(const SharedPages& prefix) {
  if (prefix.empty()) return {};
  shared_.reserve(prefix.size());
  for (auto& table : tables_) table.pages.reserve(prefix.size());
  const std::lock_guard lock(ledger_.mutex);
  std::vector<OwnerRun> runs;
  for (const auto& page : prefix) {
    if (page->pool_ != pool_) return fail(Code::kOwnership, "a shared page is of another pool");
    KVSAFE_TRY(check_is_next(*page->record().label));
    if (runs.empty() || runs.back().owner != page->owner_) runs.push_back({page->owner_, 0});
    for (PageTable& table : tables_) table.pages.push_back(page->pages_[table.number]);
    add_shared(page);
    runs.back().end = shared_.size();
  }
  for (PageTable& table : tables_) {
    table.adopted = runs;
    table.position_count = shared_.size() * layout_.page_tokens();
  }
  writes_.add_written(layout_.all_planes(tables_.front().held_positions()));
  return {};
}

Status Holding::grow(uint64_t position_count) {
  KVSAFE_TRY(pool_->limits().check_length("lease", position_count));
  const std::lock_guard lock(ledger_.mutex);
  if (lineage_) return fail(Code::kInvalidState, "this pool's host picks the pages; add them");
  if (ended_) return fail(Code::kInvalidState, "the lease has ended");
  if (position_count <= tables_.front().position_count) return {};
  for (PageTable& table : tables_) {
    const uint64_t wanted = table.group->pages_for(position_count);
    const uint64_t added = wanted - table.pages.size();
    if (const uint64_t free = table.set->free_count(); free < added) {
      return fail(Code::kPoolFull, "{} pages are needed, but {} of {} are free; retry later", added,
                  free, table.group->page_count);
    }
    make_room_for(wanted, table.pages);  // Nothing may fail once the first page is taken.
  }
  for (PageTable& table : tables_) {
    while (table.pages.size() * table.group->page_tokens < position_count) {
      table.pages.push_back(table.set->take(table.owner, table.pages.size()));
      ++ledger_.counts.allocated_total;
    }
    table.position_count = position_count;
  }
  return {};
}

Status Holding::truncate(uint64_t position_count) {
  const std::lock_guard lock(ledger_.mutex);
  for (const PageTable& table : tables_) KVSAFE_TRY(check_can_truncate(table, position_count));
  writes_.truncate(layout_.groups(), position_count);
  for (PageTable& table : tables_) {
    if (position_count >= table.position_count) continue;
    const Range lost = table.group->ordinals_of({position_count, table.position_count});
    table.retag(table.held_ordinals().intersect(lost), writes_.written());
  }
  return {};
}

Status Holding::check_can_truncate(const PageTable& table, uint64_t position_count) const {
  const Region lost = table.group->region({position_count, UINT64_MAX});
  KVSAFE_TRY(uses_.check_none_is_open(lost));
  const auto refuse = [&](const char* why) {
    return fail(Code::kInvalidState, "cannot truncate to {} positions: in group {}, {}",
                position_count, table.number, why);
  };
  if (table.group->is_state && writes_.has_touched(lost)) {
    return refuse("a state has taken in more");
  }
  if (!writes_.written().overlaps(lost)) return {};
  const uint64_t first = position_count / table.group->page_tokens;
  if (first < table.first_held) return refuse("later pages have been given up");
  if ((!table.adopted.empty() && first < table.adopted.back().end) || table.is_shared_from(first)) {
    return refuse("later pages are shared");
  }
  // Whatever was written in their place would be shared under those tokens.
  if (lineage_ && writes_.written().overlaps(lost.at(lost.positions.intersect(
                      {prompt_->tokens.size(), lineage_->token_count()})))) {
    return refuse("later tokens of the reply have been added as final");
  }
  return {};
}

Status Holding::check_is_next(const Label& label) const {
  const std::optional<Realm> realm = Realm::of(*prompt_);
  const LabelId last = shared_.empty() ? LabelId::kNone : shared_.back()->record().label->id;
  if (realm && label.continues(*realm, last, tokens_of_page(shared_.size()))) return {};
  return fail(Code::kOwnership,
              "cache entry {} is not of this request's scope and tokens, as entry {} of its table",
              static_cast<uint64_t>(label.id), shared_.size());
}

Status Holding::share_next(PageRecord record) {
  KVSAFE_TRY(check_is_next(*record.label));
  const uint64_t ordinal = shared_.size();
  auto page = std::make_shared<SharedPage>(pool_, ordinal, std::move(record));
  const std::lock_guard lock(ledger_.mutex);
  invariant(writes_.written().covers(layout_.page_region(ordinal)), "shared pages are written");
  make_room_for_one(shared_);
  page->owner_ = tables_.front().owner;
  for (const auto& table : tables_) page->pages_.push_back(table.pages[ordinal]);
  add_shared(std::move(page));
  if (ended_) ledger_.counts.quarantined -= tables_.size();
  return {};
}

void Holding::add_shared(std::shared_ptr<SharedPage> page) noexcept {
  page->hold();
  shared_.push_back(std::move(page));
}

uint64_t Holding::readable_count() const {
  const std::lock_guard lock(ledger_.mutex);
  return writes_.written().reach(layout_.all_planes({}));
}

void Holding::end() noexcept {
  const std::lock_guard lock(ledger_.mutex);
  ended_ = true;
  if (!lineage_) {
    ledger_.counts.quarantined += private_page_count();
    return;
  }
  for (const PageTable& table : tables_) {
    for (const PageIndex page : table.held_pages()) table.residents->give_up(page);
  }
}

uint64_t Holding::position_count() const {
  const std::lock_guard lock(ledger_.mutex);
  return tables_.front().position_count;
}

uint64_t Holding::page_count(size_t group) const {
  const std::lock_guard lock(ledger_.mutex);
  return tables_.at(group).pages.size();
}

uint64_t Holding::expected_page_count() const {
  const std::lock_guard lock(ledger_.mutex);
  return tables_.front().pages.capacity();
}

void Holding::append_pages(size_t group, Range ordinals, std::vector<uint32_t>& table) const {
  const std::lock_guard lock(ledger_.mutex);
  const PageTable& own = tables_.at(group);
  invariant(ordinals.end <= own.pages.size(), "the pages are held");
  for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
    table.push_back(ordinal < own.first_held ? KVSAFE_NO_PAGE
                                             : static_cast<uint32_t>(own.pages[ordinal]));
  }
}

Status Holding::check(size_t group, std::span<const uint32_t> table, uint64_t readable,
                      const ComingWrites* coming) const {
  const std::lock_guard lock(ledger_.mutex);
  const PageTable& own = tables_.at(group);
  KVSAFE_TRY(own.check(table, readable, coming));
  return lineage_ ? own.check_is_current(table, readable) : Status();
}

Range Holding::expect(size_t group, std::vector<OwnerRun>& owners) const {
  const std::lock_guard lock(ledger_.mutex);
  const PageTable& table = tables_.at(group);
  owners.insert(owners.end(), table.adopted.begin(), table.adopted.end());
  owners.push_back({table.owner, UINT64_MAX});
  return table.held_ordinals();
}

Status Holding::check_holds(const Region& region) const {
  const std::lock_guard lock(ledger_.mutex);
  return check_bounds(region);
}

Pin Holding::writers() const {
  const std::lock_guard lock(ledger_.mutex);
  const auto has_adopted = [](const PageTable& table) { return !table.adopted.empty(); };
  return lineage_ && std::ranges::any_of(tables_, has_adopted) ? nullptr : shared_from_this();
}

Uses::Id Holding::begin_use(const Region& region, bool is_open) {
  const std::lock_guard lock(ledger_.mutex);
  return uses_.begin(region, is_open);
}

void Holding::close_use(Uses::Id use, const Region& reserved) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  writes_.unreserve(reserved);
  uses_.close(use);
}

void Holding::end_use(Uses::Id use, const Region& reserved) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  writes_.unreserve(reserved);
  uses_.end(use);
}

Status Holding::check_writable(const Region& region, uint64_t first_end) const {
  const std::lock_guard lock(ledger_.mutex);
  KVSAFE_TRY(check_bounds(region));
  return writes_.check_writable(layout_.group_of(region), region, first_end);
}

Status Holding::reserve_for_writing(const Region& region, uint64_t first_end) {
  const std::lock_guard lock(ledger_.mutex);
  KVSAFE_TRY(check_writable(region, first_end));
  writes_.reserve(layout_.group_of(region), region);
  return {};
}

Result<Region> Holding::reserve_for_sealing(const Region& region) {
  const std::lock_guard lock(ledger_.mutex);
  KVSAFE_TRY(check_bounds(region));
  if (region.positions.end > prompt_->tokens.size() + reply_.size()) {
    return fail(Code::kInvalidArgument,
                "cannot seal {}: checksums are bound to the prompt, which has {} tokens",
                describe(region), prompt_->tokens.size());
  }
  if (!writes_.written().covers(region)) {
    return fail(Code::kInvalidState, "cannot seal {}: position {} is not written yet",
                describe(region), writes_.written().reach(region));
  }
  KVSAFE_TRY(check_adopted_are_written(region));
  // Written slots never change under a seal. But an opaque page is hashed whole, so nor may its
  // tail.
  const Group& group = layout_.group_of(region);
  const uint64_t end = region.positions.end;
  const Region tail = region.at({end, round_up(end, group.page_tokens)});
  if (tail.empty() || !layout_.has_opaque(region.planes)) return Region{};
  if (group.is_state && writes_.has_touched(tail)) {
    return fail(Code::kInvalidState, "cannot seal {}: the state has taken in more",
                describe(region));
  }
  KVSAFE_TRY(writes_.reserve_tail(tail));
  return tail;
}

// A host can share a page that its writer has yet to fill.
Status Holding::check_adopted_are_written(const Region& region) const {
  for (const PageTable& table : tables_in(region)) {
    if (!lineage_ || table.adopted.empty()) continue;
    const Range ordinals =
        table.group->ordinals_of(region.positions).intersect({0, table.adopted.back().end});
    for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
      const Tag& tag = table.set->tag(table.pages[ordinal]);
      if (tag.owner == table.owner || tag.written == table.group->page_tokens) continue;
      return fail(Code::kInvalidState, "cannot seal {}: shared page {} is not written yet",
                  describe(region), static_cast<uint32_t>(table.pages[ordinal]));
    }
  }
  return {};
}

void Holding::unreserve(const Region& region) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  writes_.unreserve(region);
}

void Holding::mark_written(const Region& region) {
  if (region.empty()) return;
  const Range spanned = layout_.groups_in(region);
  const Range ordinals = layout_.group_of(region).ordinals_of(region.positions);
  const std::lock_guard lock(ledger_.mutex);
  writes_.add_written(region);
  for (uint64_t group = spanned.begin; group < spanned.end; ++group) {
    tables_[group].retag(ordinals, writes_.written());
  }
}

void Holding::forget_attempts(uint64_t position) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  writes_.forget_attempts(position);
}

Range Holding::unfilled_page(const Region& region) const {
  const Range positions = region.positions;
  const uint64_t page_tokens = layout_.group_of(region).page_tokens;
  const uint64_t last_page = round_down(positions.end, page_tokens);
  if (last_page == positions.end || last_page < positions.begin) return {};
  return {last_page, last_page + page_tokens};
}

std::byte Holding::blank() const {
  const std::lock_guard lock(ledger_.mutex);
  return blank_;
}

void Holding::set_blank(std::byte value) {
  const std::lock_guard lock(ledger_.mutex);
  invariant(!writes_.has_writer() && !writes_.written().overlaps(kAnyRegion),
            "only unwritten pages are filled");
  blank_ = value;
}

Slots Holding::resolve(const Region& region, Pin pin) const {
  const Group& group = layout_.group_of(region);
  const Range ordinals = group.ordinals_of(region.positions);
  Slots slots{std::move(pin), &layout_, region, PageList(tables_.size(), ordinals.size())};
  const std::lock_guard lock(ledger_.mutex);
  for (const PageTable& table : tables_in(region)) {
    invariant(
        region.positions.begin % group.block_tokens == 0 && ordinals.end <= table.pages.size(),
        "slots start a block, within their lease");
    std::ranges::copy(std::span(table.pages).subspan(ordinals.begin, ordinals.size()),
                      slots.pages[table.number].begin());
  }
  return slots;
}

std::vector<Slots> Holding::resolve_foreign(const Region& region, const Pin& pin) const {
  std::vector<Slots> found;
  const std::lock_guard lock(ledger_.mutex);
  if (!lineage_ || region.empty()) return found;
  for (const PageTable& table : tables_in(region)) {
    const Group& group = *table.group;
    const uint64_t end = group.pages_for(region.positions.end);
    for (uint64_t first = group.pages_for(region.positions.begin); first < end;) {
      Range run{first, first};
      while (run.end < end && (*table.residents)[table.pages[run.end]].is_foreign) ++run.end;
      const Region part =
          group.region(group.positions_of(run)).intersect(region.at({0, UINT64_MAX}));
      if (!part.empty()) found.push_back(resolve(part, pin));
      first = run.end + 1;
    }
  }
  return found;
}

Status Holding::check_bounds(const Region& region) const {
  KVSAFE_TRY(layout_.check_held(region));
  for (const PageTable& table : tables_in(region)) {
    if (table.held_positions().contains(region.positions)) continue;
    return fail(Code::kInvalidArgument, "{} are not within the lease's {}", describe(region),
                describe(table.group->region(table.held_positions())));
  }
  return {};
}

std::span<const PageTable> Holding::tables_in(const Region& region) const {
  const Range spanned = layout_.groups_in(region);
  return std::span(tables_).subspan(spanned.begin, spanned.size());
}

uint64_t Holding::private_page_count() const {
  uint64_t count = 0;
  for (const PageTable& table : tables_) count += table.pages.size() - shared_.size();
  return count;
}

}  // namespace kvsafe
