#pragma once

#include <memory>
#include <vector>

#include "pool/lease.h"
#include "pool/manifest.h"

namespace kvsafe {

// Written slots with their digests, pinned and unchanging. Nothing else can be offered or shared.
class Seal {
 public:
  // Fails at once, without calling `done`, unless `region` starts a block and is written.
  static Status create(const Lease& lease, const Region& region, Stream stream,
                       Completion<std::shared_ptr<const Seal>> done);

  // Of the pages that a lease has from the cache, with the digests that they were stored with.
  // Null if there are none.
  static std::shared_ptr<const Seal> of_shared_pages(const Lease& lease);

  const Region& region() const { return region_; }
  Hash128 binding() const;
  Pool& pool() const;

  // Whether `part` is a run of this seal's whole blocks.
  bool has_part(const Region& part) const;
  std::vector<uint64_t> digests(const Region& part) const;
  Manifest manifest(const Region& part) const;
  Slots slots(const Region& part) const;

 private:
  friend class CacheKeeper;

  static Status create(std::shared_ptr<Holding> holding, const Region& region, Stream stream,
                       Completion<std::shared_ptr<const Seal>> done);
  Seal(std::shared_ptr<Reservation> pin, const Region& region)
      : pin_(std::move(pin)), region_(region) {}
  uint64_t block_tokens() const;

  std::shared_ptr<Reservation> pin_;
  Region region_;
  std::vector<uint64_t> digests_;
};

}  // namespace kvsafe
