// What the library says of itself.

#include "abi/entry.h"
#include "carrier/nccl_carrier.h"
#include "carrier/verbs_carrier.h"
#include "gpu/gpu.h"
#include "request/report.h"

using namespace kvsafe;
using namespace kvsafe::abi;

static_assert(KVSAFE_VERSION_NUMBER == KVSAFE_PROJECT_VERSION_NUMBER,
              "kvsafe.h and CMakeLists.txt must name the same version");

const char* kvsafe_version() { return KVSAFE_PROJECT_VERSION; }

uint32_t kvsafe_version_number() { return KVSAFE_VERSION_NUMBER; }

kvsafe_code kvsafe_feature_check(const char* name, kvsafe_error* error) {
  return enter(error, [&]() -> Status {
    KVSAFE_ASSIGN(const auto copy, read_required_string(name, KVSAFE_MESSAGE_SIZE, "name"));
    const std::string_view feature = copy;
    if (feature == "cuda") return gpu::load_driver().map([](const auto*) {});
    if (feature == "nccl") return check_nccl();
    if (feature == "verbs") return verbs::load_stack().map([](const auto*) {});
    return fail(Code::kUnsupported,
                "this library has no feature \"{}\"; ask for cuda, nccl or verbs", feature);
  });
}

const char* kvsafe_code_name(kvsafe_code code) { return name_of(static_cast<Code>(code)); }

const char* kvsafe_state_name(uint32_t state) { return name_of(static_cast<State>(state)); }

const char* kvsafe_phase_name(uint32_t phase) { return name_of(static_cast<Phase>(phase)); }
