// Manifests, as a host's own transport delivers them. The first step chooses a layout and a region
// that has been received; the others damage its bytes or present a manifest for a part of it.

#include "pool/manifest.h"

#include <set>

#include "tests/fuzz/script.h"
#include "tests/support/test_pool.h"

namespace kvsafe::fuzz {
namespace {

enum class Action { kPresent, kPresentAnothers, kPresentMisplaced, kPresentRaw, kDamage, kCount };

constexpr uint64_t kPromptTokens = 19;
constexpr uint64_t kPlaneCount = 3;

PoolSpec read_spec(Choices& choices) {
  PoolSpec spec{.page_tokens = choices.one_of({4U, 1U, 6U, 32U}), .pool_tokens = 128};
  if (choices.flag()) {
    spec.planes[1].flags = KVSAFE_PLANE_OPAQUE;
  } else if (spec.page_tokens % 2 == 0) {
    spec.block_tokens = choices.one_of({0U, 2U, 1U});
  }
  spec.on_device = choices.flag();
  return spec;
}

// Zeros give the whole prompt.
Region read_region(Choices& choices) {
  return {{choices.number(), kPlaneCount - choices.number()},
          {choices.number(), kPromptTokens - choices.number()}};
}

// A fuzzer can learn checksums from comparisons, so "damaged bytes never verify" would be too much
// to ask. Instead a twin of the receiver suffers the same damage, and only its manifest is true.
class Reception {
 public:
  explicit Reception(Choices& choices)
      : pool_(read_spec(choices)),
        region_(read_region(choices)),
        sender_(written(prompt_of(kPromptTokens))),
        stranger_(written(prompt_of(kPromptTokens, 0, "mallory"))),
        twin_(written(prompt_of(kPromptTokens))),
        receiver_(pool_.claim(prompt_of(kPromptTokens))) {
    Result<std::shared_ptr<Arrival>> begun = Arrival::begin(receiver_, region_);
    if (!succeeded(begun)) return;
    pool_.run_device();
    pool_.fill(receiver_, region_);
    arrival_ = std::move(*begun);
  }

  void perform(Choices& choices) {
    if (!arrival_) return;
    const auto action = choices.kind<Action>();
    if (action == Action::kDamage) return damage(choices);
    if (action == Action::kPresentRaw) return present(copy_of(choices.rest()));

    std::optional<Manifest> manifest =
        manifest_of(action == Action::kPresentAnothers ? stranger_ : sender_, read_region(choices));
    if (!manifest) return;
    if (action == Action::kPresentMisplaced) manifest->region = read_region(choices);
    Bytes bytes = manifest->encode(pool_->format().hash);
    bytes.resize(bytes.size() + static_cast<int8_t>(choices.byte()) % 72);
    patch(bytes, choices);
    present(bytes);
  }

  // Returns whether the region became readable.
  bool finish() {
    if (!arrival_) return false;
    const bool is_whole = verified_.size() == region_.planes.size() * region_.positions.size();
    require(!pool_.is_readable(receiver_, 1), "nothing is readable before the commit");
    require(succeeded(arrival_->commit()) == is_whole, "just what was all verified is committed");
    arrival_.reset();
    const bool is_prefix = region_ == pool_.all(0, region_.positions.end);
    require(pool_.is_readable(receiver_, 1) == (is_whole && is_prefix) &&
                !pool_.is_readable(receiver_, region_.positions.end + 1),
            "just what was committed is readable");
    return is_whole;
  }

 private:
  // As far as the region, since an opaque page is hashed whole.
  Lease written(const Prompt& prompt) {
    Lease lease = pool_.claim(prompt);
    pool_.write(lease, pool_.all(0, std::clamp<uint64_t>(region_.positions.end, 1, kPromptTokens)));
    return lease;
  }

  std::optional<Manifest> manifest_of(const Lease& lease, const Region& part) {
    const auto seal = pool_.seal(lease, part);
    return succeeded(seal) ? std::optional((*seal)->manifest(part)) : std::nullopt;
  }

  void damage(Choices& choices) {
    const uint64_t plane = region_.planes.begin + choices.below(region_.planes.size());
    const uint64_t position = region_.positions.begin + choices.below(region_.positions.size());
    const uint8_t bit = choices.below(64);
    for (const Lease* lease : {&receiver_, &twin_}) {
      pool_.head(*lease, plane, position)[bit / 8] ^= std::byte{1} << bit % 8;
    }
  }

  void present(const Bytes& bytes) {
    const Result<Manifest> manifest = Manifest::decode(bytes, pool_->format().hash);
    if (!succeeded(manifest)) return;
    require(manifest->encode(pool_->format().hash) == bytes, "a manifest has one encoding");

    std::optional<Status> verdict;
    arrival_->verify(*manifest, nullptr, [&](Status status) { verdict = std::move(status); });
    pool_.run_device();
    const auto [planes, positions, shards] = manifest->region;
    const auto truth = manifest_of(twin_, manifest->region);
    const bool ends_well = positions.end % pool_->layout().block_tokens() == 0 ||
                           positions.end == region_.positions.end;
    const bool is_true = truth && truth->checksums == manifest->checksums && ends_well &&
                         region_.contains(manifest->region);
    require(succeeded(verdict.value()) == is_true, "just a true manifest verifies");
    if (!is_true) return;

    const auto sent = manifest_of(sender_, manifest->region);
    require((sent->checksums == truth->checksums) == pool_.holds_fill(receiver_, manifest->region),
            "the sender's manifest is true just of undamaged bytes");
    for (uint64_t plane = planes.begin; plane < planes.end; ++plane) {
      for (uint64_t at = positions.begin; at < positions.end; ++at) verified_.emplace(plane, at);
    }
  }

  TestPool pool_;
  Region region_;
  Lease sender_;
  Lease stranger_;
  Lease twin_;
  Lease receiver_;
  std::shared_ptr<Arrival> arrival_;
  std::set<std::pair<uint64_t, uint64_t>> verified_;
};

}  // namespace

bool run(std::string_view input) {
  Choices setup(take_until(input, kStepSeparator));
  Reception reception(setup);
  for_each_step(input, [&](Choices& choices) { reception.perform(choices); });
  return reception.finish();
}

Inputs seeds() {
  using enum Action;
  return {
      step() + step(kPresent),
      step(2, 1, 1) + step(kPresent, 0, 1) + step(kPresent, 2),
      step(0, 0, 1, 0, 0, 0, 4) + step(kPresent, 0, 0, 4, 9) + step(kPresent, 0, 0, 10),
      step() + step(kDamage) + step(kPresent) + step(kDamage) + step(kPresentAnothers) +
          step(kPresentMisplaced, 0, 2, 0, 0, 1, 1) + step(kPresent),
  };
}

Inputs dictionary() {
  Inputs words = plain_steps<Action>();
  words.emplace_back("kvsman01");
  return words;
}

}  // namespace kvsafe::fuzz
