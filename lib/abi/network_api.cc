#include "abi/arguments.h"
#include "carrier/carriers.h"

using namespace kvsafe;
using namespace kvsafe::abi;

namespace {

kvsafe_check export_finding(const Finding& finding) {
  kvsafe_check check{.result = static_cast<kvsafe_code>(finding.result),
                     .prefill = KVSAFE_PREFILL_LOCAL};
  copy_text(finding.name, check.name);
  copy_text(finding.message, check.message);
  return check;
}

}  // namespace

kvsafe_code kvsafe_network_inspect(const kvsafe_network_config* config, kvsafe_check* checks,
                                   size_t capacity, size_t stride, size_t* count,
                                   kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto given, read_optional_struct(config));
    KVSAFE_ASSIGN(const CarrierSettings settings, read_carriers(given));
    return write_structs(Carriers::inspect(settings), export_finding, checks, capacity, stride,
                         count);
  });
}
