// Pins.

#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

using PinKind = PinEntry::Kind;

constexpr size_t kMaxManifestBytes = size_t{1} << 32;
constexpr size_t kMaxStepRows = 65536;

// `begin` fills the entry in, and lists every pin that must last until the stream gets there. A
// write that has begun leaves its mark on the lease, so it must not allocate after that.
template <typename Begin>
Status make_pin(Pool& pool, PinKind kind, void* stream, kvsafe_pin* pin, Begin begin) {
  KVSAFE_TRY(require(pin, "pin"));
  KVSAFE_ASSIGN(const Stream accepted, pool.memory().accept_stream(stream));
  const auto entry = std::make_shared<PinEntry>(pool, accepted);
  entry->kind = kind;
  const auto held = std::make_shared<std::vector<Pin>>(1, entry->pool);
  const Pin extension = pool.memory().extend(held, accepted);
  entry->extension = extension ? extension : held;
  return publish(pin, entry, [&]() -> Status {
    KVSAFE_TRY(begin(*entry, *held));
    return pool.memory().health();  // If that fails, no tail has been zeroed.
  });
}

// For a pin that is about to use its stream.
template <typename Use>
Status with_writing_pin(kvsafe_pin pin, Use use) {
  return with_pin(pin, [&](PinEntry& entry) -> Status {
    if (entry.kind == PinKind::kRead) {
      return fail(Code::kInvalidArgument, "this pin is for reading; release it");
    }
    KVSAFE_TRY(entry.check_is_live());
    return use(entry);
  });
}

Result<std::vector<StepTables>> read_tables(const Layout& layout, std::span<const StepRow> rows,
                                            const kvsafe_step_tables* tables, size_t count,
                                            size_t stride) {
  if (count != layout.groups().size()) {
    return fail(Code::kInvalidArgument, "there are tables for {} groups, but the layout has {}",
                count, layout.groups().size());
  }
  KVSAFE_ASSIGN(const auto all, read_structs(tables, count, stride, "table"));
  uint64_t token_count = 0;
  for (const StepRow& row : rows) token_count += row.positions.size();
  std::vector<StepTables> read;
  for (const Group& group : layout.groups()) {
    const kvsafe_step_tables& given = all[read.size()];
    KVSAFE_TRY(read_limit(given.row_entries, 0, kMaxPages, "row_entries"));
    const size_t entry_count = group.planes.empty() ? 0 : rows.size() * given.row_entries;
    KVSAFE_ASSIGN(const auto pages, read_array(given.pages, entry_count, SIZE_MAX, "pages"));
    KVSAFE_ASSIGN(const auto slots, read_array(given.slots, given.slot_count, SIZE_MAX, "slots"));
    if (given.slots && slots.size() != token_count) {
      return fail(Code::kInvalidArgument, "group {} has {} slots, but the rows have {} tokens",
                  read.size(), slots.size(), token_count);
    }
    read.push_back({pages, given.row_entries, slots});
  }
  return read;
}

void verify(PinEntry& entry, ByteView bytes, std::shared_ptr<Operation> operation) {
  Arrival& arrival = *entry.arrival;
  // The manifest crossed a network, so a damaged one is the transfer's failure, not the call's.
  Result<Manifest> manifest = Manifest::decode(bytes, arrival.pool().format().hash);
  if (manifest && !manifest->region.overlaps(arrival.region())) return operation->end(Status());
  if (manifest) {
    manifest = manifest->part_in(arrival.region(),
                                 arrival.pool().layout().group_of(arrival.region()).block_tokens);
  }
  const auto part =
      std::make_shared<Arrival::Part>(entry.arrival, manifest ? manifest->region : Region{});
  Completion<> done = [operation = std::move(operation), part](const Status& verdict) {
    const uint64_t size_bytes = verdict ? part->size_bytes() : 0;
    part->end(verdict);
    operation->end(verdict, {size_bytes});
  };
  if (!manifest) return done(fail(std::move(manifest).error()));
  if (Status begun = part->begin(); !begun) return done(std::move(begun));
  try {
    arrival.verify(std::move(*manifest), entry.stream, std::move(done));
  } catch (...) {
    if (part->arrival()) part->end({});  // As if it had not begun.
    throw;
  }
}

}  // namespace

kvsafe_code kvsafe_pin_read(kvsafe_lease lease, void* stream, kvsafe_pin* pin,
                            kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    return make_pin(found->pool(), PinKind::kRead, stream, pin, [&](PinEntry&, auto& held) {
      held.push_back(found->pin());
      return Status();
    });
  });
}

kvsafe_code kvsafe_pin_write(kvsafe_lease lease, const kvsafe_region* region, void* stream,
                             kvsafe_pin* pin, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    KVSAFE_ASSIGN(const Region slots, read_region(region, *found));
    return make_pin(found->pool(), PinKind::kWrite, stream, pin,
                    [&](PinEntry& entry, auto& held) -> Status {
                      held.reserve(2);
                      entry.writes.reserve(1);
                      KVSAFE_ASSIGN(WritePin write, found->begin_write(slots, entry.stream));
                      held.push_back(write.share());
                      entry.writes.push_back(std::move(write));
                      return {};
                    });
  });
}

kvsafe_code kvsafe_pin_step(kvsafe_pool pool, const kvsafe_row* rows, size_t row_count,
                            size_t row_stride, const kvsafe_step_tables* tables, size_t group_count,
                            size_t tables_stride, void* stream, kvsafe_code* verdicts,
                            kvsafe_pin* pin, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    if (row_count == 0 || row_count > kMaxStepRows) {
      return fail(Code::kInvalidArgument, "a step has {} rows, but must have from 1 to {}",
                  row_count, kMaxStepRows);
    }
    if (verdicts) std::fill_n(verdicts, row_count, KVSAFE_OK);
    KVSAFE_ASSIGN(const auto found, find(pool));
    KVSAFE_TRY(check_stride<kvsafe_row>(row_stride));
    Result<std::vector<StepRow>> read = read_rows(rows, row_count, row_stride, kMaxStepRows);
    if (!read && verdicts && rows) {
      for (size_t row = 0; row < row_count; ++row) {
        const auto alone = read_rows(&element_at(rows, row_stride, row), 1, row_stride, 1);
        verdicts[row] = alone ? KVSAFE_OK : static_cast<kvsafe_code>(alone.error().code);
      }
    }
    KVSAFE_ASSIGN(const auto step_rows, std::move(read));
    KVSAFE_ASSIGN(const auto step_tables,
                  read_tables(found->layout(), step_rows, tables, group_count, tables_stride));
    std::vector<Code> codes(row_count, Code::kOk);
    Status made =
        make_pin(*found, PinKind::kWrite, stream, pin, [&](PinEntry& entry, auto& held) -> Status {
          held.reserve(1 + row_count * (1 + group_count));
          KVSAFE_ASSIGN(StepPin step,
                        StepPin::begin(*found, step_rows, step_tables, entry.stream, codes));
          std::ranges::move(step.reads, std::back_inserter(held));
          for (const WritePin& write : step.writes) held.push_back(write.share());
          entry.writes = std::move(step.writes);
          return {};
        });
    if (verdicts) {
      std::ranges::transform(codes, verdicts,
                             [](Code code) { return static_cast<kvsafe_code>(code); });
    }
    return made;
  });
}

kvsafe_code kvsafe_pin_advance(kvsafe_pin pin, uint32_t first_plane, uint32_t plane_count,
                               kvsafe_error* error) {
  return enter(error, [&] {
    return with_writing_pin(pin, [&](PinEntry& entry) -> Status {
      if (entry.kind != PinKind::kWrite) {
        return fail(Code::kInvalidArgument, "a receive pin's slots become readable all at once");
      }
      const Range planes{first_plane, uint64_t{first_plane} + plane_count};
      if (planes.empty() || !entry.pool->layout().held_planes().contains(planes)) {
        return fail(Code::kInvalidArgument, "planes [{}, {}) are none, or not this pool's",
                    planes.begin, planes.end);
      }
      for (WritePin& write : entry.writes) {
        if (write.region().planes.intersect(planes).empty()) continue;
        entry.memory().note_write(write.lease_pin(), entry.stream);
        write.advance(planes);
      }
      return {};
    });
  });
}

kvsafe_code kvsafe_pin_receive(kvsafe_lease lease, const kvsafe_region* region, void* stream,
                               kvsafe_pin* pin, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(lease));
    KVSAFE_ASSIGN(const Region slots, read_region(region, *found));
    KVSAFE_TRY(check_starts_block(found->pool().layout(), slots));
    return make_pin(found->pool(), PinKind::kReceive, stream, pin,
                    [&](PinEntry& entry, auto& held) -> Status {
                      held.reserve(2);
                      KVSAFE_ASSIGN(entry.arrival, Arrival::begin(*found, slots, entry.stream));
                      held.push_back(entry.arrival);
                      return {};
                    });
  });
}

kvsafe_code kvsafe_pin_verify(kvsafe_pin pin, const void* manifest, size_t manifest_size,
                              kvsafe_queue queue, uint64_t user_data, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const ByteView bytes, read_array(static_cast<const std::byte*>(manifest),
                                                   manifest_size, kMaxManifestBytes, "manifest"));
    return with_writing_pin(pin, [&](PinEntry& entry) -> Status {
      KVSAFE_TRY(entry.check_receives());
      KVSAFE_ASSIGN(const auto operation, begin_operation(queue, user_data));
      verify(entry, bytes, operation);
      operation->mark_started();
      return {};
    });
  });
}

kvsafe_code kvsafe_pin_get_verdict(kvsafe_pin pin, kvsafe_error* error) {
  return enter(error, [&] { return find_arrival(pin).and_then(&Arrival::verdict); });
}

// If memory runs out, the host keeps its handle, and a second try commits the rest.
kvsafe_code kvsafe_pin_commit(kvsafe_pin pin, kvsafe_error* error) {
  return enter(error, [&] {
    return with_writing_pin(pin, [&](PinEntry& entry) -> Status {
      if (entry.arrival) {
        KVSAFE_TRY(entry.arrival->verdict());
        KVSAFE_TRY(entry.arrival->commit());
      }
      for (; !entry.writes.empty(); entry.writes.pop_back()) {
        entry.memory().note_write(entry.writes.back().lease_pin(), entry.stream);
        std::move(entry.writes.back()).commit();
      }
      table_of(pin).take(pin.id);
      entry.let_go();
      return {};
    });
  });
}

kvsafe_code kvsafe_pin_release(kvsafe_pin pin, kvsafe_error* error) {
  return release_on_stream(pin, error);
}
