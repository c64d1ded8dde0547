#include "planner/families.h"
#include "planner/support.h"

namespace memplan::test {
namespace {

// Long enough to count as no limit. It lifts the default limit on work.
constexpr std::chrono::hours patience(1);

// Tries every offset for every buffer after those in `offsets`.
bool brute_force_fits(const std::vector<Buffer>& buffers, std::uint64_t capacity, Offsets offsets) {
  if (offsets.size() == buffers.size()) return true;
  const Buffer& buffer = buffers[offsets.size()];
  for (std::uint64_t offset = 0; offset + buffer.size <= capacity; offset += buffer.alignment) {
    bool free = buffer.pinned_offset.value_or(offset) == offset;
    for (std::size_t i = 0; free && i < offsets.size(); ++i) {
      free = !collide(buffer, offset, buffers[i], offsets[i]);
    }
    if (!free) continue;
    offsets.push_back(offset);
    if (brute_force_fits(buffers, capacity, offsets)) return true;
    offsets.pop_back();
  }
  return false;
}

// Stacks random buffers until a rectangle is full, so a plan at the bound exists.
std::vector<Buffer> tiling(int times, std::uint64_t height, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::uint64_t> floors(times);
  std::vector<Buffer> buffers;
  for (auto low = floors.begin(); *low < height; low = std::ranges::min_element(floors)) {
    const std::uint64_t floor = *low;
    const std::uint64_t size = std::min<std::uint64_t>(height - floor, 1 + random() % 6);
    const std::int64_t lower = low - floors.begin();
    for (auto length = 1 + random() % 6; length > 0 && low != floors.end() && *low == floor;
         --length) {
      *low++ += size;
    }
    buffers.push_back({lower, low - floors.begin(), size});
  }
  std::shuffle(buffers.begin(), buffers.end(), random);
  return buffers;
}

PlanResult minimise(const std::vector<Buffer>& buffers) {
  return plan_buffers(buffers, {.strategy = "exact", .time_limit = patience});
}

TEST(ExactSearch, AgreesWithBruteForce) {
  int above_bound = 0;
  for (unsigned seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    const std::vector<Buffer> buffers =
        random_buffers({6, 5, 4, 4, (seed & 1) != 0, (seed & 2) != 0, (seed & 4) != 0}, seed);
    const PlanResult result = minimise(buffers);
    ASSERT_TRUE(result.proven_optimal);
    ASSERT_EQ(verify_offsets(buffers, result.offsets), result.peak);
    if (result.peak == result.bound) continue;
    ++above_bound;
    ASSERT_FALSE(brute_force_fits(buffers, result.peak - 1, {}));
    EXPECT_EQ(plan_buffers(buffers, {.capacity = result.peak}).peak, result.peak);
    EXPECT_EQ(plan_buffers(buffers, {.capacity = result.peak - 1}).proven_bound, result.peak);
  }
  EXPECT_GT(above_bound, 200);
}

// An empty gap changes nothing, but hands all proofs to the pairwise search.
TEST(ExactSearch, ItsTwoMethodsAgree) {
  int above_bound = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    std::vector<Buffer> buffers = random_buffers({9, 9, 9, 5, seed % 4 != 0, seed % 2 == 0}, seed);
    const PlanResult by_skyline = minimise(buffers);
    above_bound += by_skyline.peak > by_skyline.bound ? 1 : 0;
    buffers[0].gaps = {{buffers[0].lower, buffers[0].lower}};
    ASSERT_EQ(minimise(buffers).peak, by_skyline.peak) << seed;
  }
  EXPECT_GT(above_bound, 100);
}

TEST(ExactSearch, FindsPerfectTilings) {
  int beyond_greedy = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    const std::vector<Buffer> buffers = tiling(16, 16, seed);
    beyond_greedy += plan_buffers(buffers, {.strategy = "greedy-size"}).peak > 16 ? 1 : 0;
    ASSERT_EQ(minimise(buffers).peak, 16) << seed;
  }
  EXPECT_GT(beyond_greedy, 100);
}

TEST(ExactSearch, FindsOptimaThatAreKnownByConstruction) {
  int beyond_greedy = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    for (const auto& buffers : {program_with_known_optimum(120, 3, seed), tiling(24, 30, seed)}) {
      const PlanResult result = minimise(buffers);
      ASSERT_EQ(result.peak, result.bound) << seed;
      beyond_greedy +=
          plan_buffers(buffers, {.strategy = "greedy-size"}).peak > result.peak ? 1 : 0;
    }
  }
  EXPECT_GT(beyond_greedy, 20);
}

TEST(Reordering, HalvesWhatGreedyLeavesOnALargeProblem) {
  const std::vector<Buffer> buffers = compiled_program(3000, 5, 1);
  const PlanResult greedy = plan_buffers(buffers, {.strategy = "greedy-size"});
  const std::uint64_t halfway = (greedy.peak + greedy.bound) / 2;
  ASSERT_LT(halfway, greedy.peak);
  EXPECT_LE(plan_buffers(buffers, {.strategy = "reorder", .capacity = halfway}).peak, halfway);
}

TEST(ExactSearch, InterlocksBuffersWithGaps) {
  // The small buffer must be above the large one at time 0, and below it at time 1.
  const std::vector<Buffer> buffers = {{0, 2, 3, 1, {}, {{0, 1, 0, 1}, {1, 2, 2, 3}}}, {0, 2, 1}};
  EXPECT_EQ(minimise(buffers).offsets, (Offsets{0, 1}));
}

TEST(ExactSearch, RepairsALongPlanWithinTheDefaultWork) {
  const std::vector<Buffer> buffers = random_buffers({20'000, 20'000, 1000, 12}, 5);
  const PlanResult result = plan_buffers(buffers);
  EXPECT_EQ(result.peak, result.bound);
  EXPECT_EQ(result.reports.back().status, StrategyReport::Status::planned);
  EXPECT_EQ(plan_buffers(buffers).offsets, result.offsets);
}

TEST(ExactSearch, ProvesNothingWhenStopped) {
  const std::vector<Buffer> buffers = tiling(300, 200, 1);
  const std::stop_source stop;
  std::vector<std::uint64_t> peaks;
  const auto stop_at_second = [&](std::uint64_t peak) {
    peaks.push_back(peak);
    if (peaks.size() == 2) stop.request_stop();
  };
  const PlanResult result = plan_buffers(buffers, {.strategy = "exact",
                                                   .time_limit = patience,
                                                   .stop = stop.get_token(),
                                                   .on_progress = stop_at_second});
  EXPECT_EQ(result.peak, peaks.back());
  EXPECT_LT(result.peak, peaks.front());
  EXPECT_EQ(result.proven_bound, 200);
}

}  // namespace
}  // namespace memplan::test
