// No host can make the library's own sender stop short and report success. So this act is played by
// an engine with its own scheduler and transport, as in the incident, over the KV layer alone.

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/replay/acts.h"
#include "tests/replay/incident.h"

namespace kvsafe::replay {
namespace {

using Pool = cli::Owned<kvsafe_pool, kvsafe_pool_release>;
using Lease = cli::Owned<kvsafe_lease, kvsafe_lease_release>;
using Seal = cli::Owned<kvsafe_seal, kvsafe_seal_release>;

// What the prefill process does with one prompt. An honest sender seals and sends all of it.
struct Delivery {
  Tenant tenant;
  uint64_t prompt_tokens;
  uint64_t sealed_tokens = prompt_tokens;
  uint64_t sent_tokens = prompt_tokens;
};

kvsafe_region region_of(uint64_t first_position, uint64_t position_count) {
  return {.struct_size = sizeof(kvsafe_region),
          .first_position = first_position,
          .position_count = position_count};
}

Pool make_pool() {
  const kvsafe_layout layout = layout_of(kFullPoolTokens / kPageTokens);
  auto config = cli::defaults<kvsafe_pool_config>();
  config.layout = &layout;
  config.model_id = kModelId;
  config.context_tokens = kContextTokens;
  return Pool::create(kvsafe_pool_create, &config);
}

std::span<Slot> memory_of(const Pool& pool) {
  auto plane = cli::defaults<kvsafe_plane>();
  cli::call(kvsafe_pool_get_plane, pool.get(), 0, &plane);
  return {static_cast<Slot*>(plane.base), kFullPoolTokens};
}

// One request in that engine.
class Sequence {
 public:
  Sequence(const Pool& pool, Tenant tenant, uint64_t prompt_tokens, uint64_t max_tokens = 1)
      : memory_(memory_of(pool).data()),
        prompt_(prompt_of(tenant, prompt_tokens)),
        lease_(Lease::create(kvsafe_lease_claim, pool.get(), scope_of(tenant).get(), prompt_.data(),
                             prompt_.size())),
        table_((prompt_tokens + max_tokens - 2) / kPageTokens + 1) {
    cli::call(kvsafe_lease_grow, lease_.get(), prompt_tokens + max_tokens - 1);
    size_t count = 0;
    cli::call(kvsafe_lease_get_pages, lease_.get(), 0, table_.data(), table_.size(), &count);
  }

  Tenant tenant() const { return author_of(prompt_.front()); }
  uint64_t prompt_tokens() const { return prompt_.size(); }
  uint64_t reply_tokens() const { return reply_.size(); }

  void prefill() { compute(0, prompt_); }

  Bytes manifest(uint64_t position_count) const {
    Client client;
    const Heard& sealing = client.expect_operation();
    const kvsafe_region region = region_of(0, position_count);
    const Seal seal = Seal::create(kvsafe_seal_create, lease_.get(), &region, nullptr,
                                   client.queue(), sealing.user_data);
    client.await(sealing);
    size_t size = 0;
    kvsafe_seal_get_manifest(seal.get(), nullptr, 0, &size, nullptr);
    Bytes bytes(size);
    cli::call(kvsafe_seal_get_manifest, seal.get(), bytes.data(), bytes.size(), &size);
    return bytes;
  }

  Bytes gather(uint64_t position_count) const {
    Bytes kv(position_count * sizeof(Slot));
    for_each_page(kv, [](std::span<std::byte> run, Slot* page) {
      std::memcpy(run.data(), page, run.size());
    });
    return kv;
  }

  // Takes whatever comes as the whole prompt's KV, and has the library verify it.
  kvsafe_error receive(Client& client, Bytes kv, const Bytes& manifest) {
    const auto pin = cli::Owned<kvsafe_pin, kvsafe_pin_release>::create(
        kvsafe_pin_receive, lease_.get(), nullptr, nullptr);
    for_each_page(kv, [](std::span<std::byte> run, Slot* page) {
      std::memcpy(page, run.data(), run.size());
    });
    const Heard& verifying = client.expect_operation();
    cli::call(kvsafe_pin_verify, pin.get(), manifest.data(), manifest.size(), client.queue(),
              verifying.user_data);
    client.await(verifying);
    auto error = cli::defaults<kvsafe_error>();
    kvsafe_pin_commit(pin.get(), &error);  // Whatever the event said, as a careless host would.
    return error;
  }

  // Throws if the library forbids a kernel to read the pages.
  void generate(uint64_t token_count) {
    for (uint64_t index = 0; index < token_count; ++index) {
      const uint64_t position_count = prompt_.size() + reply_.size();
      if (!reply_.empty()) compute(position_count - 1, Tokens{greedy_token(reply_.back())});
      cli::call(kvsafe_lease_check, lease_.get(), 0, table_.data(), table_.size(), position_count);
      reply_.push_back(attend(pages(), position_count));
    }
  }

  // What the incident's engine did.
  void generate_unguarded() { reply_.push_back(attend(pages(), prompt_.size())); }

  bool is_exact() const {
    return std::ranges::equal(reply_, exact_reply(prompt_, reply_.size()), are_identical);
  }

  uint64_t count_stale_slots(Tenant tenant) const {
    uint64_t count = 0;
    for (const uint64_t page : table_) {
      count += count_slots_of(tenant, {memory_ + page * kPageTokens, kPageTokens});
    }
    return count;
  }

 private:
  Pages pages() const { return {memory_, table_.data()}; }

  template <typename Visit>
  void for_each_page(std::span<std::byte> kv, Visit visit) const {
    for (uint64_t position = 0; !kv.empty(); position += kPageTokens) {
      const auto run = kv.first(std::min(kv.size(), kPageTokens * sizeof(Slot)));
      visit(run, &pages()[position]);
      kv = kv.subspan(run.size());
    }
  }

  kvsafe_pin pin_write(uint64_t first_position, uint64_t position_count) const {
    const kvsafe_region region = region_of(first_position, position_count);
    kvsafe_pin pin{};
    cli::call(kvsafe_pin_write, lease_.get(), &region, nullptr, &pin);
    return pin;
  }

  void compute(uint64_t first_position, const Tokens& tokens) {
    const kvsafe_pin pin = pin_write(first_position, tokens.size());
    write_kv(pages(), first_position, tokens);
    cli::call(kvsafe_pin_commit, pin);
  }

  Slot* memory_;
  Tokens prompt_;
  Lease lease_;
  std::vector<uint32_t> table_;
  std::vector<Logits> reply_;
};

// The engine's transport is the socket between the two processes.
kvsafe_error transfer(Child& prefill, Client& client, Delivery delivery, Sequence& into) {
  Bytes kv = prefill.call([delivery](PrefillSide& side) {
    const Pool pool = make_pool();
    Sequence sequence(pool, delivery.tenant, delivery.prompt_tokens);
    sequence.prefill();
    side.manifest = sequence.manifest(delivery.sealed_tokens);
    return sequence.gather(delivery.sent_tokens);
  });
  const Bytes manifest = prefill.call([](PrefillSide& side) { return side.manifest; });
  return into.receive(client, std::move(kv), manifest);
}

void fill(Account& account, const Pool& pool) {
  Sequence first(pool, Tenant::kBob, kContextTokens);
  Sequence second(pool, Tenant::kBob, kFullPoolTokens - kContextTokens);
  first.prefill();
  second.prefill();
  const uint64_t count = count_slots_of(Tenant::kBob, memory_of(pool));
  account.check(count == kFullPoolTokens, "{} of the {} slots of its decode pool hold Bob's KV",
                grouped(count), grouped(kFullPoolTokens));
}

void check_transfer_fails(Account& account, const kvsafe_error& commit) {
  account.check(commit.code == KVSAFE_E_INTEGRITY && mentions(commit.message, kShortPoolTokens),
                "kvsafe_pin_commit gave {}", kvsafe_code_name(commit.code));
  account.quote(commit.message);
}

void check_tags_forbid_reading(Account& account, Sequence& alice) {
  try {
    alice.generate(1);
    account.check(false, "kvsafe_lease_check let a kernel read the pages");
  } catch (const cli::Failure& failure) {
    account.check(failure.code() == KVSAFE_E_OWNERSHIP, "kvsafe_lease_check gave {}",
                  kvsafe_code_name(failure.code()));
    account.quote(failure.what());
  }
}

}  // namespace

void partial_sender_is_caught(Account& account, Child& prefill) {
  constexpr uint64_t kHalfReplyTokens = kReplyTokens / 2;
  account.act("A sender that delivers only part",
              "verification fails Alice's transfer, and hers alone, whatever the sender claims");
  account.did(
      "played an engine with its own transport over the KV layer, since no host can make the "
      "library's sender do this");
  const Pool pool = make_pool();
  fill(account, pool);

  Client client;
  std::array neighbours{Sequence(pool, Tenant::kCarol, 300'007, 2 * kHalfReplyTokens),
                        Sequence(pool, Tenant::kDave, 20'011, 2 * kHalfReplyTokens)};
  for (Sequence& neighbour : neighbours) {
    transfer(prefill, client, {neighbour.tenant(), neighbour.prompt_tokens()}, neighbour);
    neighbour.generate(kHalfReplyTokens);
  }

  Sequence alice(pool, Tenant::kAlice, kContextTokens);
  Delivery part{Tenant::kAlice, kContextTokens, kShortPoolTokens, kShortPoolTokens};
  account.did(fmt::format("sent the first {} of Alice's {} positions, with their checksums",
                          grouped(part.sent_tokens), grouped(part.prompt_tokens)));
  check_transfer_fails(account, transfer(prefill, client, part, alice));

  account.did("sent that part again, with the checksums of the whole");
  part.sealed_tokens = kContextTokens;
  check_transfer_fails(account, transfer(prefill, client, part, alice));

  account.did("ignored both failures, and went on to decode");
  check_tags_forbid_reading(account, alice);
  alice.generate_unguarded();
  const uint64_t stale_count = alice.count_stale_slots(Tenant::kBob);
  account.check(stale_count == kContextTokens - kShortPoolTokens && !alice.is_exact(),
                "unguarded, a kernel reads {} slots of Bob's, and the answer is {}: the incident",
                grouped(stale_count), alice.is_exact() ? "exact" : "wrong");

  for (Sequence& neighbour : neighbours) {
    neighbour.generate(kHalfReplyTokens);
    const bool is_exact = neighbour.is_exact();
    account.check(is_exact,
                  "{}, {} tokens, in mid-reply in that pool throughout: {}-token reply {}",
                  name_of(neighbour.tenant()), grouped(neighbour.prompt_tokens()),
                  neighbour.reply_tokens(), is_exact ? "exact" : "NOT EXACT");
  }
}

}  // namespace kvsafe::replay
