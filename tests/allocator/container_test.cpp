#include "base/container.h"

#include <gtest/gtest.h>

#include "support/mock_files.h"

namespace memplan::test {
namespace {

class MockCgroups : public testing::Test, protected MockFiles {};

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

TEST_F(MockCgroups, ALimitOnAHiddenParentAndASoftLimitCount) {
  write("proc/self/cgroup", "4:memory:/task/app");
  write("proc/self/mountinfo", "2 1 0:2 /task/app /v1 ro - cgroup cgroup rw,memory");
  write("v1/memory.limit_in_bytes", "9223372036854771712");
  write("v1/memory.stat", "cache 1\nhierarchical_memory_limit 9223372036854771712");
  EXPECT_EQ(detail::read_container(root).memory_bytes, std::nullopt);
  write("v1/memory.stat", "cache 1\r\n\r\nhierarchical_memory_limit 7000\r");
  EXPECT_EQ(detail::read_container(root).memory_bytes, 7000);

  write("proc/self/cgroup", "0::/");
  write("proc/self/mountinfo", "2 1 0:2 / /v2 rw - cgroup2 cgroup2 rw");
  write("v2/memory.max", "max");
  write("v2/memory.high", "6000");
  EXPECT_EQ(detail::read_container(root).memory_bytes, 6000);
}

TEST_F(MockCgroups, FilesDoNotCountAndSharedMemoryCountsOnce) {
  write("v2/memory.current", "1000");
  write("v2/memory.stat",
        "file 550\nshmem 50\nfile_mapped 168\nfile_dirty 70\nactive_file 200\ninactive_file 380\n"
        "slab_reclaimable 20");
  EXPECT_EQ(detail::charge_of(root / "v2").value_or(detail::Charge()).bytes, 1000 - 500 - 20);
  EXPECT_FALSE(detail::charge_of(root / "none"));
}

TEST_F(MockCgroups, Version1CountsDirtyPagesAndNotTheKernelsCaches) {
  write("v1/memory.usage_in_bytes", "1000");
  write("v1/memory.kmem.usage_in_bytes", "38");
  write("v1/memory.stat",
        "inactive_file 1\ntotal_cache 500\ntotal_mapped_file 168\ntotal_dirty 190\n"
        "total_writeback 10\ntotal_active_file 200\ntotal_inactive_file 300");
  const detail::Charge charge = detail::charge_of(root / "v1").value_or(detail::Charge());
  EXPECT_EQ(charge.bytes, 1000 - (500 - 200) - 38);
  EXPECT_EQ(charge.dirty_bytes, 200);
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
