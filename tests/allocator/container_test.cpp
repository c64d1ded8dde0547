#include "base/container.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace memplan::test {
namespace {

class MockCgroups : public testing::Test {
 protected:
  ~MockCgroups() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& content) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content << '\n';
  }

  const std::filesystem::path root =
      testing::TempDir() + "memplan-cgroups-" + std::to_string(getpid());
};

TEST_F(MockCgroups, Version2TakesTheTightestOfAllAncestors) {
  write("proc/self/cgroup", "0::/pods/a:b/app");
  write(
      "proc/self/mountinfo",
      "1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / /my\\040groups rw shared:4 - cgroup2 cgroup2 rw");
  write("my groups/pods/memory.max", "9000");
  write("my groups/pods/cpu.max", "150000 100000");
  write("my groups/pods/a:b/memory.max", "5000");
  write("my groups/pods/a:b/app/memory.max", "max");
  write("my groups/pods/a:b/app/cpu.max", "max 100000");
  write("my groups/pods/other/memory.max", "1");
  const detail::Container container = detail::read_container(root);
  EXPECT_EQ(container.memory_bytes, 5000);
  EXPECT_EQ(container.cores, 1.5);
}

TEST_F(MockCgroups, Version1WithOnlyTheContainersOwnGroupMounted) {
  write("proc/self/cgroup", "4:memory:/docker/7/inner\n3:cpuset:/\n2:cpu,cpuacct:/docker/7\n0::/");
  write("proc/self/mountinfo",
        "2 1 0:2 /docker/7 /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "3 1 0:3 /docker/7 /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "7000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(detail::read_container(root).memory_bytes, 7000);
  EXPECT_EQ(detail::read_container(root).cores, std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000");
  EXPECT_EQ(detail::read_container(root).cores, 0.5);
}

TEST_F(MockCgroups, MissingOrDamagedFilesSetNoLimit) {
  EXPECT_EQ(detail::read_container(root).memory_bytes, std::nullopt);
  write("proc/self/cgroup", "0::/../outside");
  write("proc/self/mountinfo", "short\n2 1 0:2 / /groups rw - cgroup2 cgroup2 rw");
  write("outside/memory.max", "1");
  write("groups/memory.max", "much");
  EXPECT_EQ(detail::read_container(root).memory_bytes, std::nullopt);
}

}  // namespace
}  // namespace memplan::test
