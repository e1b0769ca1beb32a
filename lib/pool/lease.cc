#include "pool/lease.h"

#include <optional>

#include "pool/pool.h"
#include "pool/reservation.h"

namespace kvsafe {

const Region& WritePin::region() const { return reservation_->region(); }

Pin WritePin::share() const { return reservation_; }

Pin WritePin::lease_pin() const { return reservation_->holding().shared_from_this(); }

void WritePin::advance(Range planes) {
  Region part = region();
  part.planes = part.planes.intersect(planes);
  reservation_->holding().mark_written(part);
}

void WritePin::commit() && {
  reservation_->commit(region());
  reservation_.reset();
}

Lease& Lease::operator=(Lease other) noexcept {
  std::swap(holding_, other.holding_);
  return *this;
}

Lease::~Lease() {
  if (holding_) holding_->end();
}

Pool& Lease::pool() const { return holding_->pool(); }
const Prompt& Lease::prompt() const { return holding_->prompt(); }
Hash128 Lease::binding() const { return holding_->binding(); }
Status Lease::grow(uint64_t position_count) { return holding_->grow(position_count); }
Status Lease::truncate(uint64_t position_count) { return holding_->truncate(position_count); }
void Lease::expect_reply(uint64_t token_count) { holding_->expect_reply(token_count); }
void Lease::extend(Token token) { holding_->extend(token); }
std::span<const Token> Lease::reply() const { return holding_->reply(); }
uint64_t Lease::position_count() const { return holding_->position_count(); }
uint64_t Lease::page_count(size_t group) const { return holding_->page_count(group); }
uint64_t Lease::expected_page_count() const { return holding_->expected_page_count(); }
Status Lease::check_holds(const Region& region) const { return holding_->check_holds(region); }
Pin Lease::writers() const { return holding_->writers(); }
uint64_t Lease::pin_count() const { return holding_.use_count() - 1; }

// Only a host that picks pages can give some up while the lease goes on.
Pin Lease::pin() const {
  if (!pool().host_picks_pages()) return holding_;
  auto reservation = std::make_shared<Reservation>(holding_);
  reservation->hold_for_reading();
  return {std::move(reservation), holding_.get()};
}

Range Lease::expect(size_t group, std::vector<OwnerRun>& owners) const {
  return holding_->expect(group, owners);
}

void Lease::append_pages(size_t group, Range ordinals, std::vector<uint32_t>& table) const {
  holding_->append_pages(group, ordinals, table);
}

Status Lease::check(size_t group, std::span<const uint32_t> table, uint64_t readable,
                    const ComingWrites* coming) const {
  return holding_->check(group, table, readable, coming);
}

// Neighbouring pages differ. Keys that were all alike would get equal weights under any pattern,
// and so hide a kernel that never writes them.
void Lease::fill(Range ordinals, std::byte pattern) {
  holding_->set_blank(pattern);
  const Layout& layout = pool().layout();
  for (uint64_t ordinal = ordinals.begin; ordinal < ordinals.end; ++ordinal) {
    const auto value = static_cast<std::byte>(std::to_integer<uint64_t>(pattern) + ordinal % 3);
    pool().memory().fill(holding_->resolve(layout.page_region(ordinal), pin()), value, nullptr);
  }
}

Result<WritePin> Lease::begin_write(const Region& region, Stream stream, Writer writer) {
  auto reservation = std::make_shared<Reservation>(holding_);
  auto lock = pool().lock_ledger();
  KVSAFE_TRY(check_holds(region));
  std::vector<Slots> foreign;
  if (writer == Writer::kKernel) foreign = holding_->resolve_foreign(region, reservation);
  std::optional<Slots> unfilled;
  if (const Range page = holding_->unfilled_page(region); !page.empty()) {
    unfilled = holding_->resolve(region.at(page), reservation);
  }
  KVSAFE_TRY(reservation->hold_for_writing(region));
  lock.unlock();

  // Whatever zeroes these pages, or wrote slots that were since truncated, must not come later.
  Memory& memory = pool().memory();
  memory.follow_writes(holding_, stream);
  for (Slots& slots : foreign) memory.fill(std::move(slots), std::byte{0}, stream);
  if (unfilled) memory.fill(std::move(*unfilled), holding_->blank(), stream);
  return WritePin(std::move(reservation));
}

Result<Appender> Lease::begin_appending(uint64_t position) {
  const Region rest = pool().layout().all_planes({position, holding_->position_count()});
  KVSAFE_TRY(holding_->reserve_for_writing(rest, position + 1));
  return Appender(holding_, rest);
}

}  // namespace kvsafe
