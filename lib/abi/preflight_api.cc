#include "abi/arguments.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

kvsafe_check export_check(const Preflight::Check& check) {
  const auto& seen = check.seen;
  kvsafe_check exported{.result = seen ? KVSAFE_OK : static_cast<kvsafe_code>(seen.error().code),
                        .prefill = static_cast<uint32_t>(check.prefill),
                        .duration_ms = static_cast<uint64_t>(to_ms(check.duration)),
                        .round_trip_ns = static_cast<uint64_t>(check.link.round_trip.count()),
                        .bytes_per_second = check.link.bytes_per_second};
  copy_text(check.link.transport, exported.transport);
  copy_text(check.name, exported.name);
  copy_text(seen ? *seen : seen.error().message, exported.message);
  return exported;
}

}  // namespace

kvsafe_code kvsafe_preflight_start(kvsafe_node node, const kvsafe_preflight_options* options,
                                   kvsafe_queue queue, uint64_t user_data,
                                   kvsafe_preflight* preflight, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find_decode(node));
    KVSAFE_ASSIGN(const auto given, read_optional_struct(options));
    KVSAFE_TRY(check_flags(given.flags, KVSAFE_PREFLIGHT_LINK));
    const auto kind = given.flags == 0 ? Preflight::Kind::kOutput : Preflight::Kind::kLink;
    KVSAFE_ASSIGN(auto operation, begin_operation(queue, user_data, found->stop_reason()));
    const auto view = std::make_shared<HostPreflight>();
    return publish(preflight, view, [&] {
      return view->start(*found, PrefillId{given.prefill}, kind, std::move(operation));
    });
  });
}

kvsafe_code kvsafe_preflight_get_checks(kvsafe_preflight preflight, kvsafe_check* checks,
                                        size_t capacity, size_t stride, size_t* count,
                                        kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto found, find(preflight));
    const auto convert = [](const auto& check) { return export_check(*check); };
    return write_structs(found->checks(), convert, checks, capacity, stride, count);
  });
}

kvsafe_code kvsafe_preflight_release(kvsafe_preflight preflight, kvsafe_error* error) {
  return cancel_and_release(preflight, error);
}
