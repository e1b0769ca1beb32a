#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

// A module is a shared object that needs libraries which the core must load without. It lies in a
// folder named for this release, beside the core's own file, and exports only kvsafe_module().

namespace kvsafe {

// The module's table, or null if `version` is not the one that it was built with.
using ModuleEntry = void* (*)(const char* version);

// The folder that holds this release's modules, whether or not it exists.
Result<std::string> module_folder();

// The table of the module `name`. It stays loaded even if the core is unloaded, since the libraries
// behind it keep state that they never free. `needs` tells an operator what to install.
Result<void*> load_module_from(const std::string& folder, std::string_view name,
                               const char* version, std::string_view needs);

// The same, from this release's folder.
template <typename Table>
Result<Table*> load_module(std::string_view name, const char* version, std::string_view needs) {
  KVSAFE_ASSIGN(const std::string folder, module_folder());
  KVSAFE_ASSIGN(void* const table, load_module_from(folder, name, version, needs));
  return static_cast<Table*>(table);
}

}  // namespace kvsafe
