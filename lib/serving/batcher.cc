#include "serving/batcher.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "base/invariant.h"
#include "serving/probe.h"

namespace kvsafe {
namespace {

// A step of fewer prompt tokens keeps the kernels waiting for their weights.
constexpr uint64_t kShortestTaperTokens = 96;

// How many of the positions that are left to compute next: half, to the end of a page. A link that
// is twice as fast as the kernels then sends each step's KV during the next.
uint64_t tapered_count(Range left, uint64_t page_tokens) {
  const uint64_t end = round_up(left.begin + left.size() / 2, page_tokens);
  return end + kShortestTaperTokens <= left.end ? end - left.begin : left.size();
}

}  // namespace

// A request's place in the batch. A step in flight shares it, and so keeps its tables and its pin.
struct Batcher::Sequence {
  // Readies the tables and the pin for the next `token_count` tokens, unless a tag is wrong.
  Status prepare(uint64_t token_count) {
    const uint64_t end = position + token_count;
    for (size_t group = 0; group < tables.size(); ++group) {
      auto& table = tables[group];
      if (table.size() * page_tokens < end) {
        lease->append_pages(group, {table.size(), divide_up(end, page_tokens)}, table);
      }
      KVSAFE_TRY(lease->check(group, table, position));
      table_pointers[group] = table.data();
    }
    if (!pin || pin->is_spent()) {
      KVSAFE_ASSIGN(pin, lease->begin_appending(position));
    }
    invariant(pin->positions().begin == position, "a request's positions are computed in order");
    return {};
  }

  bool is_scored_after(uint64_t token_count) const {
    return want == Want::kLogits && token_count == tokens.size();
  }

  RequestId id;
  Lease* lease = nullptr;  // Null once the request is removed.
  uint64_t page_tokens = 0;
  uint64_t position = 0;
  std::span<const Token> tokens;
  Want want{};
  std::optional<Appender> pin;
  // The page tables that the runner sees. They are its copy: the lease frees by its own.
  std::vector<std::vector<uint32_t>> tables;
  std::vector<const uint32_t*> table_pointers;
  SequenceInternals internals;
};

// Everything that a kvsafe_step points to, so that none of it depends on a request staying alive.
struct Batcher::Step {
  struct Entry {
    std::shared_ptr<Sequence> sequence;
    bool wants_logits;
    const float* logits;  // Null unless wanted. A buggy runner could change its own pointer.
  };

  void add(const std::shared_ptr<Sequence>& sequence, uint64_t token_count) {
    // Filled in place: copying a temporary stalls on its fresh stores, and doubles the cost.
    Entry& entry = entries.emplace_back();
    entry.sequence = sequence;
    const std::optional<Draw>& draw = sequence->internals.draw;
    entry.wants_logits = sequence->is_scored_after(token_count) && (!draw || draw->needs_logits);
    logits_count += entry.wants_logits ? 1 : 0;
    for (const Token token : sequence->tokens.first(token_count)) tokens.push_back(token);
    kvsafe_sequence& seen = sequences.emplace_back();
    seen.struct_size = sizeof seen;
    seen.token_count = token_count;
    seen.first_position = sequence->position;
    seen.page_tables = sequence->table_pointers.data();
    seen.page_count = sequence->tables.front().size();
    internals.push_back(&sequence->internals);
  }

  // Points the sequences at the buffers, which have now stopped growing.
  RunnerStep describe(uint64_t vocab_size) {
    // A runner that fails to write its logits must not leave another request's to be sampled.
    logits.assign(logits_count * vocab_size, std::numeric_limits<float>::quiet_NaN());
    verdicts.assign(entries.size(), KVSAFE_OK);
    const Token* next_token = tokens.data();
    float* next_logits = logits.data();
    for (size_t index = 0; index < entries.size(); ++index) {
      kvsafe_sequence& sequence = sequences[index];
      sequence.tokens = std::exchange(next_token, next_token + sequence.token_count);
      if (entries[index].wants_logits) {
        entries[index].logits = next_logits;
        sequence.logits = std::exchange(next_logits, next_logits + vocab_size);
      }
    }
    return {{.struct_size = sizeof(kvsafe_step),
             .sequences = sequences.data(),
             .sequence_count = sequences.size(),
             .sequence_stride = sizeof(kvsafe_sequence),
             .verdicts = verdicts.data()},
            internals};
  }

  void clear() {
    entries.clear();
    tokens.clear();
    sequences.clear();
    internals.clear();
    logits_count = 0;
  }

  std::vector<Entry> entries;
  std::vector<Token> tokens;
  uint64_t logits_count = 0;
  std::vector<float> logits;
  std::vector<kvsafe_sequence> sequences;
  std::vector<SequenceInternals*> internals;
  std::vector<kvsafe_code> verdicts;
  Status result;
};

Batcher::Batcher(Loop& loop, const Pool& pool, Runner& runner, const ServingSettings& settings,
                 Observer& observer)
    : loop_(loop),
      pool_(pool),
      runner_(runner),
      settings_(settings),
      observer_(observer),
      spare_step_(std::make_unique<Step>()) {}

Batcher::~Batcher() = default;

void Batcher::compute(RequestId id, Lease& lease, uint64_t position, std::span<const Token> tokens,
                      Want want) {
  Sequence& sequence =
      last_computed_ && last_computed_->id == id ? *last_computed_ : find_or_add(id, lease);
  invariant(sequence.lease == &lease, "a request keeps its lease");
  sequence.position = position;
  sequence.tokens = tokens;
  sequence.want = want;
  // As a later task, so that requests which become ready together share a step.
  if (!std::exchange(busy_, true)) loop_.post([this] { start_step(); });
}

void Batcher::remove(RequestId id) {
  const auto place = place_of(id);
  if (place == sequences_.end() || place->first != id || !place->second) return;
  last_computed_ = nullptr;
  std::exchange(place->second, nullptr)->lease = nullptr;
  if (++gap_count_ <= sequences_.size() / 8) return;
  std::erase_if(sequences_, [](const auto& entry) { return !entry.second; });
  gap_count_ = 0;
}

Batcher::Sequences::iterator Batcher::place_of(RequestId id) {
  return std::ranges::lower_bound(sequences_, id, {}, &Sequences::value_type::first);
}

Batcher::Sequence& Batcher::find_or_add(RequestId id, Lease& lease) {
  const auto place = place_of(id);
  if (place != sequences_.end() && place->first == id && place->second) return *place->second;
  invariant(!is_probe(lease.prompt()), "a probe's pages never reach a kernel");
  const Layout& layout = pool_.layout();
  auto sequence = std::make_shared<Sequence>(
      Sequence{.id = id, .lease = &lease, .page_tokens = layout.page_tokens()});
  sequence->tables.resize(layout.groups().size());
  sequence->table_pointers.resize(layout.groups().size());
  if (pool_.memory().mirrors_tags()) lease.expect(0, sequence->internals.owners);
  for (auto& table : sequence->tables) table.reserve(lease.expected_page_count());
  return *sequences_.emplace(place, id, std::move(sequence))->second;
}

void Batcher::start_step() {
  std::unique_ptr<Step> step = std::move(spare_step_);
  const auto refused = fill_step(*step);
  for (size_t index = 0; index < step->entries.size(); ++index) {
    step->entries[index].sequence->pin->begin(step->sequences[index].token_count);
  }
  for (const auto& [id, why] : refused) observer_.on_failed(id, why);

  if (step->entries.empty()) {
    spare_step_ = std::move(step);
    watchdog_.reset();
    // A refused prompt may have used up the budget of those behind it.
    busy_ = !refused.empty();
    if (busy_) loop_.post([this] { start_step(); });
    return;
  }
  step_began_ = loop_.now();
  if (!watchdog_) watch_step();
  const RunnerStep description = step->describe(settings_.vocab_size);
  runner_.submit(description,
                 loop_.completion([this, step = std::move(step)](Status result) mutable {
                   finish_step(std::move(step), std::move(result));
                 }));
}

Batcher::Refusals Batcher::fill_step(Step& step) {
  Refusals refused;
  // Only the last in line tapers. Others would fill an earlier one's short steps, and so delay it.
  const auto last = std::find_if(sequences_.rbegin(), sequences_.rend(), [](const auto& entry) {
    return entry.second && !entry.second->tokens.empty();
  });
  uint64_t budget = settings_.chunk_tokens;
  const auto lock = pool_.lock_ledger();
  for (const auto& [id, sequence] : std::span(sequences_.begin(), last.base())) {
    if (!sequence) continue;
    // Prompts share the budget, oldest first. A lone token is free, so no prompt stalls a reply.
    uint64_t token_count = sequence->tokens.size();
    if (token_count > 1) {
      if (sequence->want == Want::kKvToSend && id == last->first) {
        token_count = tapered_count({sequence->position, sequence->position + token_count},
                                    sequence->page_tokens);
      }
      token_count = std::min(token_count, budget);
      budget -= token_count;
    }
    if (token_count == 0) continue;
    if (Status ready = sequence->prepare(token_count); ready) {
      if (settings_.runner_draws) {
        const bool draws = sequence->is_scored_after(token_count);
        sequence->internals.draw = draws ? std::optional(observer_.plan_draw(id)) : std::nullopt;
        sequence->internals.drawn = {};
      }
      step.add(sequence, token_count);
    } else {
      refused.emplace_back(id, std::move(ready).error());
    }
  }
  return refused;
}

void Batcher::commit_step(const Step& step) {
  const auto lock = pool_.lock_ledger();
  for (size_t index = 0; index < step.entries.size(); ++index) {
    Sequence& sequence = *step.entries[index].sequence;
    if (!sequence.lease || step.verdicts[index] != KVSAFE_OK) continue;
    const Range positions = sequence.pin->positions();
    sequence.pin->commit();
    sequence.position = positions.end;
    sequence.tokens = sequence.tokens.subspan(positions.size());
  }
}

void Batcher::finish_step(std::unique_ptr<Step> step, Status result) {
  health_ = {};
  if (result) commit_step(*step);
  step->result = std::move(result);
  report_slice(std::move(step), 0);
}

// Other tasks run between slices, and may remove any request. The next step follows the last slice.
void Batcher::report_slice(std::unique_ptr<Step> step, size_t first_entry) {
  const Status& result = step->result;
  uint64_t logits_read = 0;
  for (size_t index = first_entry; index < step->entries.size(); ++index) {
    if (logits_read >= settings_.slice_logits) {
      watchdog_.reset();  // The runner has done its part.
      return loop_.post([this, step = std::move(step), index]() mutable {
        report_slice(std::move(step), index);
      });
    }
    Step::Entry& entry = step->entries[index];
    Sequence& sequence = *entry.sequence;
    if (!sequence.lease) continue;
    entry.sequence.reset();  // So that a request which now ends frees its pages at once.
    if (const kvsafe_code verdict = step->verdicts[index]; !result || verdict != KVSAFE_OK) {
      observer_.on_failed(sequence.id, !result ? result.error()
                                               : Error{failure_code(verdict, Code::kRunner),
                                                       "the runner failed this request"});
      continue;
    }
    const std::span<const float> logits(entry.logits, entry.logits ? settings_.vocab_size : 0);
    logits_read += logits.size();
    last_computed_ = &sequence;
    // A copy, since the observer may remove the sequence.
    const Drawn drawn = sequence.internals.drawn;
    observer_.on_computed(sequence.id, sequence.position,
                          {logits, sequence.internals.draw ? &drawn : nullptr});
  }
  step->clear();
  spare_step_ = std::move(step);
  start_step();
}

// One timer serves a run of steps: if it finds a later step than it was set for, it waits on.
void Batcher::watch_step() {
  watchdog_ = loop_.after(step_began_ + settings_.step_timeout - loop_.now(), [this] {
    if (loop_.now() - step_began_ < settings_.step_timeout) return watch_step();
    watchdog_.reset();
    health_ = fail(Code::kDeadline, "the runner has not completed a step that began over {} ms ago",
                   to_ms(settings_.step_timeout));
    observer_.on_stalled(health_.error());
  });
}

}  // namespace kvsafe
