#include "base/module.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>

namespace kvsafe {
namespace {

Result<std::string> real_folder_of(const std::string& file) {
  std::array<char, PATH_MAX> real{};
  if (!realpath(file.c_str(), real.data())) {
    return fail(Code::kUnsupported, "cannot find the modules, which lie beside {}: {}", file,
                errno_text(errno));
  }
  const std::string_view path = real.data();
  return std::string(path.substr(0, path.rfind('/')));
}

const char* loader_error() {
  const char* words = dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
  return words ? words : "no reason given";
}

}  // namespace

Result<std::string> module_folder() {
  static constexpr char kInTheCore = 0;
  Dl_info info{};
  void* handle = nullptr;
  if (dladdr1(&kInTheCore, &info, &handle, RTLD_DL_LINKMAP) == 0) {
    return fail(Code::kUnsupported, "cannot find the library's own file, nor so its modules");
  }
  const std::string_view file = static_cast<const link_map*>(handle)->l_name;
  if (file.empty()) {
    // The core is part of a test or a benchmark, one folder down in the build tree.
    KVSAFE_ASSIGN(const std::string folder, real_folder_of("/proc/self/exe"));
    return folder + "/../lib/" KVSAFE_MODULE_FOLDER;
  }
  // The file's name may be relative to a folder that the host has since left. Its origin is not.
  std::array<char, PATH_MAX> origin{};
  if (dlinfo(handle, RTLD_DI_ORIGIN, origin.data()) != 0) {
    return fail(Code::kUnsupported, "cannot find the folder of {}: {}", file, loader_error());
  }
  const std::string_view name = file.substr(file.rfind('/') + 1);
  return real_folder_of(fmt::format("{}/{}", origin.data(), name)).value_or(origin.data()) +
         "/" KVSAFE_MODULE_FOLDER;
}

Result<void*> load_module_from(const std::string& folder, std::string_view name,
                               const char* version, std::string_view needs) {
  const std::string path = fmt::format("{}/{}.so", folder, name);
  if (access(path.c_str(), F_OK) != 0) {
    return fail(Code::kUnsupported,
                "the {} module is not installed at {}; install it, or build the library with {}",
                name, path, needs);
  }
  void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!handle) {
    return fail(Code::kUnsupported, "cannot load the {} module: {}; install {}", name,
                loader_error(), needs);
  }
  const auto entry = reinterpret_cast<ModuleEntry>(dlsym(handle, "kvsafe_module"));
  void* const table = entry ? entry(version) : nullptr;
  dlclose(handle);
  if (!table) {
    return fail(Code::kUnsupported,
                "{} is not the module that this library needs, which is {}; install the two from "
                "one build",
                path, version);
  }
  return table;
}

}  // namespace kvsafe
