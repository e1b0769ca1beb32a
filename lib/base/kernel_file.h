#pragma once

#include <string>

namespace kvsafe {

// The short first line of a file in /proc or /sys, without its end. Empty if it cannot be read.
std::string read_kernel_file(const std::string& path);

}  // namespace kvsafe
