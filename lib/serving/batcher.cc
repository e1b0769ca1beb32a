#include "serving/batcher.h"

#include <algorithm>
#include <limits>

namespace kvsafe {

// The page tables that the runner sees. They are its copy: the lease frees by its own.
struct Batcher::Tables {
  std::vector<std::vector<uint32_t>> groups;
  std::vector<const uint32_t*> pointers;
};

// Everything that a kvsafe_step points to, so that none of it depends on a request staying alive.
struct Batcher::Step {
  struct Entry {
    RequestId id;
    WritePin pin;
    std::shared_ptr<const Tables> tables;
    bool wants_logits;
  };

  // Lays the entries out for the runner.
  kvsafe_step describe(uint64_t vocab_size) {
    // A runner that fails to write its logits must not leave another request's to be sampled.
    logits.assign(std::ranges::count(entries, true, &Entry::wants_logits) * vocab_size,
                  std::numeric_limits<float>::quiet_NaN());
    verdicts.assign(entries.size(), KVSAFE_OK);
    sequences.clear();
    const Token* next_token = tokens.data();
    float* next_logits = logits.data();
    for (const Entry& entry : entries) {
      const Range positions = entry.pin.region().positions;
      sequences.push_back({.struct_size = sizeof(kvsafe_sequence),
                           .tokens = next_token,
                           .token_count = positions.size(),
                           .first_position = positions.begin,
                           .page_tables = entry.tables->pointers.data(),
                           .page_count = entry.tables->groups.front().size(),
                           .logits = entry.wants_logits ? next_logits : nullptr});
      next_token += positions.size();
      next_logits += entry.wants_logits ? vocab_size : 0;
    }
    return {.struct_size = sizeof(kvsafe_step),
            .sequences = sequences.data(),
            .sequence_count = sequences.size(),
            .sequence_stride = sizeof(kvsafe_sequence),
            .verdicts = verdicts.data()};
  }

  std::vector<Entry> entries;
  std::vector<Token> tokens;
  std::vector<float> logits;
  std::vector<kvsafe_sequence> sequences;
  std::vector<kvsafe_code> verdicts;
};

Batcher::Batcher(Loop& loop, Runner& runner, const ServingSettings& settings, Observer& observer)
    : loop_(loop),
      runner_(runner),
      settings_(settings),
      observer_(observer),
      spare_step_(std::make_unique<Step>()) {}

Batcher::~Batcher() = default;

void Batcher::compute(RequestId id, Lease& lease, uint64_t position, std::span<const Token> tokens,
                      Want want) {
  Sequence& sequence = sequences_[id];
  auto tables = sequence.tables ? std::move(sequence.tables) : std::make_shared<Tables>();
  sequence = {&lease, position, tokens, want, std::move(tables)};
  // As a later task, so that requests which become ready together share a step.
  if (!std::exchange(busy_, true)) loop_.post([this] { start_step(); });
}

void Batcher::start_step() {
  std::unique_ptr<Step> step = std::move(spare_step_);
  std::vector<std::pair<RequestId, Error>> refused;
  uint64_t budget = settings_.chunk_tokens;
  for (auto& [id, sequence] : sequences_) {
    // Prompts share the budget, oldest first. A lone token is free, so no prompt stalls a reply.
    uint64_t token_count = sequence.tokens.size();
    if (token_count > 1) {
      token_count = std::min(token_count, budget);
      budget -= token_count;
    }
    if (token_count == 0) continue;
    if (Status added = add_to_step(*step, id, sequence, token_count); !added) {
      refused.emplace_back(id, std::move(added).error());
    }
  }
  for (const auto& [id, why] : refused) observer_.on_failed(id, why);

  if (step->entries.empty()) {
    spare_step_ = std::move(step);
    // A refused prompt may have used up the budget of those behind it.
    busy_ = !refused.empty();
    if (busy_) loop_.post([this] { start_step(); });
    return;
  }
  watchdog_ = loop_.after(settings_.step_timeout, [this] {
    health_ = fail(Code::kDeadline, "the runner has not completed a step that began over {} ms ago",
                   to_ms(settings_.step_timeout));
    observer_.on_stalled(health_.error());
  });
  const kvsafe_step description = step->describe(settings_.vocab_size);
  runner_.submit(description,
                 loop_.completion([this, step = std::move(step)](const Status& result) mutable {
                   finish_step(std::move(step), result);
                   start_step();
                 }));
}

Status Batcher::add_to_step(Step& step, RequestId id, Sequence& sequence, uint64_t token_count) {
  Lease& lease = *sequence.lease;
  const Layout& layout = lease.pool().layout();
  const Range positions{sequence.position, sequence.position + token_count};
  Tables& tables = *sequence.tables;
  tables.groups.resize(layout.groups().size());
  tables.pointers.clear();
  for (size_t group = 0; group < tables.groups.size(); ++group) {
    auto& table = tables.groups[group];
    lease.append_pages(group, {table.size(), divide_up(positions.end, layout.page_tokens())},
                       table);
    KVSAFE_TRY(lease.check(group, table, positions.begin));
    tables.pointers.push_back(table.data());
  }
  KVSAFE_ASSIGN(WritePin pin, lease.begin_write(layout.all_planes(positions)));
  const bool wants_logits = sequence.want == Want::kLogits && token_count == sequence.tokens.size();
  step.entries.push_back({id, std::move(pin), sequence.tables, wants_logits});
  const auto tokens = sequence.tokens.first(token_count);
  step.tokens.insert(step.tokens.end(), tokens.begin(), tokens.end());
  return {};
}

void Batcher::finish_step(std::unique_ptr<Step> step, const Status& result) {
  watchdog_.reset();
  health_ = {};
  std::span<const float> unread_logits = step->logits;
  for (size_t index = 0; index < step->entries.size(); ++index) {
    Step::Entry& entry = step->entries[index];
    const auto logits = unread_logits.first(entry.wants_logits ? settings_.vocab_size : 0);
    unread_logits = unread_logits.subspan(logits.size());

    const auto found = sequences_.find(entry.id);
    if (found == sequences_.end()) continue;
    if (const kvsafe_code verdict = step->verdicts[index]; !result || verdict != KVSAFE_OK) {
      observer_.on_failed(entry.id, !result ? result.error()
                                            : Error{failure_code(verdict, Code::kRunner),
                                                    "the runner failed this request"});
      continue;
    }
    const Range positions = entry.pin.region().positions;
    std::move(entry.pin).commit();
    found->second.position = positions.end;
    found->second.tokens = found->second.tokens.subspan(positions.size());
    observer_.on_computed(entry.id, positions.end, logits);
  }
  step->entries.clear();
  step->tokens.clear();
  spare_step_ = std::move(step);
}

}  // namespace kvsafe
