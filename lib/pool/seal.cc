#include "pool/seal.h"

#include "base/invariant.h"
#include "pool/pool.h"
#include "pool/reservation.h"

namespace kvsafe {

Status Seal::create(const Lease& lease, const Region& region, Stream stream,
                    Completion<std::shared_ptr<const Seal>> done) {
  return create(lease.holding_, region, stream, std::move(done));
}

Status Seal::create(std::shared_ptr<Holding> holding, const Region& region, Stream stream,
                    Completion<std::shared_ptr<const Seal>> done) {
  Pool& pool = holding->pool();
  KVSAFE_TRY(check_starts_block(pool.layout(), region));
  auto pin = std::make_shared<Reservation>(std::move(holding));
  KVSAFE_TRY(pin->hold_for_sealing(region));
  pool.memory().follow_writes(pin->holding().writers(), stream);
  std::shared_ptr<Seal> seal(new Seal(std::move(pin), region));
  Slots slots = seal->slots(region);
  pool.memory().digest(std::move(slots), stream,
                       [seal = std::move(seal),
                        done = std::move(done)](Result<std::vector<uint64_t>> digests) mutable {
                         if (!digests) return done(fail(std::move(digests).error()));
                         seal->digests_ = std::move(*digests);
                         done(std::move(seal));
                       });
  return {};
}

std::shared_ptr<const Seal> Seal::of_shared_pages(const Lease& lease) {
  const SharedPages& pages = lease.holding_->shared_pages();
  if (pages.empty()) return nullptr;
  const Layout& layout = lease.pool().layout();
  std::shared_ptr<Seal> seal(new Seal(std::make_shared<Reservation>(lease.holding_),
                                      layout.all_planes({0, pages.size() * layout.page_tokens()})));
  const uint64_t page_blocks = layout.blocks_in(layout.page_region(0));
  seal->digests_.reserve(layout.planes().size() * pages.size() * page_blocks);
  for (size_t plane = 0; plane < layout.planes().size(); ++plane) {
    for (const auto& page : pages) {
      const auto blocks =
          std::span(page->record().digests).subspan(plane * page_blocks, page_blocks);
      seal->digests_.insert(seal->digests_.end(), blocks.begin(), blocks.end());
    }
  }
  return seal;
}

Hash128 Seal::binding() const { return pin_->holding().binding(); }

Pool& Seal::pool() const { return pin_->holding().pool(); }

bool Seal::has_part(const Region& part) const {
  return is_whole_blocks(pool().layout(), part, region_);
}

std::vector<uint64_t> Seal::digests(const Region& part) const {
  invariant(has_part(part), "only sealed blocks have digests");
  return select_blocks(block_tokens(), part, region_, digests_);
}

Manifest Seal::manifest(const Region& part) const {
  return Manifest::bind(binding(), part, block_tokens(), digests(part));
}

uint64_t Seal::block_tokens() const { return pool().layout().group_of(region_).block_tokens; }

Slots Seal::slots(const Region& part) const {
  invariant(has_part(part), "only sealed blocks are read");
  return pin_->holding().resolve(part, pin_);
}

}  // namespace kvsafe
