#include "pool/seal.h"

#include "base/invariant.h"
#include "pool/pool.h"
#include "pool/reservation.h"

namespace kvsafe {

Status check_starts_block(const Layout& layout, const Region& region) {
  if (region.positions.begin % layout.block_tokens() == 0) return {};
  return fail(Code::kInvalidArgument, "{} do not start a block of {} tokens", describe(region),
              layout.block_tokens());
}

bool is_whole_blocks(const Layout& layout, const Region& part, const Region& whole) {
  const auto [begin, end] = part.positions;
  return !part.empty() && whole.contains(part) && begin % layout.block_tokens() == 0 &&
         (end % layout.block_tokens() == 0 || end == whole.positions.end);
}

Status Seal::create(const Lease& lease, const Region& region, Stream stream,
                    Completion<std::shared_ptr<const Seal>> done) {
  KVSAFE_TRY(check_starts_block(lease.pool().layout(), region));
  auto pin = std::make_shared<Reservation>(lease.holding_);
  KVSAFE_TRY(pin->hold_for_sealing(region));
  std::shared_ptr<Seal> seal(new Seal(std::move(pin), region));
  Slots slots = seal->slots(region);
  lease.pool().memory().digest(std::move(slots), stream,
                               [seal = std::move(seal), done = std::move(done)](
                                   Result<std::vector<uint64_t>> digests) mutable {
                                 if (!digests) return done(fail(std::move(digests).error()));
                                 seal->digests_ = std::move(*digests);
                                 done(std::move(seal));
                               });
  return {};
}

Hash128 Seal::binding() const { return pin_->holding().binding(); }

Pool& Seal::pool() const { return pin_->holding().pool(); }

bool Seal::has_part(const Region& part) const {
  return is_whole_blocks(pool().layout(), part, region_);
}

Manifest Seal::manifest(const Region& part) const {
  invariant(has_part(part), "a manifest is of sealed blocks");
  const Layout& layout = pool().layout();
  const uint64_t skipped = layout.blocks_in({region_.positions.begin, part.positions.begin});
  std::vector<uint64_t> digests;
  for (uint64_t plane = part.planes.begin; plane < part.planes.end; ++plane) {
    const uint64_t row = (plane - region_.planes.begin) * layout.blocks_in(region_.positions);
    const auto blocks =
        std::span(digests_).subspan(row + skipped, layout.blocks_in(part.positions));
    digests.insert(digests.end(), blocks.begin(), blocks.end());
  }
  return Manifest::bind(binding(), part, layout.block_tokens(), std::move(digests));
}

Slots Seal::slots(const Region& part) const {
  invariant(has_part(part), "only sealed blocks are read");
  return pin_->holding().resolve(part, pin_);
}

Result<SharedPages> Seal::share() const {
  if (region_ != pool().layout().all_planes({0, region_.positions.end})) {
    return fail(Code::kInvalidArgument, "cannot share {}: only a prefix of every plane can be",
                describe(region_));
  }
  return pin_->holding().share(region_.positions.end);
}

}  // namespace kvsafe
