#pragma once

#include <thread>

#include "base/function.h"
#include "base/result.h"

namespace kvsafe {

// Starts a thread that blocks the host's signals, so that they keep going to the host's threads,
// and that has the default floating-point mode. `name` has at most 15 characters, and `body` must
// not throw.
Result<std::thread> start_thread(const char* name, Task body);

}  // namespace kvsafe
