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

  /// Leaves a hole whose chunks the pool knows to be dense, below a block that it returns.
  char* free_a_dense_block(std::uint64_t size) {
    system.pages_seem_written = true;
    char* const block = allocate(size);
    char* const held = allocate(64);
    pool.look();
    pool.free(block);
    return held;
  }

  /// Leaves a hole that no larger block fits, below a slice. False if the pool refused.
  bool leave_a_hole(std::uint64_t size, std::uint64_t slice_bytes = 64) {
    detail::Lease lease;
    if (pool.open(lease, size, UINT64_MAX) != Result::granted) return false;
    detail::LiveSlices live;
    live.insert({{size - slice_bytes, size}});
    pool.close(lease, live);
    return true;
  }

  /// Leaves holes that are still mapped, almost as many as the pool allows itself.
  void leave_mapped_holes() {
    system.fail(FakeSystem::threads | FakeSystem::unmaps);
    for (const int size : {20, 21, 22}) leave_a_hole(size * mebibyte);
    pool.shrink_to(0);
    system.fail(FakeSystem::threads);
  }

  /// Does what another thread might do while the pool is in a system call, after `skipped` calls.
  void during_a_call(std::function<void()> action, int skipped = 0) {
    calls_to_skip_ = skipped;
    system.on_call = [this, action = std::move(action)] {
      if (calls_to_skip_-- == 0) action();
    };
  }

  /// Starts `work` on another thread, and returns while that is slowed down in a system call.
  std::jthread slowly(std::function<void()> work, int skipped = 0) {
    during_a_call([this] { dawdle(); }, skipped);
    std::jthread thread(std::move(work));
    while (!is_in_call_) std::this_thread::yield();
    return thread;
  }
  void dawdle() {
    is_in_call_ = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }

  /// A new block is mapped and advised on, and then chunks move to it.
  static constexpr int calls_before_a_move = 2;

  std::atomic<bool> is_in_call_ = false;
  std::atomic<int> calls_to_skip_ = 0;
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

TEST_F(Pool, AfterIdlingHugePagesReturnAtOnceUnlessABlockWasEverSparse) {
  for (const bool was_sparse : {false, true}) {
    if (was_sparse) pool.free(allocate(64 * mebibyte));
    char* block = allocate(16 * mebibyte);
    std::memset(block, 1, 16 * mebibyte);
    idle(1);
    pool.free(block);
    idle(60);
    ASSERT_EQ(pool.usage().resident_bytes, 0);
    block = allocate(16 * mebibyte);
    EXPECT_EQ(system.is_huge(block + 8 * mebibyte), !was_sparse);
    pool.free(block);
  }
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

TEST_F(Pool, ALeaseWhoseTopHasGoneBackIsNotTakenForSparse) {
  detail::Lease lease;
  ASSERT_EQ(pool.open(lease, 64 * mebibyte, UINT64_MAX), Result::granted);
  detail::mark_live(lease.base(), 64 * mebibyte);
  std::memset(lease.base(), 1, 64 * mebibyte);
  lease.lower_top(8 * mebibyte);
  pool.reclaim();
  pool.shrink_to(0);
  detail::LiveSlices none;
  pool.close(lease, none);
  EXPECT_GE(pool.usage().resident_bytes, 8 * mebibyte);
}

TEST_F(Pool, ASparseBlockKeepsItsPagesOnlyWhileItIsWrittenInTheSamePlaces) {
  const auto keeps_after = [this](int times, std::uint64_t offset) {
    for (int count = 0; count < times; ++count) {
      char* const block = allocate(64 * mebibyte);
      std::memset(block + offset, 1, mebibyte);
      pool.free(block);
      if (count + 1 < times && offset > 0 && pool.usage().resident_bytes == 0) break;
    }
    return pool.usage().resident_bytes > 0;
  };
  EXPECT_FALSE(keeps_after(4, 0));
  EXPECT_TRUE(keeps_after(20, 0));
  EXPECT_FALSE(keeps_after(8, 8 * mebibyte));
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
  leave_mapped_holes();
  char* other = nullptr;
  during_a_call([&] {
    other = allocate(400 * mebibyte);
    system.fail(FakeSystem::threads | FakeSystem::unmaps);  // So that a second try cannot help.
  });
  EXPECT_NE(allocate(23 * mebibyte), nullptr);
  EXPECT_NE(other, nullptr);
}

TEST_F(Pool, TrimWaitsForPagesThatAnotherThreadIsGivingBack) {
  pool.free(allocate(8 * mebibyte));
  const std::jthread other = slowly([&] { pool.trim(); });
  pool.trim();
  EXPECT_EQ(system.mapped_bytes(), 0);
}

TEST_F(Pool, APointerInOneOfItsHolesIsNotItsOwn) {
  char* const large = allocate(8 * mebibyte);
  char* const held = allocate(64);
  pool.free(large);
  pool.trim();
  EXPECT_FALSE(pool.free(large + mebibyte));
  EXPECT_FALSE(pool.free(held + mebibyte));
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

TEST_F(Pool, ASizeThatWouldOverflowIsRefused) {
  system.on_call = [] { ADD_FAILURE(); };
  EXPECT_EQ(allocate(UINT64_MAX), nullptr);
  system.on_call = [] {};
  char* const block = allocate(64);
  pool.free(block);
  detail::Lease lease;
  EXPECT_EQ(pool.open(lease, detail::System::address_room, UINT64_MAX), Result::refused);
  EXPECT_FALSE(pool.may_contain(block + 1024 * mebibyte));
  EXPECT_EQ(pool.usage().used_bytes, 0);
}

TEST_F(Pool, ALeaseKeepsWhatLiesBelowItsTop) {
  detail::Lease lease;
  ASSERT_EQ(pool.open(lease, 4 * mebibyte, UINT64_MAX), Result::granted);
  for (const std::uint64_t top : {mebibyte, std::uint64_t{0}}) {
    lease.lower_top(top);
    pool.reclaim();
    EXPECT_EQ(pool.used_bytes(), std::max(top, slot_alignment));
    EXPECT_TRUE(pool.check_invariants());
  }
  detail::LiveSlices none;
  pool.close(lease, none);
}

TEST_F(Pool, GoesRoundAMappingOfOtherCodeAndLeavesItsPointersAlone) {
  char* const first = allocate(64);
  pool.trim();
  char* const foreign = first + 3 * mebibyte;
  system.foreign_page = reinterpret_cast<std::byte*>(foreign);
  // For this moment, the pool takes the place for its new block's.
  during_a_call([&] { EXPECT_FALSE(pool.free(foreign)); });
  char* const second = allocate(4 * mebibyte);
  EXPECT_GT(second, foreign);
  EXPECT_EQ(pool.used_bytes(), 4 * mebibyte + 64);
  EXPECT_EQ(pool.usage().mapped_bytes, system.mapped_bytes());
}

TEST_F(Pool, ItsFreePagesMakeWayForABlockUnderALimitOnAddresses) {
  char* const first = allocate(16 * mebibyte);
  allocate(64);
  pool.free(first);
  system.address_limit = 24 * mebibyte;
  EXPECT_NE(allocate(17 * mebibyte), nullptr);
}

TEST_F(Pool, MapsNoMoreThanItsLimitEvenIfNothingCanBeUnmapped) {
  system.fail(FakeSystem::threads | FakeSystem::unmaps);
  for (std::uint64_t size = 20 * mebibyte; size < 30 * mebibyte; size += mebibyte) {
    leave_a_hole(size);
    ASSERT_LE(system.mapped_bytes(), detail::Pool::address_limit(pool.used_bytes() + size));
  }
}

TEST_F(Pool, UnmapsItsHolesWellBeforeItReachesThatLimit) {
  leave_mapped_holes();
  ASSERT_TRUE(leave_a_hole(23 * mebibyte));
  EXPECT_LE(system.mapped_bytes(), 80 * mebibyte);
}

TEST_F(Pool, LeavesMostOfTheProcesssMappingsToOthers) {
  std::vector<char*> holes(4200);
  for (char*& hole : holes) {
    hole = allocate(80 << 10);
    allocate(64);
  }
  for (char* const hole : holes) pool.free(hole);
  pool.trim();
  const auto is_gap = [&](char* hole) { return !system.is_mapped(hole + (40 << 10)); };
  EXPECT_LE(std::ranges::count_if(holes, is_gap), 4096);
  EXPECT_LE(pool.usage().resident_bytes, 2 * holes.size() * system.page_bytes());

  system.pages_seem_written = true;
  char* const dense = allocate(24 * mebibyte);
  allocate(mebibyte);
  pool.look();
  pool.free(dense);
  allocate(25 * mebibyte);
  EXPECT_TRUE(system.is_mapped(dense + 20 * mebibyte));
}

TEST_F(Pool, SettlingWaitsForPagesThatAnotherThreadIsGivingBack) {
  pool.free(allocate(8 * mebibyte));
  const std::jthread other = slowly([&] { pool.trim(); });
  pool.settle_within(mebibyte);
  EXPECT_EQ(system.mapped_bytes(), 0);
}

TEST_F(Pool, AChunkThatIsBeingCollapsedStaysUntilThatIsDone) {
  system.pages_seem_written = true;
  pool.free(allocate(2 * mebibyte));
  const std::jthread other = slowly([&] { pool.look(); }, 1);
  pool.trim();
  EXPECT_EQ(system.mapped_bytes(), 0);
}

TEST_F(Pool, WithNothingToSweepItAFreeGivesBackItsOwnPagesAndVisitsNoOthers) {
  char* const earlier = allocate(4 * mebibyte);
  char* const held = allocate(64);
  char* const later = allocate(8 * mebibyte);
  pool.free(earlier);
  pool.set_unattended(true);
  Router::free(later);
  EXPECT_FALSE(system.is_mapped(later + mebibyte));
  EXPECT_EQ(pool.usage().resident_bytes, 4 * mebibyte + system.page_bytes());
  pool.free(held);
}

TEST_F(Pool, TheHeapIsTrimmedOnRequestAndOnceAModelHasGone) {
  auto model = make_model();
  system.free_heap_bytes = mebibyte;
  idle(60);
  EXPECT_EQ(system.free_heap_bytes, mebibyte);
  runtime.upkeep.trim();
  EXPECT_EQ(system.free_heap_bytes, 0);
  model.reset();
  system.free_heap_bytes = mebibyte;
  idle(10);
  EXPECT_EQ(system.free_heap_bytes, 0);
}

TEST_F(Pool, FreeHugePagesAreOfferedOnceForEachUse) {
  free_a_dense_block(64 * mebibyte);
  for (std::uint64_t use = 1; use <= 3; ++use) {
    pool.offer_free_pages();
    pool.look();
    // The last chunk holds the guard of the block above.
    EXPECT_EQ(system.offered_bytes, use * 62 * mebibyte);
    EXPECT_GE(pool.usage().resident_bytes, 64 * mebibyte);
    pool.free(allocate(64 * mebibyte));
  }
}

TEST_F(Pool, FewFreePagesAreNotWorthAnOffer) {
  free_a_dense_block(24 * mebibyte);
  system.on_call = system.on_offer = [] { ADD_FAILURE(); };
  for (int run = 0; run < 4; ++run) {
    pool.free(allocate(24 * mebibyte));
    pool.offer_free_pages();
  }
}

TEST_F(Pool, TheEndOfARunAndAFreeOutsideRunsOfferPages) {
  system.pages_seem_written = true;
  const auto model = make_model();
  pool.set_memory_bytes(256 * mebibyte);
  serve(*model, {{Action::allocate, 0, 64 * mebibyte}, {Action::free, 0}});
  EXPECT_GE(system.offered_bytes.exchange(0), 64 * mebibyte);
  std::vector<Block> kept;
  serve(*model, {{Action::allocate, 0, 64 * mebibyte}}, kept);
  EXPECT_EQ(system.offered_bytes, 0);
  EXPECT_TRUE(free_all(kept));
  EXPECT_EQ(system.offered_bytes, 64 * mebibyte);
}

TEST_F(Pool, SmallPagesAreOfferedOnlyIfMemoryIsShortAndNoRequestFollowsAtOnce) {
  system.grants_huge_pages = false;
  free_a_dense_block(64 * mebibyte);
  pool.offer_free_pages();
  idle(0.1);
  pool.set_memory_bytes(256 * mebibyte);
  pool.free(allocate(64 * mebibyte));
  pool.offer_free_pages();
  EXPECT_EQ(system.offered_bytes, 0);
  idle(0.1);
  EXPECT_EQ(system.offered_bytes, 62 * mebibyte);
}

TEST_F(Pool, AChunkIsOfferedAgainAfterItsCollapse) {
  system.pages_seem_written = true;
  pool.set_memory_bytes(256 * mebibyte);
  pool.free(allocate(64 * mebibyte));
  pool.offer_free_pages();
  EXPECT_GE(system.offered_bytes.exchange(0), 64 * mebibyte);
  pool.look();
  EXPECT_EQ(system.offered_bytes, 64 * mebibyte);
}

// The limit finds what the process holds elsewhere by subtracting this from the kernel's figure.
TEST_F(Pool, PagesThatTheKernelTookCountAsUnwritten) {
  char* const held = free_a_dense_block(40 * mebibyte);
  char* const block = allocate(40 * mebibyte);
  std::memset(block, 1, 40 * mebibyte + 64);
  pool.free(block);
  EXPECT_EQ(pool.unwritten_bytes(), 0);
  system.takes_offers = true;
  pool.offer_free_pages();
  EXPECT_EQ(pool.usage().resident_bytes - pool.unwritten_bytes(),
            2 * mebibyte + system.page_bytes());
  EXPECT_EQ(*held, 1);
}

TEST_F(Pool, OffersNothingWhereOtherCodeMayHaveMappedPages) {
  char* const given_back = allocate(8 * mebibyte);
  allocate(64);
  free_a_dense_block(64 * mebibyte);
  pool.free(given_back);
  pool.shrink_to(66 * mebibyte);
  ASSERT_FALSE(system.is_mapped(given_back + 4 * mebibyte));
  pool.set_memory_bytes(256 * mebibyte);
  pool.offer_free_pages();
  EXPECT_GE(system.offered_bytes, 60 * mebibyte);
}

TEST_F(Pool, AnAllocationOrAShrinkWaitsForAnOfferAndThenHasItsPages) {
  char* const held = free_a_dense_block(64 * mebibyte);
  system.on_offer = [this] { dawdle(); };
  const auto start_offer = [this] {
    is_in_call_ = false;
    std::jthread thread([this] { pool.offer_free_pages(); });
    while (!is_in_call_) std::this_thread::yield();
    return thread;
  };
  std::jthread other = start_offer();
  char* const block = allocate(64 * mebibyte);
  EXPECT_EQ(block, held - 64 * mebibyte);
  pool.free(block);
  other = start_offer();
  pool.shrink_to(mebibyte);
  EXPECT_LE(pool.usage().resident_bytes, mebibyte);
}

TEST_F(Pool, NoBlockLiesOnPagesWhoseOfferOutlastsTheWait) {
  free_a_dense_block(64 * mebibyte);
  system.takes_offers = true;
  char* block = nullptr;
  system.on_offer = [&] { *(block = allocate(4 * mebibyte)) = 1; };
  system.on_call = [] {};
  pool.offer_free_pages();
  EXPECT_EQ(*block, 1);
}

TEST_F(Pool, FreePagesGoBackAtOnceOnlyIfAddressesAreScarce) {
  free_a_dense_block(64 * mebibyte);
  for (const std::uint64_t limit : {4096 * mebibyte, 512 * mebibyte}) {
    system.address_limit = limit;
    pool.free(allocate(64 * mebibyte));
    pool.offer_free_pages();
    EXPECT_EQ(system.mapped_bytes() < mebibyte, limit == 512 * mebibyte);
  }
}

TEST_F(Pool, TheBudgetTakesPagesThatTheSystemRefusedEarlier) {
  leave_a_hole(8 * mebibyte);
  system.fail(FakeSystem::threads | FakeSystem::unmaps | FakeSystem::discards);
  allocate(9 * mebibyte, 10 * mebibyte);
  system.fail(FakeSystem::threads);
  allocate(9 * mebibyte, 19 * mebibyte);
  EXPECT_LE(pool.usage().resident_bytes, 19 * mebibyte);
}

TEST_F(Pool, TrimWaitsForAThreadThatBeganToGiveBackAfterIt) {
  for (const int size : {4, 8}) leave_a_hole(size * mebibyte);
  std::jthread other;
  system.on_call = [&] {
    const int call = calls_to_skip_++;
    if (call == 1) dawdle();
    if (call != 0) return;
    other = std::jthread([&] { pool.shrink_to(0); });
    while (!is_in_call_) std::this_thread::yield();
  };
  pool.trim();
  EXPECT_LT(system.mapped_bytes(), mebibyte);
}

TEST_F(Pool, ALeaseThatGoesBackAtOnceLeavesItsSlices) {
  pool.set_unattended(true);
  leave_a_hole(8 * mebibyte, mebibyte);
  EXPECT_EQ(pool.usage().resident_bytes, mebibyte + system.page_bytes());
  EXPECT_TRUE(pool.check_invariants());
}

TEST_F(Pool, NewChunksAreHugeInPlaceOfThoseGivenBackUnlessThatIsVetoedOrFails) {
  for (const std::string_view obstacle : {"none", "veto", "failure"}) {
    SCOPED_TRACE(obstacle);
    char* const held = free_a_dense_block(8 * mebibyte);
    pool.shrink_to(0);
    pool.veto_huge_pages(obstacle == "veto" ? 1 : 0);
    system.fail(FakeSystem::threads | (obstacle == "failure" ? FakeSystem::maps : 0U));
    char* block = allocate(8 * mebibyte);
    system.fail(FakeSystem::threads);
    if (block == nullptr) {
      block = allocate(8 * mebibyte);
      pool.look();
    }
    EXPECT_EQ(system.is_huge(block + 2 * mebibyte), obstacle != "veto");
    pool.veto_huge_pages(obstacle == "veto" ? -1 : 0);
    pool.free(block);
    pool.free(held);
    pool.trim();
  }
}

TEST_F(Pool, GivesNoAdviceAboutTheMappingsOfOtherCode) {
  char* const block = free_a_dense_block(8 * mebibyte) - 8 * mebibyte;
  system.foreign_page = reinterpret_cast<std::byte*>(block - mebibyte);
  pool.trim();
  EXPECT_FALSE(system.is_mapped(block));
}

TEST_F(Pool, NeitherEndOfAMoveIsUsedMeanwhile) {
  char* const held = free_a_dense_block(24 * mebibyte);
  during_a_call(
      [&] {
        pool.look();
        EXPECT_FALSE(system.is_huge(held + 2 * mebibyte));
        EXPECT_TRUE(system.is_huge(held + 4 * mebibyte));
        EXPECT_GT(allocate(23 * mebibyte), held);
      },
      calls_before_a_move);
  allocate(25 * mebibyte);
  EXPECT_LT(calls_to_skip_, 0);
}

TEST_F(Pool, NothingMovesToAChunkThatIsBeingCollapsed) {
  char* const held = free_a_dense_block(24 * mebibyte);
  std::atomic<bool> is_allocated = false;
  std::jthread other;
  // The look passes the target of the first move, and its fourth call collapses that of the second.
  system.on_call = [&] {
    const int call = calls_to_skip_++;
    if (call == calls_before_a_move) {
      other = std::jthread([&] { pool.look(); });
      while (!is_in_call_) std::this_thread::yield();
    } else if (call == calls_before_a_move + 4) {
      is_in_call_ = true;
      while (!is_allocated) std::this_thread::yield();
    }
  };
  allocate(25 * mebibyte);
  is_allocated = true;
  EXPECT_EQ(held[2 * mebibyte], '\xee');
  EXPECT_EQ(held[4 * mebibyte], 0);
}

TEST_F(Pool, AFailedMoveNeverUnmapsTheBytesAfterANeighbour) {
  char* const dense = free_a_dense_block(24 * mebibyte) - 24 * mebibyte;
  ASSERT_EQ(allocate(24 * mebibyte), dense);
  char* const end = allocate(2 * mebibyte - 64) + 2 * mebibyte - 64;
  pool.free(dense);
  system.fail(FakeSystem::threads | FakeSystem::moves);
  system.on_call = [&] { EXPECT_TRUE(system.is_mapped(end)); };
  EXPECT_EQ(allocate(25 * mebibyte), end);
}

TEST_F(Pool, PagesInOneSystemCallAreLeftOutOfAnother) {
  allocate(64);
  char* const small = allocate(32 << 10);
  char* const large = allocate(8 * mebibyte);
  allocate(64);
  pool.free(small);
  during_a_call([&] {
    pool.free(large);
    pool.shrink_to(0);
  });
  pool.shrink_to(0);
  EXPECT_TRUE(system.is_mapped(small + (16 << 10)));
  EXPECT_FALSE(system.is_mapped(large + mebibyte));
}

TEST_F(Pool, AChunkIsNotGivenBackDuringItsCollapse) {
  system.pages_seem_written = true;
  char* const block = allocate(2 * mebibyte);
  pool.free(block);
  during_a_call([&] { pool.shrink_to(0); }, 1);
  pool.look();
  EXPECT_TRUE(system.is_huge(block));
}

TEST_F(Pool, AChunkIsNotOfferedDuringItsOffer) {
  free_a_dense_block(64 * mebibyte);
  system.on_offer = [&] {
    if (!is_in_call_.exchange(true)) pool.look();
  };
  pool.offer_free_pages();
  EXPECT_EQ(system.offered_bytes, 62 * mebibyte);
}

}  // namespace
}  // namespace memplan::test
