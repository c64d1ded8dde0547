#include <gtest/gtest.h>

#include "support/programs.h"

namespace memplan::test {
namespace {

constexpr std::uint64_t mebibyte = 1 << 20;
using Result = detail::Pool::Result;

class Pool : public testing::Test, public Sandbox {
 protected:
  char* allocate(std::uint64_t size, std::uint64_t budget = UINT64_MAX) {
    void* block = nullptr;
    pool.allocate(size, budget, block);
    return static_cast<char*>(block);
  }
};

TEST_F(Pool, HugePagesGoOnlyWhereTheProgramWrites) {
  char* const block = allocate(16 * mebibyte);
  std::memset(block, 1, 4 * mebibyte);
  for (std::uint64_t at = 4 * mebibyte; at < 16 * mebibyte; at += mebibyte / 4) block[at] = 1;
  EXPECT_FALSE(system.is_huge(block));
  idle(1);
  for (std::uint64_t at = 0; at < 16 * mebibyte; at += 2 * mebibyte) {
    EXPECT_EQ(system.is_huge(block + at), at < 4 * mebibyte) << at;
  }
  std::memset(block, 1, 16 * mebibyte);
  idle(60);
  EXPECT_TRUE(system.is_huge(block + 15 * mebibyte));
  pool.free(block);
}

TEST_F(Pool, AnyModelCanSwitchHugePagesOff) {
  const std::array models = {make_model(), make_model({.huge_pages = false})};
  char* const block = allocate(4 * mebibyte);
  std::memset(block, 1, 4 * mebibyte);
  idle(1);
  EXPECT_FALSE(system.is_huge(block));
  pool.free(block);
}

TEST_F(Pool, AHugePageThatIsPartlyGivenBackBecomesSmall) {
  char* const kept = allocate(4096);
  char* const rest = allocate(2 * mebibyte);
  std::memset(rest, 1, 2 * mebibyte);
  idle(1);
  ASSERT_TRUE(system.is_huge(kept));
  pool.free(rest);
  pool.trim();
  EXPECT_FALSE(system.is_huge(kept));
  pool.free(kept);
}

TEST_F(Pool, WrittenPagesMoveToABlockThatNoHoleFits) {
  for (const bool can_move : {true, false}) {
    system.fail(FakeSystem::threads | (can_move ? 0U : FakeSystem::moves));
    char* const first = allocate(24 * mebibyte);
    char* const held = allocate(64);
    std::memset(first, 1, 24 * mebibyte);
    idle(1);
    pool.free(first);
    char* const second = allocate(25 * mebibyte);
    EXPECT_EQ(system.unwritten_bytes(reinterpret_cast<std::byte*>(first) + 26 * mebibyte,
                                     20 * mebibyte) == 0,
              can_move);
    EXPECT_FALSE(system.is_mapped(first + 12 * mebibyte));
    EXPECT_EQ(pool.usage().mapped_bytes, system.mapped_bytes());
    EXPECT_TRUE(pool.check_invariants());
    std::memset(second, 1, 25 * mebibyte);
    pool.free(second);
    pool.free(held);
    pool.trim();
  }
}

TEST_F(Pool, ALargeBlockThatIsMostlyUnwrittenGoesBackWhenFreed) {
  for (const bool is_written : {true, false}) {
    pool.trim();
    char* const block = allocate(64 * mebibyte);
    std::memset(block, 1, is_written ? 64 * mebibyte : mebibyte);
    pool.free(block);
    EXPECT_EQ(pool.usage().resident_bytes, is_written ? 64 * mebibyte : 0);
  }
}

TEST_F(Pool, KeepsNothingOfWarmUpBeyondTheArena) {
  const auto model = make_model();
  serve(*model, chain(8, mebibyte / 2));  // A first run may be larger than the rest.
  warm_up(*model, chain(4, mebibyte / 16));
  const Stats stats = model->stats();
  EXPECT_EQ(stats.runs_replayed, 1);
  EXPECT_EQ(stats.pool_bytes, stats.arena_bytes);
}

TEST_F(Pool, ASliceFreedElsewhereJustBeforeItsLeaseClosesIsNotKept) {
  detail::Lease lease;
  ASSERT_EQ(pool.open(lease, 4096, UINT64_MAX), Result::granted);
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

TEST_F(Pool, TheBudgetCoversAllBlocksTogether) {
  char* const first = allocate(mebibyte, 3 * mebibyte / 2);
  ASSERT_NE(first, nullptr);
  EXPECT_EQ(allocate(mebibyte, 3 * mebibyte / 2), nullptr);
  EXPECT_EQ(allocate(UINT64_MAX, 3 * mebibyte / 2), nullptr);
  pool.free(first);
}

TEST_F(Pool, FreePagesBeyondTheBudgetGoBack) {
  pool.free(allocate(8 * mebibyte));
  char* const block = allocate(mebibyte, 2 * mebibyte);
  EXPECT_LE(pool.usage().resident_bytes, 2 * mebibyte);
  pool.free(block);
}

TEST_F(Pool, TheBudgetIsAtMostTheMachinesMemory) {
  EXPECT_EQ(make_model()->pool_budget(), system.memory_bytes());
}

// Locked pages cannot be discarded, and a process with too many mappings cannot split one.
TEST_F(Pool, ReportsWhatTheSystemDidNotTakeBack) {
  for (const unsigned failing : {FakeSystem::discards, FakeSystem::unmaps, FakeSystem::all}) {
    system.fail(FakeSystem::threads);
    char* const large = allocate(8 * mebibyte);
    char* const held = allocate(64);
    pool.free(large);
    system.fail(failing);
    pool.trim();
    EXPECT_EQ(pool.usage().resident_bytes >= 8 * mebibyte, failing == FakeSystem::all);
    EXPECT_EQ(system.is_mapped(large), failing != FakeSystem::discards);
    EXPECT_EQ(pool.usage().mapped_bytes, system.mapped_bytes());
    pool.free(held);
  }
}

// What it mapped is judged against the bytes in use now, not when the request began.
TEST_F(Pool, GrowsWhileOthersGrowItDuringASystemCall) {
  char* const idle_block = allocate(24 * mebibyte);
  std::vector<char*> blocks = {allocate(64)};
  pool.free(idle_block);
  bool is_first_call = true;
  system.on_call = [&] {
    if (std::exchange(is_first_call, false)) blocks.push_back(allocate(400 * mebibyte));
  };
  blocks.push_back(allocate(25 * mebibyte));
  ASSERT_EQ(blocks.size(), 3);
  for (char* const block : blocks) EXPECT_TRUE(pool.free(block));
}

TEST_F(Pool, TrimWaitsForPagesThatAnotherThreadIsGivingBack) {
  pool.free(allocate(8 * mebibyte));
  std::atomic<bool> is_in_call = false;
  system.on_call = [&] {
    if (!is_in_call.exchange(true)) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  };
  const std::jthread other([&] { pool.trim(); });
  while (!is_in_call) std::this_thread::yield();
  pool.trim();
  EXPECT_EQ(system.mapped_bytes(), 0);
}

TEST_F(Pool, APointerInOneOfItsHolesIsNotItsOwn) {
  char* const large = allocate(8 * mebibyte);
  char* const held = allocate(64);
  pool.free(large);
  pool.trim();
  EXPECT_FALSE(pool.free(large + mebibyte));
  EXPECT_TRUE(pool.free(held));
}

// QNNPACK and XNNPACK read a few bytes around a tensor, which malloc's own headers make harmless.
TEST_F(Pool, TheBytesAroundABlockCanBeRead) {
  char* const first = allocate(2 * mebibyte);
  char* const second = allocate(2 * mebibyte);
  char* const third = allocate(2 * mebibyte);
  pool.free(second);
  pool.trim();
  for (char* const block : {first, third}) {
    EXPECT_TRUE(system.is_mapped(block - 8));
    EXPECT_TRUE(system.is_mapped(block + 2 * mebibyte));
  }
  EXPECT_FALSE(system.is_mapped(second + mebibyte));
  pool.free(first);
  pool.free(third);
}

}  // namespace
}  // namespace memplan::test
