#include <gtest/gtest.h>
#include <sys/mman.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "support/programs.h"

namespace memplan::test {
namespace {

constexpr std::uint64_t mebibyte = 1 << 20;

bool asks_for_huge_pages(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  std::ifstream mappings("/proc/self/smaps");
  bool inside = false;
  for (std::string line; std::getline(mappings, line);) {
    if (inside && line.starts_with("VmFlags:")) return line.find(" hg") != std::string::npos;
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    if (std::istringstream(line) >> std::hex >> begin >> dash >> end && dash == '-') {
      inside = begin <= address && address < end;
    }
  }
  return false;
}

TEST(Pool, AsksForTheHugePagesThatItMostlyUses) {
  if (!std::filesystem::exists("/sys/kernel/mm/transparent_hugepage")) {
    GTEST_SKIP() << "this kernel has no transparent huge pages";
  }
  for (const std::uint64_t size : {mebibyte, 7 * mebibyte / 4, 5 * mebibyte, 6 * mebibyte}) {
    detail::Pool::instance().trim();
    auto* const block = static_cast<char*>(detail::Pool::instance().allocate(size, UINT64_MAX));
    EXPECT_EQ(asks_for_huge_pages(block), size != mebibyte) << size;
    EXPECT_EQ(asks_for_huge_pages(block + size - 1), size % (2 * mebibyte) != mebibyte) << size;
    detail::Pool::instance().free(block);
  }
}

TEST(Pool, KeepsNothingOfWarmUpBeyondTheArena) {
  const auto cache = make_cache();
  serve(*cache, chain(8, mebibyte / 2));  // A first run may be larger than the rest.
  warm_up(*cache, chain(4, mebibyte / 16));
  const Stats stats = cache->stats();
  EXPECT_EQ(stats.runs_replayed, 1);
  EXPECT_EQ(stats.pool_bytes, stats.arena_bytes);
}

TEST(Pool, ASliceFreedElsewhereJustBeforeItsLeaseClosesIsNotKept) {
  detail::Pool& pool = detail::Pool::instance();
  detail::Lease lease;
  ASSERT_EQ(pool.open(lease, 4096, UINT64_MAX), detail::Pool::Result::granted);
  detail::LiveSlices live;
  live.insert({{0, 64}});
  live.insert({{128, 256}});
  pool.free(lease.base());
  EXPECT_EQ(pool.usage().used_bytes, 4096);
  pool.close(lease, live);
  EXPECT_EQ(pool.usage().used_bytes, 128);
  pool.free(lease.base() + 128);
  EXPECT_EQ(pool.usage().used_bytes, 0);
}

TEST(Pool, TheBudgetCoversAllBlocksTogether) {
  detail::Pool& pool = detail::Pool::instance();
  void* const first = pool.allocate(mebibyte, 3 * mebibyte / 2);
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(pool.allocate(mebibyte, 3 * mebibyte / 2), nullptr);
  EXPECT_EQ(pool.allocate(UINT64_MAX, 3 * mebibyte / 2), nullptr);
  pool.free(first);
}

TEST(Pool, FreePagesBeyondTheBudgetGoBack) {
  detail::Pool& pool = detail::Pool::instance();
  pool.free(pool.allocate(8 * mebibyte, UINT64_MAX));
  void* const block = pool.allocate(mebibyte, 2 * mebibyte);
  EXPECT_LE(pool.usage().resident_bytes, 2 * mebibyte);
  pool.free(block);
}

TEST(Pool, TheBudgetIsAtMostTheMachinesMemory) {
  EXPECT_EQ(detail::PoolUser({}).budget(), sysconf(_SC_PHYS_PAGES) * getpagesize());
}

// QNNPACK and XNNPACK read a few bytes around a tensor, which malloc's own headers make harmless.
TEST(Pool, TheBytesAroundItsFirstAndLastBlockCanBeRead) {
  detail::Pool& pool = detail::Pool::instance();
  const auto is_mapped = [](const char* byte) {
    const auto page = reinterpret_cast<std::uintptr_t>(byte) / getpagesize() * getpagesize();
    unsigned char resident = 0;
    return mincore(reinterpret_cast<void*>(page), 1, &resident) == 0;
  };
  for (int round = 0; round < 2; ++round) {
    pool.trim();
    auto* const first = static_cast<char*>(pool.allocate(2 * mebibyte, UINT64_MAX));
    EXPECT_TRUE(is_mapped(first - 8));
    EXPECT_TRUE(is_mapped(first + 2 * mebibyte));
    auto* const second = static_cast<char*>(pool.allocate(2 * mebibyte, UINT64_MAX));
    EXPECT_TRUE(is_mapped(second + 2 * mebibyte));
    pool.free(second);
    pool.trim();
    EXPECT_TRUE(is_mapped(first + 2 * mebibyte));
    EXPECT_FALSE(is_mapped(first + 3 * mebibyte));
    pool.free(first);
  }
}

}  // namespace
}  // namespace memplan::test
