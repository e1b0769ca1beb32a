#include "pool/arrival.h"

#include <algorithm>

#include "base/invariant.h"
#include "pool/pool.h"
#include "pool/reservation.h"

namespace kvsafe {

Arrival::Part::~Part() {
  // Short enough to need no allocation.
  if (arrival_ && has_begun_) end(fail(Error{Code::kCancelled, "it was dropped"}));
}

uint64_t Arrival::Part::size_bytes() const { return arrival_->pool().layout().bytes_in(region_); }

Status Arrival::Part::begin() {
  if (has_begun_) return {};
  const std::lock_guard lock(arrival_->mutex_);
  if (arrival_->is_taken(region_)) {
    return fail(Code::kIntegrity, "some of {} come twice", describe(region_));
  }
  arrival_->running_.push_back(region_);
  has_begun_ = true;
  return {};
}

void Arrival::Part::end(const Status& result) noexcept {
  const std::shared_ptr<Arrival> arrival = std::move(arrival_);
  const std::lock_guard lock(arrival->mutex_);
  if (has_begun_) std::erase(arrival->running_, region_);
  if (!result && arrival->failure_) arrival->failure_ = fail(result.error());
}

Result<std::shared_ptr<Arrival>> Arrival::begin(Lease& lease, const Region& region, Stream stream) {
  std::shared_ptr<Arrival> arrival(new Arrival);
  KVSAFE_ASSIGN(WritePin pin, lease.begin_write(region, stream, Lease::Writer::kTransfer));
  arrival->reservation_ = std::move(pin.reservation_);
  arrival->region_ = region;
  // Of its tail's zeros. Whatever lands there follows the pool's own stream in any case.
  if (stream) lease.pool().memory().note_write(arrival->lease_pin(), stream);
  return arrival;
}

Arrival::~Arrival() {
  if (is_committed_ || !reservation_) return;
  try {
    Holding& holding = reservation_->holding();
    for (Slots& slots : holding.resolve_foreign(region_, reservation_)) {
      pool().memory().fill(std::move(slots), std::byte{0}, nullptr);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): out of memory. The first write zeroes them.
  }
}

Pool& Arrival::pool() const { return reservation_->holding().pool(); }

Hash128 Arrival::binding() const { return reservation_->holding().binding(); }

Pin Arrival::lease_pin() const { return reservation_->holding().shared_from_this(); }

bool Arrival::is_taken(const Region& part) const {
  return verified_.overlaps(part) || handed_out_.overlaps(part) ||
         std::ranges::any_of(running_, [&](const Region& other) { return other.overlaps(part); });
}

Slots Arrival::destination(const Region& part) {
  const std::lock_guard lock(mutex_);
  invariant(region_.contains(part) && !handed_out_.overlaps(part), "a block is received once");
  handed_out_.add(part);
  return reservation_->holding().resolve(part, reservation_);
}

void Arrival::verify(Manifest manifest, Stream stream, Completion<> done) {
  if (!is_whole_blocks(pool().layout(), manifest.region, region_)) {
    return done(fail(Code::kIntegrity, "the manifest is for {}, but {} are expected",
                     describe(manifest.region), describe(region_)));
  }
  Slots slots = reservation_->holding().resolve(manifest.region, reservation_);
  pool().memory().digest(
      std::move(slots), stream,
      [self = shared_from_this(), manifest = std::move(manifest),
       done = std::move(done)](Result<std::vector<uint64_t>> digests) mutable {
        Status verdict =
            digests ? self->judge(manifest, std::move(*digests)) : fail(digests.error());
        self.reset();  // Whoever hears of a failure may want the slots back at once.
        done(std::move(verdict));
      });
}

Status Arrival::judge(const Manifest& theirs, std::vector<uint64_t> digests) {
  {
    const std::lock_guard lock(mutex_);
    landed_.add(theirs.region);
  }
  return compare(theirs, std::move(digests));
}

Status Arrival::compare(const Manifest& theirs, std::vector<uint64_t> digests) {
  const Layout& layout = pool().layout();
  const Region& part = theirs.region;
  const Group& group = layout.group_of(part);
  const Manifest ours = Manifest::bind(binding(), part, group.block_tokens, std::move(digests));
  if (ours.checksums.size() != theirs.checksums.size()) {
    return fail(Code::kIntegrity, "the manifest has {} checksums for the {} blocks of {}",
                theirs.checksums.size(), ours.checksums.size(), describe(part));
  }
  const auto wrong = std::ranges::mismatch(ours.checksums, theirs.checksums).in1;
  if (wrong != ours.checksums.end()) {
    const auto index = static_cast<uint64_t>(wrong - ours.checksums.begin());
    const uint64_t blocks = layout.blocks_in(part);
    const uint64_t position = part.positions.begin + index % blocks * group.block_tokens;
    const uint64_t plane = part.planes.begin + index / blocks % part.planes.size();
    const uint64_t shard = part.shards.begin + index / blocks / part.planes.size();
    const uint64_t ordinal = position / group.page_tokens;
    std::vector<uint32_t> page;
    reservation_->holding().append_pages(layout.planes()[plane].group, {ordinal, ordinal + 1},
                                         page);
    return fail(
        Code::kIntegrity,
        "the block at position {} of plane {}{}, in page {}, does not match its checksum: it "
        "is damaged, misplaced or another request's",
        position, plane, group.shard_count == 1 ? "" : fmt::format(", shard {}", shard),
        page.front());
  }
  const std::lock_guard lock(mutex_);
  verified_.add(part);
  return {};
}

Status Arrival::check_verified(const Region& part) const {
  const std::lock_guard lock(mutex_);
  if (!verified_.covers(part)) {
    return fail(Code::kIntegrity, "the sender stopped short: of {}, position {} never arrived",
                describe(part), verified_.reach(part));
  }
  return {};
}

Status Arrival::verdict() const {
  const std::lock_guard lock(mutex_);
  if (!failure_) return fail(within("a part did not arrive", failure_.error()));
  if (!running_.empty()) {
    return fail(Code::kInvalidState, "{} parts are still on their way; wait for their end events",
                running_.size());
  }
  return check_verified(region_);
}

Status Arrival::commit() {
  const std::lock_guard lock(mutex_);
  KVSAFE_TRY(check_verified(region_));
  // All of `region_`, given the check above. The tags must not rest on that check, though.
  reservation_->commit(region_.at({region_.positions.begin, landed_.reach(region_)}));
  is_committed_ = true;
  return {};
}

}  // namespace kvsafe
