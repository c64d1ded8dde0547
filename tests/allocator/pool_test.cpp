#include <gtest/gtest.h>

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

}  // namespace
}  // namespace memplan::test
