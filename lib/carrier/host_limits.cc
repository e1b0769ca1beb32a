#include "carrier/host_limits.h"

#include <sys/resource.h>

#include "base/kernel_file.h"

namespace kvsafe {
namespace {

constexpr const char* kShmemPath = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";
constexpr const char* kYamaPath = "/proc/sys/kernel/yama/ptrace_scope";
constexpr uint64_t kLeastUsefulPeers = 64;

// Its value, or of a list such as "always [never]", the chosen one. Empty if there is none.
std::string read_kernel_setting(const std::string& path) {
  std::string text = read_kernel_file(path);
  const size_t bracket = text.find('[');
  if (bracket == std::string::npos) return text;
  return text.substr(bracket + 1, text.find(']') - bracket - 1);
}

Finding inspect_open_files(const CarrierSettings& settings) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  // A stream for each thread, the express one, and the control connection.
  const uint64_t per_peer = settings.thread_count + 2;
  std::string stated =
      fmt::format("the limit on open files is {}, and a peer over TCP takes up to {}",
                  limit.rlim_cur, per_peer);
  if (limit.rlim_cur / per_peer >= kLeastUsefulPeers) {
    return {"open_files", Code::kOk, std::move(stated)};
  }
  return {"open_files", Code::kUnsupported,
          stated +
              "; raise it with `ulimit -n`, LimitNOFILE in a systemd unit, or `--ulimit nofile` "
              "for a container"};
}

// Pools ask for huge pages, so "advise" is enough.
Finding inspect_huge_pages(const std::string& root) {
  const std::string mode = read_kernel_setting(root + kShmemPath);
  if (mode.empty()) {
    return {"huge_pages", Code::kUnsupported,
            fmt::format("{} cannot be read, so a shared pool may get no huge pages; mount /sys, or "
                        "use a kernel with transparent huge pages",
                        kShmemPath)};
  }
  if (mode != "never" && mode != "deny") {
    return {"huge_pages", Code::kOk,
            fmt::format("a shared pool can get huge pages (shmem_enabled is {})", mode)};
  }
  return {"huge_pages", Code::kUnsupported,
          fmt::format("a shared pool gets no huge pages (shmem_enabled is {}); write \"advise\" to "
                      "{}, or name a transport other than shm, which keeps the pool private",
                      mode, kShmemPath)};
}

Finding inspect_ptrace(const std::string& root) {
  const std::string scope = read_kernel_setting(root + kYamaPath);
  if (scope.empty() || scope == "0") {
    return {"ptrace", Code::kOk, "Yama does not keep peers from reading a pool's adopted memory"};
  }
  const char* const remedy =
      scope == "3" ? "set kernel.yama.ptrace_scope to 0 and reboot"
                   : "give the reader CAP_SYS_PTRACE, or run `sysctl kernel.yama.ptrace_scope=0`";
  return {"ptrace", Code::kUnsupported,
          fmt::format("Yama's ptrace_scope is {}, so a pool on adopted memory cannot use shm; let "
                      "the library allocate the pool, or {}",
                      scope, remedy)};
}

}  // namespace

std::vector<Finding> inspect_host_limits(const CarrierSettings& settings, const std::string& root) {
  return {inspect_open_files(settings), inspect_huge_pages(root), inspect_ptrace(root)};
}

}  // namespace kvsafe
