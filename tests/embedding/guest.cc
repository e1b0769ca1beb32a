#include "tests/embedding/guest.h"

#include <algorithm>
#include <thread>

#include "tests/transports/platform.h"

namespace kvsafe::embedding {
namespace {

uint32_t element_bytes(uint32_t dtype) {
  if (dtype == KVSAFE_DTYPE_F32) return 4;
  return dtype == KVSAFE_DTYPE_F16 || dtype == KVSAFE_DTYPE_BF16 ? 2 : 1;
}

uint64_t stir(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15;
  return state ^ state >> 29;
}

// Gives `visit` each byte of a head, and what belongs there.
template <typename Visit>
void for_each_byte(const std::vector<std::byte*>& bytes, const Request& request, uint64_t position,
                   uint64_t plane, uint64_t head, Visit visit) {
  uint64_t state = stir(stir(std::hash<std::string>()(request.tenant), plane), head);
  for (uint64_t at = 0; at <= position; ++at) state = stir(state, request.tokens.at(at));
  for (std::byte* byte : bytes) visit(*byte, static_cast<std::byte>(state = stir(state, 1)));
}

void spin_until(const std::function<bool()>& done) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (!done()) {
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error("it never came");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

}  // namespace

Guest::Guest(Shape given, const kvsafe_network_config* network) : shape_(std::move(given)) {
  for (kvsafe_group& group : shape_.groups) group.struct_size = sizeof group;
  for (const Tensor& tensor : shape_.tensors) {
    const uint32_t shard_count = std::max(shape_.groups[tensor.group].shard_count, 1U);
    const uint64_t flags = (tensor.is_opaque ? KVSAFE_PLANE_OPAQUE : 0) |
                           (holds(planes_.size()) ? 0 : KVSAFE_PLANE_ELSEWHERE);
    planes_.push_back({.struct_size = sizeof(kvsafe_plane),
                       .dtype = tensor.dtype,
                       .head_count = tensor.head_count / std::min(shape_.ranks, shard_count),
                       .head_size = tensor.head_bytes / element_bytes(tensor.dtype),
                       .group = tensor.group,
                       .flags = flags});
  }
  std::vector<uint64_t> offsets(planes_.size());
  uint64_t size_bytes = 0;
  for (uint32_t group = 0; group < shape_.groups.size(); ++group) {
    const uint64_t offset = shape_.is_overlaid ? 0 : size_bytes;
    size_bytes = std::max(size_bytes, offset + arrange(group, offset, offsets));
  }
  memory_ = conformance::allocate_to_adopt(size_bytes);
  std::fill_n(memory_.get(), size_bytes, kPoison);
  for (uint32_t plane = 0; plane < planes_.size(); ++plane) {
    if (holds(plane)) planes_[plane].base = memory_.get() + offsets[plane];
  }

  kvsafe_layout layout = toy::layout_of(planes_, shape_.page_tokens, shape_.page_count);
  layout.block_tokens = shape_.block_tokens;
  layout.groups = shape_.groups.data();
  layout.group_count = shape_.groups.size();
  layout.group_stride = sizeof(kvsafe_group);
  layout.tensor_rank = shape_.rank;
  layout.tensor_ranks = shape_.ranks;
  layout.flags = shape_.is_overlaid ? KVSAFE_LAYOUT_OVERLAID : 0;
  const kvsafe_pool_config config{.struct_size = sizeof config,
                                  .layout = &layout,
                                  .model_id = "guest",
                                  .context_tokens = shape_.context_tokens,
                                  .device = conformance::pool_device(),
                                  .host_picks_pages = 1,
                                  .reserved_pages = shape_.reserved_pages,
                                  .end_queue = queue()};
  pool_ = decltype(pool_)::create(kvsafe_pool_create, &config);
  if (!network) return;
  const kvsafe_endpoint_config online{.struct_size = sizeof online, .network = network};
  endpoint_ = decltype(endpoint_)::create(kvsafe_endpoint_create, pool(), &online);
}

Guest::~Guest() {
  requests_.clear();
  go_offline();
  if (testing::Test::HasFailure()) return;  // Its pages may never come back.
  EXPECT_NO_THROW({
    spin_until([&] { return stats().pages_in_use == 0; });
    pool_ = {};
    await(0);  // Only then may its memory go.
  });
}

uint64_t Guest::arrange(uint32_t group, uint64_t offset, std::vector<uint64_t>& offsets) {
  const kvsafe_region held = planes_of(group);
  const auto planes = std::span(planes_).subspan(held.first_plane, held.plane_count);
  const size_t planes_axis = shape_.order.find('L');
  // Sets the strides of some axes, from the innermost, and gives the size of them all.
  const auto lay_out = [&](kvsafe_plane& plane, std::string_view axes, uint64_t stride) {
    for (size_t axis = axes.size(); axis-- > 0;) {
      if (axes[axis] == 'B') plane.page_stride = std::exchange(stride, stride * shape_.page_count);
      if (axes[axis] == 'H') plane.head_stride = std::exchange(stride, stride * plane.head_count);
      if (axes[axis] == 'N') plane.token_stride = std::exchange(stride, stride * slot_count(group));
    }
    return stride;
  };
  uint64_t inner_bytes = 0;
  for (kvsafe_plane& plane : planes) {
    offsets[&plane - planes_.data()] = offset + inner_bytes;
    inner_bytes += lay_out(plane, shape_.order.substr(planes_axis + 1),
                           uint64_t{plane.head_size} * element_bytes(plane.dtype));
  }
  uint64_t size_bytes = 0;
  for (kvsafe_plane& plane : planes) {
    size_bytes = lay_out(plane, shape_.order.substr(0, planes_axis), inner_bytes);
  }
  return size_bytes;
}

std::string Guest::address() const { return cli::address_of(endpoint()); }

uint64_t Guest::page_tokens(uint32_t group) const {
  if (is_state(group)) return UINT32_MAX;
  const uint32_t own = shape_.groups[group].page_tokens;
  return own != 0 ? own : shape_.page_tokens;
}

kvsafe_region Guest::planes_of(uint32_t group) const {
  auto region = cli::defaults<kvsafe_region>();
  for (uint32_t plane = 0; plane < planes_.size(); ++plane) {
    if (planes_[plane].group != group || !holds(plane)) continue;
    if (region.plane_count++ == 0) region.first_plane = plane;
  }
  return region;
}

bool Guest::holds(uint32_t plane) const {
  return plane >= shape_.first_plane && plane < shape_.end_plane;
}

uint32_t Guest::first_head(uint32_t plane) const {
  const uint32_t part_count = shape_.tensors[plane].head_count / planes_[plane].head_count;
  return shape_.rank * part_count / shape_.ranks * planes_[plane].head_count;
}

uint64_t Guest::slot_of(const Request& request, uint32_t group, uint64_t position) const {
  return request.tables[group].at(position / page_tokens(group)) * slot_count(group) +
         position % slot_count(group);
}

std::vector<std::byte*> Guest::bytes_of(uint32_t plane, uint64_t slot, uint32_t head) const {
  const kvsafe_plane& place = planes_[plane];
  const Tensor& tensor = shape_.tensors[plane];
  const uint64_t slots = slot_count(place.group);
  std::byte* first = static_cast<std::byte*>(place.base) + slot / slots * place.page_stride +
                     head * place.head_stride +
                     slot % slots * (tensor.is_opaque ? 1 : place.token_stride);
  std::vector<std::byte*> bytes(tensor.head_bytes);
  for (size_t at = 0; at < bytes.size(); ++at) {
    bytes[at] = first + at * (tensor.is_opaque ? slots : 1);
  }
  return bytes;
}

Request& Guest::claim(const Tokens& tokens, const std::string& tenant) {
  const auto scope =
      cli::Scope::create(kvsafe_scope_create, tenant.data(), tenant.size(), nullptr, 0, nullptr, 0);
  return requests_.emplace_back(
      tenant, tokens,
      Lease::create(kvsafe_lease_claim, pool(), scope.get(), tokens.data(), tokens.size()),
      std::vector<Pages>(shape_.groups.size()));
}

void Guest::add(Request& request, const Pages& pages, uint32_t group, uint32_t flags) {
  cli::call(kvsafe_lease_add_pages, request.lease.get(), group, pages.data(), pages.size(), flags,
            nullptr);
  request.tables[group].insert(request.tables[group].end(), pages.begin(), pages.end());
  conformance::await_default_stream();
}

void Guest::share(Request& request, const Pages& pages, uint32_t group) {
  cli::call(kvsafe_lease_share_pages, request.lease.get(), group, pages.data(), pages.size());
  Pages& table = request.tables[group];
  table.resize(std::max(table.size(), pages.size()));
  std::ranges::copy(pages, table.begin());
}

void Guest::allocate(Request& request, uint32_t flags) {
  for (uint32_t group = 0; group < shape_.groups.size(); ++group) {
    while (request.tables[group].size() * page_tokens(group) < request.tokens.size()) {
      add(request, {--unused_end_}, group, flags);
    }
  }
}

void Guest::release(Request& request) const {
  const uint64_t before = stats().pages_quarantined;
  request.lease = {};
  await_quarantined(before);
}

Request& Guest::prefill(const Tokens& tokens, const Pages& pages, const std::string& tenant) {
  Request& request = claim(tokens, tenant);
  add(request, pages);
  compute(request, tokens.size());
  return request;
}

Step Guest::plan(std::vector<Step::Row> rows) const {
  Step step{.rows = std::move(rows)};
  for (uint32_t group = 0; group < shape_.groups.size(); ++group) {
    Pages& pages = step.pages.emplace_back();
    std::vector<int64_t>& slots = step.slots.emplace_back();
    for (const auto& [request, token_count] : step.rows) {
      const size_t first = pages.size();
      pages.resize(first + Step::kRowStride);
      if (request) std::ranges::copy(request->tables[group], &pages[first]);
      for (uint64_t at = 0; at < token_count; ++at) {
        slots.push_back(
            request ? static_cast<int64_t>(slot_of(*request, group, request->computed + at)) : -1);
      }
    }
  }
  return step;
}

void Guest::pin(Step& step) const {
  std::vector<kvsafe_row> rows(step.rows.size());
  std::ranges::transform(step.rows, rows.begin(), [](const Step::Row& row) {
    return kvsafe_row{sizeof(kvsafe_row), row.request ? row.request->lease.get() : kvsafe_lease{},
                      row.request ? row.request->computed : 0, row.token_count};
  });
  std::vector<kvsafe_step_tables> tables(shape_.groups.size());
  for (uint32_t group = 0; group < tables.size(); ++group) {
    tables[group] = {sizeof(kvsafe_step_tables), step.pages[group].data(), Step::kRowStride};
    if (is_state(group)) continue;
    tables[group].slots = step.slots[group].data();
    tables[group].slot_count = step.slots[group].size();
  }
  step.verdicts.assign(rows.size(), KVSAFE_E_INTERNAL);
  step.pin =
      Pin::create(kvsafe_pin_step, pool(), rows.data(), rows.size(), sizeof rows[0], tables.data(),
                  tables.size(), sizeof tables[0], nullptr, step.verdicts.data());
}

void Guest::run(const Step& step, uint32_t first_plane, uint32_t end_plane) {
  conformance::await_default_stream();
  for (uint32_t plane = first_plane; plane < std::min<size_t>(end_plane, planes_.size()); ++plane) {
    auto slot = step.slots[planes_[plane].group].begin();
    for (const auto& [request, token_count] : step.rows) {
      for (uint64_t at = 0; at < token_count; ++at, ++slot) {
        for (uint32_t head = 0; request && holds(plane) && head < planes_[plane].head_count;
             ++head) {
          for_each_byte(bytes_of(plane, *slot, head), *request, request->computed + at, plane,
                        first_head(plane) + head,
                        [](std::byte& byte, std::byte own) { byte = own; });
        }
      }
    }
  }
}

void Guest::commit(Step& step) {
  cli::call(kvsafe_pin_commit, step.pin.get());
  for (const auto& [request, token_count] : step.rows) {
    if (request) request->computed += token_count;
  }
}

void Guest::compute(Request& request, uint64_t token_count) {
  Step step = plan({{&request, token_count}});
  pin(step);
  run(step);
  commit(step);
}

Seal Guest::seal(const Request& request, const kvsafe_region* region) {
  Seal made = Seal::create(kvsafe_seal_create, request.lease.get(), region, nullptr, queue(),
                           next_operation());
  EXPECT_TRUE(ended_as(await(last_operation_), KVSAFE_STATE_FINISHED, KVSAFE_OK));
  return made;
}

void Guest::await_pin_count(const Request& request, uint64_t count) {
  spin_until([&] {
    uint64_t now = 0;
    cli::call(kvsafe_lease_get_pin_count, request.lease.get(), &now);
    return now == count;
  });
}

void Guest::await_quarantined(uint64_t count) const {
  spin_until([&] { return stats().pages_quarantined == count; });
}

kvsafe_stats Guest::stats() const {
  auto stats = cli::defaults<kvsafe_stats>();
  cli::call(kvsafe_pool_get_stats, pool(), &stats);
  return stats;
}

void Guest::check(const Request& request, uint64_t position_count, uint32_t group) {
  const Pages& table = request.tables[group];
  cli::call(kvsafe_lease_check, request.lease.get(), group, table.data(), table.size(),
            position_count);
}

bool Guest::is_readable(const Request& request, uint64_t position_count) const {
  for (uint32_t group = 0; group < shape_.groups.size(); ++group) {
    const Pages& table = request.tables[group];
    if (planes_of(group).plane_count != 0 &&
        kvsafe_lease_check(request.lease.get(), group, table.data(), table.size(), position_count,
                           nullptr) != KVSAFE_OK) {
      return false;
    }
  }
  return true;
}

bool Guest::is_exact(const Request& request, uint64_t position_count) const {
  conformance::await_default_stream();
  bool exact = true;
  for (uint32_t plane = 0; plane < planes_.size(); ++plane) {
    const uint32_t group = planes_[plane].group;
    for (uint64_t at = is_state(group) ? position_count - 1 : 0; at < position_count; ++at) {
      if (!holds(plane) || request.tables[group][at / page_tokens(group)] == KVSAFE_NO_PAGE)
        continue;
      for (uint32_t head = 0; head < planes_[plane].head_count; ++head) {
        for_each_byte(bytes_of(plane, slot_of(request, group, at), head), request, at, plane,
                      first_head(plane) + head,
                      [&](std::byte byte, std::byte own) { exact = exact && byte == own; });
      }
    }
  }
  return exact;
}

bool Guest::is_filled(uint32_t page, std::byte value, uint32_t group) const {
  conformance::await_default_stream();
  const kvsafe_region held = planes_of(group);
  for (uint32_t plane = held.first_plane; plane < held.first_plane + held.plane_count; ++plane) {
    for (uint64_t at = 0; at < slot_count(group) * planes_[plane].head_count; ++at) {
      const uint64_t slot = page * slot_count(group) + at % slot_count(group);
      for (const std::byte* byte : bytes_of(plane, slot, at / slot_count(group))) {
        if (*byte != value) return false;
      }
    }
  }
  return true;
}

testing::AssertionResult is_refused(const std::function<void()>& call, kvsafe_code code,
                                    std::string_view words) {
  try {
    call();
    return testing::AssertionFailure() << "it succeeded";
  } catch (const cli::Failure& failure) {
    const bool has_words = std::string_view(failure.what()).find(words) != std::string_view::npos;
    return testing::AssertionResult(failure.code() == code && has_words)
           << kvsafe_code_name(failure.code()) << ": " << failure.what();
  }
}

}  // namespace kvsafe::embedding
