// Each check that keeps live slices apart has a test here that fails without it. These tests use
// the replay layer alone.

#include <gtest/gtest.h>

#include "memplan/error.h"
#include "replay/replay.h"

namespace memplan::test {
namespace {

constexpr Event made(std::uint32_t id) {
  return {Event::Kind::allocate, id};
}

constexpr Event freed(std::uint32_t id) {
  return {Event::Kind::free, id};
}

Plan plan_with(std::vector<Event> events, const std::vector<std::uint64_t>& sizes,
               Offsets offsets) {
  Plan plan{{.events = std::move(events), .origins = {{}}}, std::move(offsets)};
  for (const std::uint64_t size : sizes) plan.trace.allocations.push_back({size});
  return plan;
}

// Slots of 64 bytes that are all live together.
Plan side_by_side(std::uint32_t count) {
  Plan plan = plan_with({}, std::vector<std::uint64_t>(count, 64), {});
  for (std::uint32_t id = 0; id < count; ++id) {
    plan.trace.events.insert(plan.trace.events.begin() + id, {made(id), freed(id)});
    plan.offsets.push_back(std::uint64_t{64} * id);
  }
  return plan;
}

// One large slot at offset 64, and then eight small ones in turn at offset 0.
Plan large_then_small() {
  Plan plan = plan_with({made(0), freed(0)}, {4096}, {64});
  for (std::uint32_t id = 1; id <= 8; ++id) {
    plan.trace.events.insert(plan.trace.events.end(), {made(id), freed(id)});
    plan.trace.allocations.push_back({64});
    plan.offsets.push_back(0);
  }
  return plan;
}

TEST(ScheduleGuard, APlanWhoseLiveSlotsOverlapIsRefused) {
  Plan plan = side_by_side(2);
  plan.offsets[1] = 0;
  EXPECT_THROW(detail::Schedule{plan}, Error);
}

TEST(ScheduleGuard, SoIsADerivedOne) {
  for (const std::uint32_t count : {2, 300}) {  // Few and many slices have different checks.
    const detail::Schedule sample(side_by_side(count));
    std::vector<std::uint64_t> sizes(count, 64);
    EXPECT_NO_THROW(detail::Schedule(sample, sizes, sample.plan.offsets, {}));
    sizes[0] = 65;
    EXPECT_THROW(detail::Schedule(sample, sizes, sample.plan.offsets, {}), Error) << count;
  }
}

TEST(ScheduleGuard, EachAllocationNeedsOneValidPlace) {
  const detail::Schedule sample(side_by_side(1));
  const auto derive = [&](std::vector<std::uint64_t> sizes, const Offsets& offsets) {
    return detail::Schedule(sample, std::move(sizes), offsets, {}).arena_bytes;
  };
  EXPECT_EQ(derive({100}, {64}), 192);
  EXPECT_THROW(derive({64, 64}, {0}), Error);
  EXPECT_THROW(derive({64}, {0, 64}), Error);
  EXPECT_THROW(derive({0}, {0}), Error);
  EXPECT_THROW(derive({64}, {8}), Error);
  EXPECT_THROW(derive({UINT64_MAX}, {0}), Error);
  EXPECT_THROW(derive({64}, {UINT64_MAX - 63}), Error);
}

// It keeps its own list of live slices, and checks the replay against that after every event.
class ReplayGuard : public testing::Test {
 protected:
  void start(Plan plan) { replay.emplace(schedule.emplace(std::move(plan)), tally); }

  std::uint64_t allocate(std::uint64_t size) {
    const std::uint64_t offset = replay->allocate(size);
    if (!detail::Replay::is_offset(offset)) return offset;
    for (const detail::Range other : live) {
      EXPECT_TRUE(offset >= other.end || offset + size <= other.begin) << "overlap at " << offset;
    }
    live.push_back({offset, offset + size});
    check_top();
    return offset;
  }

  void free(std::uint64_t offset) {
    EXPECT_EQ(replay->free(offset).begin, offset);
    std::erase_if(live, [&](detail::Range slice) { return slice.begin == offset; });
    check_top();
  }

  // From then on, a slice takes only its own size of a slot.
  void leave_step() { allocate(1 << 30); }

  void check_top() {
    EXPECT_LE(replay->top(), top);
    top = replay->top();
    for (const detail::Range slice : live) EXPECT_LE(slice.end, top);
  }

  detail::Tally tally;
  std::optional<detail::Schedule> schedule;
  std::optional<detail::Replay> replay;
  std::vector<detail::Range> live;
  std::uint64_t top = UINT64_MAX;
};

TEST_F(ReplayGuard, AnAllocationInPlaceOfAFreeGetsNoLiveSlot) {
  start(plan_with({made(0), freed(0), made(1), freed(1)}, {64, 64}, {0, 0}));
  allocate(64);
  EXPECT_EQ(allocate(64), detail::Replay::no_offset);
}

TEST_F(ReplayGuard, AnAllocationThatOutgrowsItsSlotSparesItsNeighbour) {
  start(side_by_side(2));
  allocate(65);
  EXPECT_EQ(tally.count_of(detail::Deviation::oversized), 1);
  allocate(64);
}

TEST_F(ReplayGuard, AFreeOfAnotherSliceLeavesTheExpectedOneLive) {
  start(plan_with({made(0), made(1), freed(0), made(2), freed(1), freed(2)}, {64, 64, 64},
                  {0, 64, 0}));
  allocate(64);
  free(allocate(64));
  EXPECT_EQ(allocate(64), 64);
}

TEST_F(ReplayGuard, AFreeInPlaceOfAnOutputIsADeviation) {
  start(plan_with({made(0), made(1), freed(0)}, {64, 64}, {0}));
  free(allocate(64));
  EXPECT_TRUE(replay->finish().empty());
}

TEST_F(ReplayGuard, ASliceThatAnotherThreadFreedIsNoLongerLive) {
  start(side_by_side(2));
  EXPECT_EQ(replay->free_remote(allocate(64)).size(), 64);
  EXPECT_TRUE(replay->finish().empty());
}

TEST_F(ReplayGuard, ARunThatEndsEarlyListsItsLiveSlices) {
  start(side_by_side(2));
  allocate(64);
  EXPECT_EQ(replay->finish().bytes(), 64);
}

TEST_F(ReplayGuard, TheTopFallsInStepButCoversWhatIsLiveOrStillToCome) {
  start(plan_with({made(0), made(1), freed(1), freed(0), made(2), freed(2)}, {64, 64, 64},
                  {128, 0, 64}));
  const std::uint64_t highest = allocate(64);
  free(allocate(64));
  free(highest);
  EXPECT_EQ(replay->top(), 128);
  allocate(64);
}

TEST_F(ReplayGuard, ASlotAboveTheTopIsNotUsedAgain) {
  start(large_then_small());
  free(allocate(4096));
  EXPECT_EQ(allocate(4096), detail::Replay::no_offset);
}

TEST_F(ReplayGuard, TheTopStaysAboveASliceThatIsFreedLate) {
  start(large_then_small());
  allocate(4096);
  for (int count = 0; count < 8; ++count) free(allocate(64));
}

TEST_F(ReplayGuard, TheTopNeverRisesWhenTheRunGoesBack) {
  Plan plan = large_then_small();
  plan.offsets[2] = 128;
  plan.trace.allocations[4].size = 1;
  start(plan);
  for (const std::uint64_t size : {4096, 64, 64, 64, 1, 64}) free(allocate(size));
  leave_step();
  free(allocate(1));  // This matches an earlier allocation.
  EXPECT_EQ(replay->top(), 64);
}

TEST_F(ReplayGuard, AnImpossibleSizeGetsNoOffset) {
  start(side_by_side(2));
  allocate(64);
  EXPECT_EQ(allocate(UINT64_MAX - 63), detail::Replay::no_offset);
}

TEST_F(ReplayGuard, TheListOfLiveSlicesNeverOutgrowsItsRoom) {
  start(plan_with({made(0), freed(0)}, {1 << 20}, {0}));
  leave_step();
  allocate(800'000);
  for (int count = 0; count < 1000; ++count) allocate(64);
  EXPECT_GT(live.size(), 10);
  EXPECT_LT(live.size(), 100);
}

TEST_F(ReplayGuard, BorrowingFindsAGapBelowASlotThatTheTopHasPassed) {
  start(plan_with({made(0), freed(0), made(1), freed(1)}, {256, 960}, {960, 0}));
  free(allocate(256));
  leave_step();
  allocate(640);
  EXPECT_TRUE(detail::Replay::is_offset(allocate(256)));
}

TEST_F(ReplayGuard, BorrowingPassesOverAGapThatIsTooSmall) {
  start(plan_with({made(0), freed(0), made(1), made(2), freed(1), freed(2)}, {64, 64, 64},
                  {0, 4096, 4224}));
  free(allocate(64));
  allocate(64);
  allocate(64);
  EXPECT_TRUE(detail::Replay::is_offset(allocate(1024)));
}

TEST_F(ReplayGuard, BorrowingFindsAGapBesideASlotThatIsTaken) {
  start(plan_with({made(0), made(1), freed(1), freed(0)}, {256, 960}, {0, 256}));
  allocate(256);
  leave_step();
  allocate(640);
  EXPECT_TRUE(detail::Replay::is_offset(allocate(256)));
}

}  // namespace
}  // namespace memplan::test
