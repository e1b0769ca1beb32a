// An engine that picks its own pages, and slips in any way. Each slot holds a word that names its
// scope and every token up to it. Kernels run as late as they may: when their pin ends.

#include <array>
#include <list>
#include <vector>

#include "tests/fuzz/script.h"

namespace kvsafe::fuzz {
namespace {

enum class Move { kClaim, kAdd, kShare, kTrim, kTruncate, kTell, kStep, kFinish, kRelease, kCount };

constexpr uint32_t kTokensInPage = 2;
constexpr uint32_t kPages = 12;
constexpr uint32_t kLongest = 12;
constexpr uint32_t kEntries = kLongest / kTokensInPage;
constexpr int kScopeShift = 32;

struct Guest {
  // Each token is one bit.
  uint64_t word_at(uint64_t position) const {
    return scope << kScopeShift | (position + 1) << 16 | (tokens & ((2U << position) - 1));
  }

  kvsafe_lease lease;
  uint64_t scope;
  uint32_t tokens;
  uint32_t known_count;  // Later tokens are drafts.
};

struct Running {
  kvsafe_pin pin;
  std::vector<std::pair<int64_t, uint64_t>> writes;  // A slot, and its word.
  std::vector<std::pair<int64_t, uint64_t>> reads;
};

class Engine {
 public:
  explicit Engine(Choices& choices) : window_(choices.one_of({0U, 3U})) {
    memory_.fill(UINT64_MAX);
    const kvsafe_plane plane{.struct_size = sizeof plane,
                             .base = memory_.data(),
                             .dtype = KVSAFE_DTYPE_U8,
                             .head_size = 8};
    const kvsafe_group group{sizeof group, kPages, window_, kTokensInPage};
    const kvsafe_layout layout{sizeof layout, &plane, 1,           sizeof plane, 0, 0, 0,
                               &group,        1,      sizeof group};
    const kvsafe_pool_config config{.struct_size = sizeof config,
                                    .layout = &layout,
                                    .model_id = "m",
                                    .context_tokens = kLongest,
                                    .host_picks_pages = 1,
                                    .reserved_pages = 1};
    require(call(kvsafe_pool_create, &config, &pool_), "the pool is made");
  }

  void perform(Choices& choices) {
    const auto move = choices.kind<Move>();
    if (move == Move::kClaim) {
      claim(choices);
    } else if (move == Move::kFinish) {
      finish_step(choices);
    } else if (!guests_.empty()) {
      change(move, choices);
    }
    for (const Guest& guest : guests_) audit(guest);
  }

  bool finish() {
    for (Choices plain; !running_.empty();) finish_step(plain);
    for (const Guest& guest : guests_) call(kvsafe_lease_release, guest.lease);
    kvsafe_stats stats{.struct_size = sizeof stats};
    call(kvsafe_pool_get_stats, pool_, &stats);
    require(stats.pages_in_use == 0 && stats.pages_quarantined == 0, "every page comes back");
    call(kvsafe_pool_release, pool_);
    return all_went_well_;
  }

 private:
  template <typename Function, typename... Arguments>
  bool call(Function function, Arguments... arguments) {
    kvsafe_error error{.struct_size = sizeof error};
    if (function(arguments..., &error) == KVSAFE_OK) return true;
    require_clear({static_cast<Code>(error.code), error.message});
    return all_went_well_ = false;
  }

  // The newest, or an older one.
  template <typename T>
  static auto pick(std::list<T>& list, Choices& choices) {
    return std::prev(list.end(), 1 + choices.below(list.size()));
  }

  static std::vector<uint32_t> tokens_of(const Guest& guest, uint32_t begin, uint32_t end) {
    std::vector<uint32_t> tokens;
    for (uint32_t at = begin; at < end; ++at) tokens.push_back(guest.tokens >> at & 1);
    return tokens;
  }

  static std::array<uint32_t, kEntries> table_of(const Guest& guest, size_t& count) {
    std::array<uint32_t, kEntries> table{};
    kvsafe_lease_get_pages(guest.lease, 0, table.data(), table.size(), &count, nullptr);
    return table;
  }

  static int64_t slot_of(std::span<const uint32_t> table, uint64_t position) {
    return static_cast<int64_t>(table[position / kTokensInPage] * uint64_t{kTokensInPage} +
                                position % kTokensInPage);
  }

  uint64_t first_read_by(uint64_t position) const {
    return window_ == 0 || position < window_ ? 0 : position + 1 - window_;
  }

  void claim(Choices& choices) {
    const std::string_view tenant = choices.one_of({"a", "b", ""});
    Guest guest{.scope = tenant.empty() ? ++last_stranger_ : static_cast<uint64_t>(tenant[0])};
    guest.tokens = choices.byte();
    guest.known_count = 1 + (4 + choices.byte()) % kLongest;
    const std::vector<uint32_t> prompt = tokens_of(guest, 0, guest.known_count);
    kvsafe_scope scope{};
    call(kvsafe_scope_create, tenant.data(), tenant.size(), nullptr, 0, nullptr, 0, &scope);
    require(call(kvsafe_lease_claim, pool_, scope, prompt.data(), prompt.size(), &guest.lease),
            "a prompt that fits is admitted");
    call(kvsafe_scope_release, scope);
    guests_.push_back(guest);
  }

  void change(Move move, Choices& choices) {
    if (move == Move::kStep) return begin_step(choices);
    const auto guest = pick(guests_, choices);
    const uint32_t number = choices.below(kLongest + 1);
    std::vector<uint32_t> pages;
    while (!choices.empty()) {
      const uint32_t page = choices.below(kPages + 2);
      pages.push_back(page > kPages ? KVSAFE_NO_PAGE : page);
    }
    if (move == Move::kAdd) {
      add(*guest, pages, number % 2);
    } else if (move == Move::kShare) {
      call(kvsafe_lease_share_pages, guest->lease, 0, pages.data(), pages.size());
    } else if (move == Move::kTrim) {
      call(kvsafe_lease_trim_pages, guest->lease, 0, number, pages.empty() ? SIZE_MAX : pages[0]);
    } else if (move == Move::kTruncate) {
      call(kvsafe_lease_truncate, guest->lease, number);
    } else if (move == Move::kTell) {
      const auto told = tokens_of(*guest, guest->known_count, guest->known_count + number);
      if (call(kvsafe_lease_add_tokens, guest->lease, told.data(), told.size())) {
        guest->known_count += number;
      }
    } else {
      call(kvsafe_lease_release, guest->lease);
      guests_.erase(guest);
    }
  }

  void add(const Guest& guest, std::span<const uint32_t> pages, uint32_t flags) {
    if (!call(kvsafe_lease_add_pages, guest.lease, 0, pages.data(), pages.size(), flags, nullptr)) {
      return;
    }
    for (uint64_t at = 0; flags == 0 && at < pages.size() * kTokensInPage; ++at) {
      if (pages[at / kTokensInPage] == KVSAFE_NO_PAGE) continue;
      const uint64_t word = memory_.at(slot_of(pages, at));
      require(word == 0 || word >> kScopeShift == guest.scope, "a new page has no stranger's KV");
    }
  }

  // A row is a request, its first position, its length, its drafts, and slips in a table and a
  // slot.
  void begin_step(Choices& choices) {
    std::vector<kvsafe_row> rows;
    std::vector<uint32_t> tables;
    std::vector<int64_t> slots;
    std::vector<std::pair<Guest*, uint32_t>> drafted;
    Running step{};
    do {
      Guest& guest = *pick(guests_, choices);
      const uint32_t begin = choices.below(kLongest);
      const uint32_t end = begin + 1 + choices.below(kLongest - begin);
      Guest next = guest;
      next.tokens ^= choices.byte() << std::max(begin, guest.known_count);
      size_t count = 0;
      auto table = table_of(guest, count);
      const uint8_t slip = choices.byte();
      table[slip % kEntries] ^= slip / kEntries;
      for (uint64_t at = first_read_by(begin); at < end; ++at) {
        step.reads.emplace_back(slot_of(table, at), next.word_at(at));
        if (at < begin) continue;
        slots.push_back(slot_of(table, at) ^ (at == begin ? choices.byte() : 0));
        step.writes.emplace_back(slots.back(), next.word_at(at));
      }
      rows.push_back({sizeof(kvsafe_row), guest.lease, begin, end - begin});
      tables.insert(tables.end(), table.begin(), table.end());
      drafted.emplace_back(&guest, next.tokens);
    } while (!choices.empty());
    const kvsafe_step_tables given{sizeof given, tables.data(), kEntries, slots.data(),
                                   slots.size()};
    if (!call(kvsafe_pin_step, pool_, rows.data(), rows.size(), sizeof rows[0], &given, 1,
              sizeof given, nullptr, nullptr, &step.pin)) {
      return;
    }
    for (const auto& [guest, tokens] : drafted) guest->tokens = tokens;
    running_.push_back(std::move(step));
  }

  void finish_step(Choices& choices) {
    if (running_.empty()) return;
    const auto step = pick(running_, choices);
    for (const auto& [slot, word] : step->writes) memory_.at(slot) = word;
    for (const auto& [slot, word] : step->reads) {
      require(memory_.at(slot) == word, "a step reads its own requests' KV");
    }
    require(call(choices.flag() ? kvsafe_pin_release : kvsafe_pin_commit, step->pin), "a pin ends");
    running_.erase(step);
  }

  void audit(const Guest& guest) const {
    size_t count = 0;
    const auto table = table_of(guest, count);
    for (uint64_t end = 1; end <= count * kTokensInPage; ++end) {
      if (kvsafe_lease_check(guest.lease, 0, table.data(), count, end, nullptr) != KVSAFE_OK)
        continue;
      for (uint64_t at = first_read_by(end); at < end; ++at) {
        require(memory_.at(slot_of(table, at)) == guest.word_at(at), "what may be read is exact");
      }
    }
  }

  const uint32_t window_;
  std::array<uint64_t, size_t{kPages} * kTokensInPage> memory_{};
  kvsafe_pool pool_{};
  std::list<Guest> guests_;
  std::list<Running> running_;
  uint64_t last_stranger_ = 'z';
  bool all_went_well_ = true;
};

}  // namespace

bool run(std::string_view input) {
  Choices setup(take_until(input, kStepSeparator));
  Engine engine(setup);
  for_each_step(input, [&](Choices& choices) { engine.perform(choices); });
  return engine.finish();
}

Inputs seeds() {
  using enum Move;
  const std::string claimed = step(kClaim) + step(kAdd, 0, 0, 1, 2, 3, 4);
  const std::string written = claimed + step(kStep, 0, 0, 4) + step(kFinish);
  const std::string follows = step(kClaim) + step(kShare, 0, 0, 1, 2) + step(kAdd, 0, 1, 5);
  return {
      step() + written + follows + step(kStep, 0, 4) + step(kRelease, 1) + step(kFinish),
      step() + written + step(kRelease) + follows + step(kClaim, 1) + step(kAdd, 0, 0, 3),
      step() + claimed + follows + step(kStep, 0, 4, 0, 0, 0, 0, 1, 0, 4) + step(kFinish),
      step() + written + step(kStep, 0, 5, 2, 7) + step(kFinish) + step(kTruncate, 0, 6) +
          step(kTell, 0, 1) + step(kTrim, 0, 0, 3),
      step(1) + written + step(kStep, 0, 5) + step(kTrim, 0, 1) + step(kClaim) +
          step(kShare, 0, 0, kPages + 1, 2),
  };
}

Inputs dictionary() { return plain_steps<Move>(); }

}  // namespace kvsafe::fuzz
