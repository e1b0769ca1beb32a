#include "pool/holding.h"

#include <algorithm>

#include "base/invariant.h"
#include "pool/pool.h"

namespace kvsafe {
namespace {

Status check_clear_of(std::span<const Region> held, const Region& region) {
  for (const Region& other : held) {
    if (other.overlaps(region)) {
      return fail(Code::kInvalidState, "{} are still held by a write pin or a seal",
                  describe(other));
    }
  }
  return {};
}

}  // namespace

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
    tables_.push_back({&group, number, &ledger_.sets[layout_.set_of(number)], owner});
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
    if (ended_) ledger_.pages_quarantined -= private_page_count();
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
    Residents& residents = residents_of(table);
    for (const PageIndex page : std::span(table.pages).subspan(table.first_held)) {
      residents.let_go(page, table.group->page_tokens);
    }
  }
  lineage_.reset();  // Other leases have its segments too.
}

Hash128 Holding::binding() const {
  std::call_once(hashed_, [this] {
    const Scope& scope = prompt_->scope;
    Hasher hasher;
    hasher.add_number(pool_->format().hash.low).add_number(pool_->format().hash.high);
    hasher.add_field(scope.tenant).add_field(scope.adapter).add_field(scope.salt);
    hasher.add_field(scope.group);
    binding_ = hasher.add_field(std::as_bytes(std::span(prompt_->tokens))).finish();
  });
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
  written_.add(layout_.all_planes(tables_.front().held_positions()));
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
      ++ledger_.pages_allocated_total;
    }
    table.position_count = position_count;
  }
  return {};
}

Status Holding::truncate(uint64_t position_count) {
  const std::lock_guard lock(ledger_.mutex);
  for (const PageTable& table : tables_) KVSAFE_TRY(check_can_truncate(table, position_count));
  uint64_t kept_end = position_count;  // What such a write left must still be overwritten.
  for (const PageTable& table : tables_) {
    if (!has_abandoned_write_at(table, position_count)) continue;
    kept_end = std::max(kept_end, round_up(position_count, table.group->page_tokens));
  }
  written_.cut(position_count);
  continued_.cut(kept_end);
  for (const PageTable& table : tables_) {
    if (position_count >= table.position_count) continue;
    retag(table, table.held_ordinals().intersect(
                     table.group->ordinals_of({position_count, table.position_count})));
  }
  return {};
}

Status Holding::check_can_truncate(const PageTable& table, uint64_t position_count) const {
  const Region lost = table.group->region({position_count, UINT64_MAX});
  KVSAFE_TRY(check_no_open_use(lost));
  const auto refuse = [&](const char* why) {
    return fail(Code::kInvalidState, "cannot truncate to {} positions: in group {}, {}",
                position_count, table.number, why);
  };
  if (table.group->is_state && (written_.overlaps(lost) || continued_.overlaps(lost))) {
    return refuse("a state has taken in more");
  }
  if (!written_.overlaps(lost)) return {};
  const uint64_t first = position_count / table.group->page_tokens;
  if (first < table.first_held) return refuse("later pages have been given up");
  if ((!table.adopted.empty() && first < table.adopted.back().end) ||
      is_shared_from(table, first)) {
    return refuse("later pages are shared");
  }
  // Whatever was written in their place would be shared under those tokens.
  if (lineage_ && written_.overlaps(lost.at(lost.positions.intersect(
                      {prompt_->tokens.size(), lineage_->token_count()})))) {
    return refuse("later tokens of the reply have been added as final");
  }
  return {};
}

bool Holding::is_shared_from(const PageTable& table, uint64_t ordinal) const {
  return lineage_ &&
         std::ranges::any_of(std::span(table.pages).subspan(ordinal), [&](PageIndex page) {
           return residents_of(table)[page].holder_count > 1;
         });
}

// In the page that `position` is inside, if it does not start one.
bool Holding::has_abandoned_write_at(const PageTable& table, uint64_t position) const {
  const Group& group = *table.group;
  const Region page = group.region(group.positions_of(group.ordinals_of({position, position})));
  return !page.empty() && continued_.overlaps(page.at({written_.reach(page), page.positions.end}));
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
  invariant(written_.covers(layout_.page_region(ordinal)), "shared pages are written");
  make_room_for_one(shared_);
  page->owner_ = tables_.front().owner;
  for (const auto& table : tables_) page->pages_.push_back(table.pages[ordinal]);
  add_shared(std::move(page));
  if (ended_) ledger_.pages_quarantined -= tables_.size();
  return {};
}

void Holding::add_shared(std::shared_ptr<SharedPage> page) noexcept {
  page->hold();
  shared_.push_back(std::move(page));
}

uint64_t Holding::readable_count() const {
  const std::lock_guard lock(ledger_.mutex);
  return written_.reach(layout_.all_planes({}));
}

void Holding::end() noexcept {
  const std::lock_guard lock(ledger_.mutex);
  ended_ = true;
  if (!lineage_) {
    ledger_.pages_quarantined += private_page_count();
    return;
  }
  for (const PageTable& table : tables_) {
    Residents& residents = residents_of(table);
    for (const PageIndex page : std::span(table.pages).subspan(table.first_held)) {
      residents.give_up(page);
    }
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

Holding::UseId Holding::begin_use(const Region& region, bool is_open) {
  const std::lock_guard lock(ledger_.mutex);
  return uses_.emplace_hint(uses_.end(), UseId{++last_use_}, Use{region, is_open})->first;
}

void Holding::close_use(UseId use, const Region& reserved) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  unreserve(reserved);
  uses_.find(use)->second.is_open = false;
}

void Holding::end_use(UseId use, const Region& reserved) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  unreserve(reserved);
  if (uses_.erase(use) == 0) return;
  for (auto next = retired_.end(); next != retired_.begin() && std::prev(next)->last_use >= use;) {
    if (free_if_unused(*--next)) next = retired_.erase(next);
  }
}

void Holding::retire(std::list<Retired> given_up) noexcept {
  given_up.remove_if([](const Retired& retired) { return retired.pages.empty(); });
  for (Retired& retired : given_up) {
    retired.last_use = UseId{last_use_};
    for (const PageIndex page : retired.pages) residents_of(tables_[retired.group]).give_up(page);
  }
  given_up.remove_if([&](const Retired& retired) { return free_if_unused(retired); });
  retired_.splice(retired_.end(), given_up);
}

bool Holding::free_if_unused(const Retired& retired) noexcept {
  const PageTable& table = tables_[retired.group];
  const Region region = table.group->region(table.group->positions_of(retired.ordinals));
  if (std::any_of(uses_.begin(), uses_.upper_bound(retired.last_use),
                  [&](const auto& use) { return use.second.region.overlaps(region); })) {
    return false;
  }
  for (const PageIndex page : retired.pages) {
    residents_of(table).let_go(page, table.group->page_tokens);
  }
  return true;
}

Status Holding::check_writable(const Region& region, uint64_t first_end) const {
  const std::lock_guard lock(ledger_.mutex);
  KVSAFE_TRY(check_bounds(region));
  if (written_.overlaps(region)) {
    return fail(Code::kInvalidState, "some of {} are already written", describe(region));
  }
  // A page fills from its first slot, so that one count in its tag says what may be read.
  const Group& group = layout_.group_of(region);
  const uint64_t begin = region.positions.begin;
  const Range continued = group.positions_of(group.ordinals_of({begin, begin}));
  if (!written_.covers(region.at({continued.begin, begin}))) {
    return fail(Code::kInvalidState, "{} neither start a page nor follow a written slot",
                describe(region));
  }
  KVSAFE_TRY(check_clear_of(reserved_, region));
  KVSAFE_TRY(check_clear_of(sealed_tails_, region));
  if (continued.empty()) return {};
  if (group.is_state && continued_.overlaps(region)) {
    return fail(Code::kInvalidState, "{} follow an abandoned write, so their state is lost",
                describe(region));
  }
  // This page will not be zeroed, so what an abandoned write left in it must be overwritten.
  if (continued_.overlaps(region.at({first_end, continued.end}))) {
    return fail(Code::kInvalidState,
                "{} stop short of an abandoned write, whose bytes would stay in the page's tail",
                describe(region));
  }
  return {};
}

Status Holding::reserve_for_writing(const Region& region, uint64_t first_end) {
  const std::lock_guard lock(ledger_.mutex);
  KVSAFE_TRY(check_writable(region, first_end));
  make_room_for_one(reserved_);
  const Group& group = layout_.group_of(region);
  const auto [begin, end] = region.positions;
  const Range continued = group.positions_of(group.ordinals_of({begin, begin}));
  continued_.add(region.at(continued.intersect({0, end})));
  reserved_.push_back(region);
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
  if (!written_.covers(region)) {
    return fail(Code::kInvalidState, "cannot seal {}: position {} is not written yet",
                describe(region), written_.reach(region));
  }
  KVSAFE_TRY(check_adopted_are_written(region));
  // Written slots never change under a seal. But an opaque page is hashed whole, so nor may its
  // tail.
  const Group& group = layout_.group_of(region);
  const uint64_t end = region.positions.end;
  const Region tail = region.at({end, round_up(end, group.page_tokens)});
  if (tail.empty() || !layout_.has_opaque(region.planes)) return Region{};
  if (group.is_state && (written_.overlaps(tail) || continued_.overlaps(tail))) {
    return fail(Code::kInvalidState, "cannot seal {}: the state has taken in more",
                describe(region));
  }
  KVSAFE_TRY(check_clear_of(reserved_, tail));
  sealed_tails_.push_back(tail);
  return tail;
}

// A host can share a page that its writer has yet to fill.
Status Holding::check_adopted_are_written(const Region& region) const {
  const Range spanned = layout_.groups_in(region);
  for (const PageTable& table : std::span(tables_).subspan(spanned.begin, spanned.size())) {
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
  std::erase(reserved_, region);
  const auto tail = std::ranges::find(sealed_tails_, region);
  if (tail != sealed_tails_.end()) sealed_tails_.erase(tail);
}

void Holding::mark_written(const Region& region) {
  if (region.empty()) return;
  const Range spanned = layout_.groups_in(region);
  const Range ordinals = layout_.group_of(region).ordinals_of(region.positions);
  const std::lock_guard lock(ledger_.mutex);
  written_.add(region);
  for (uint64_t group = spanned.begin; group < spanned.end; ++group)
    retag(tables_[group], ordinals);
}

void Holding::forget_attempts(uint64_t position) noexcept {
  const std::lock_guard lock(ledger_.mutex);
  continued_.cut(position);
}

// A tag counts the slots that are written in every plane and shard of its group.
void Holding::retag(const PageTable& table, Range ordinals) noexcept {
  const Group& group = *table.group;
  if (group.planes.empty()) return;
  uint64_t reach = 0;
  for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
    const Range page = group.positions_of({ordinal, ordinal + 1});
    if (reach < page.end) reach = written_.reach(group.region(page));
    table.set->change_tag(table.pages[ordinal]).written =
        static_cast<uint32_t>(std::min(reach, page.end) - page.begin);
    if (lineage_ && reach > page.begin) residents_of(table).mark_clean(table.pages[ordinal]);
  }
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
  invariant(reserved_.empty() && !written_.overlaps(kAnyRegion), "only unwritten pages are filled");
  blank_ = value;
}

Slots Holding::resolve(const Region& region, Pin pin) const {
  const Group& group = layout_.group_of(region);
  const Range ordinals = group.ordinals_of(region.positions);
  const Range spanned = layout_.groups_in(region);
  Slots slots{std::move(pin), &layout_, region, PageList(tables_.size(), ordinals.size())};
  const std::lock_guard lock(ledger_.mutex);
  for (const PageTable& table : std::span(tables_).subspan(spanned.begin, spanned.size())) {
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
  const Range spanned = layout_.groups_in(region);
  for (const PageTable& table : std::span(tables_).subspan(spanned.begin, spanned.size())) {
    const Group& group = *table.group;
    const uint64_t end = group.pages_for(region.positions.end);
    for (uint64_t first = group.pages_for(region.positions.begin); first < end;) {
      Range run{first, first};
      while (run.end < end && residents_of(table)[table.pages[run.end]].is_foreign) ++run.end;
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
  const Range spanned = layout_.groups_in(region);
  for (const PageTable& table : std::span(tables_).subspan(spanned.begin, spanned.size())) {
    if (table.held_positions().contains(region.positions)) continue;
    return fail(Code::kInvalidArgument, "{} are not within the lease's {}", describe(region),
                describe(table.group->region(table.held_positions())));
  }
  return {};
}

Status Holding::check_no_open_use(const Region& region) const {
  for (const auto& [id, use] : uses_) {
    if (use.is_open) KVSAFE_TRY(check_clear_of({&use.region, 1}, region));
  }
  return {};
}

Residents& Holding::residents_of(const PageTable& table) const {
  return ledger_.residents[layout_.set_of(table.number)];
}

uint64_t Holding::private_page_count() const {
  uint64_t count = 0;
  for (const PageTable& table : tables_) count += table.pages.size() - shared_.size();
  return count;
}

}  // namespace kvsafe
