#include "base/mapping.h"

#include "tests/support/matchers.h"
#include "tests/support/temp_dir.h"

namespace kvsafe {
namespace {

TEST(Mapping, ContainersLimitCountsInEitherVersionOfCgroups) {
  const TempDir cgroup;
  const uint64_t machine = memory_limit_bytes(cgroup.path());
  cgroup.write("memory.max", "max\n");
  EXPECT_EQ(memory_limit_bytes(cgroup.path()), machine);
  cgroup.write("memory.max", "2000000\n");
  EXPECT_EQ(memory_limit_bytes(cgroup.path()), 2000000U);
  std::filesystem::create_directory(cgroup.path("memory"));
  cgroup.write("memory/memory.limit_in_bytes", "1000000\n");
  EXPECT_EQ(memory_limit_bytes(cgroup.path()), 1000000U);
}

TEST(Mapping, MoreThanCouldEverBeBackedIsRefusedWithBothNumbers) {
  const uint64_t limit = memory_limit_bytes();
  EXPECT_TRUE(is_error(Mapping::allocate(limit + 1, "a pool"), Code::kOutOfMemory,
                       {std::to_string(limit + 1), std::to_string(limit), "a pool"}));
}

}  // namespace
}  // namespace kvsafe
