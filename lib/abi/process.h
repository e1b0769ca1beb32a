#pragma once

// What becomes of the library's objects at dlclose(), exit() and fork().

#include "base/result.h"

namespace kvsafe::abi {

// Call it before making a handle.
Status watch_process();

// Call it before making a pool or a node. An exit handler that was registered before main() runs
// too late, so these do not rely on one that an earlier handle brought.
Status watch_process_for_pools();

}  // namespace kvsafe::abi
