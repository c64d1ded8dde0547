#include <atomic>

#include "planner/support.h"

namespace memplan::test {
namespace {

using Status = StrategyReport::Status;

Solution solve_alone(const std::string& strategy, const std::vector<Buffer>& buffers) {
  // A capacity ends the exact search early, and the heuristics ignore it.
  const PlanResult result =
      plan_buffers(buffers, {.strategy = strategy, .capacity = lower_bound_of(buffers) * 3 / 2});
  EXPECT_EQ(result.reports.at(0).status, Status::planned);
  EXPECT_EQ(result.peak, verify_offsets(buffers, result.offsets));
  EXPECT_GE(result.peak, result.bound);
  return {result.offsets};
}

class EveryStrategy : public testing::TestWithParam<std::string> {};

TEST_P(EveryStrategy, GivesOneValidPlanForOneInput) {
  for (unsigned seed = 0; seed < 64; ++seed) {
    const int count = seed % 16 == 15 ? 600 : static_cast<int>(seed);
    const std::vector<Buffer> buffers = random_buffers(
        {count, 1 + count, 100, 40, (seed & 1) != 0, (seed & 2) != 0, (seed & 4) != 0}, seed);
    EXPECT_EQ(solve_alone(GetParam(), buffers).offsets, solve_alone(GetParam(), buffers).offsets);
  }
}

TEST_P(EveryStrategy, HandlesValuesAtTheLimits) {
  constexpr std::int64_t far = (std::int64_t{1} << 62) - 1;
  constexpr std::uint64_t huge = std::uint64_t{1} << 59;
  const std::vector<Buffer> buffers = {
      {-far, far, huge}, {-far, 0, 3 * huge}, {0, far, 1, huge}, {-1, 1, 2 * huge}};
  EXPECT_EQ(solve_alone(GetParam(), buffers).offsets->size(), buffers.size());
}

TEST_P(EveryStrategy, LeavesAValidPlanWhenStoppedOrOutOfTime) {
  const std::vector<Buffer> buffers = random_buffers({200, 100, 1000, 30}, 1);
  const std::stop_source stop;
  stop.request_stop();
  for (const PlanOptions& options :
       {PlanOptions{.strategy = GetParam(), .stop = stop.get_token()},
        PlanOptions{.strategy = GetParam(), .time_limit = std::chrono::seconds(0)}}) {
    const PlanResult result = plan_buffers(buffers, options);
    EXPECT_EQ(verify_offsets(buffers, result.offsets), result.peak);
    EXPECT_FALSE(result.proven_optimal);
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryStrategy, testing::ValuesIn(strategy_names()), [](auto& test) {
  std::string name = test.param;
  std::ranges::replace(name, '-', '_');
  return name;
});

Offsets offsets_by(const std::string& strategy, const std::vector<Buffer>& buffers) {
  return plan_buffers(buffers, {.strategy = strategy}).offsets;
}

TEST(Heuristics, FollowTheirRules) {
  EXPECT_EQ(offsets_by("naive", {{0, 1, 4}, {1, 2, 2}}), (Offsets{0, 4}));
  // Takes the tighter of two regions; then merges three.
  EXPECT_EQ(
      offsets_by("linear-scan", {{0, 1, 4}, {0, 2, 1}, {0, 1, 2}, {0, 3, 1}, {1, 2, 2}, {2, 3, 7}}),
      (Offsets{0, 4, 5, 7, 5, 0}));
  EXPECT_EQ(offsets_by("storage-groups", {{0, 1, 8}, {1, 2, 3}, {1, 2, 2}}), (Offsets{0, 0, 8}));
  const std::vector<Buffer> orders = {{0, 9, 1}, {0, 1, 5}, {2, 3, 4}, {2, 3, 3}};
  EXPECT_EQ(offsets_by("greedy-size", orders), (Offsets{7, 0, 0, 4}));
  EXPECT_EQ(offsets_by("greedy-lifetime", orders), (Offsets{0, 1, 1, 5}));
  EXPECT_EQ(offsets_by("greedy-breadth", {{0, 2, 5}, {1, 3, 4}, {2, 3, 3}, {2, 3, 3}}),
            (Offsets{4, 0, 4, 7}));
  const std::vector<Buffer> gaps = {{0, 1, 1, 1, 5}, {0, 1, 1, 1, 8}, {0, 1, 2}};
  for (const std::string name : {"greedy-size", "greedy-lifetime"}) {
    EXPECT_EQ(offsets_by(name, gaps).back(), 0);
    EXPECT_EQ(offsets_by(name + "-smallest-gap", gaps).back(), 6);
  }
}

TEST(Heuristics, GreedyTakesTheLowestFreeOffset) {
  std::vector<Buffer> buffers = random_buffers({400, 400, 6, 90, true, false, true}, 3);
  std::ranges::stable_sort(buffers, std::greater(), &Buffer::size);
  const Offsets offsets = offsets_by("greedy-size", buffers);
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    std::uint64_t lowest = 0;
    for (std::size_t other = 0; other < i; ++other) {
      if (!collide(buffers[i], lowest, buffers[other], offsets[other])) continue;
      lowest += buffers[i].alignment;
      other = SIZE_MAX;  // Start again.
    }
    ASSERT_EQ(offsets[i], lowest) << i;
  }
}

TEST(Suite, StopsAtTheBoundUnlessAskedForAll) {
  const std::vector<Buffer> buffers = {{0, 1, 8}, {1, 2, 8}};
  const PlanResult result = plan_buffers(buffers);
  EXPECT_TRUE(result.proven_optimal);
  EXPECT_EQ(result.reports.back().status, Status::skipped);
  const PlanResult all = plan_buffers(buffers, {.run_all = true});
  EXPECT_EQ(all.peak, 8);
  EXPECT_EQ(all.reports.back().status, Status::planned);
  EXPECT_EQ(std::ranges::max(all.reports, {}, &StrategyReport::peak).peak, 16);
}

TEST(Suite, RefusesBadOptions) {
  EXPECT_THAT([] { plan_buffers({}, {.strategy = "best"}); }, refuses("greedy-size"));
  EXPECT_THAT([] { plan_buffers({}, {.time_limit = std::chrono::seconds(-1)}); },
              refuses("time limit"));
}

// Registration lasts for the process, so this one misbehaves only during its own test.
struct AllAtZero : Strategy {
  static inline std::atomic<bool> active = false;
  Solution solve(const Problem& problem) const override {
    return active ? Solution{Offsets(problem.buffers.size())} : Solution{};
  }
};

TEST(Suite, RunsAndVerifiesAUsersStrategy) {
  register_strategy("zero", std::make_unique<AllAtZero>());
  EXPECT_THAT([] { register_strategy("zero", std::make_unique<AllAtZero>()); }, refuses("taken"));
  AllAtZero::active = true;
  EXPECT_EQ(offsets_by("zero", {{0, 1, 4}, {1, 2, 4}}), (Offsets{0, 0}));
  const std::vector<Buffer> meeting = {{0, 2, 4}, {1, 2, 4}};
  EXPECT_THAT([&] { offsets_by("zero", meeting); }, refuses("buffer 0 and buffer 1 overlap"));
  const PlanResult result = plan_buffers(meeting, {.run_all = true});
  EXPECT_EQ(result.peak, 8);
  EXPECT_EQ(std::ranges::find(result.reports, "zero", &StrategyReport::name)->status,
            Status::rejected);
  AllAtZero::active = false;
}

struct Boastful : Strategy {
  static inline std::atomic<bool> active = false;
  Solution solve(const Problem& problem) const override {
    return {.proven_bound = active ? problem.bound + 1 : 0};
  }
};

TEST(Suite, RejectsAProofThatAPlanRefutes) {
  register_strategy("boastful", std::make_unique<Boastful>());
  Boastful::active = true;
  const std::vector<Buffer> buffers = {{0, 2, 4}, {1, 2, 4}};
  const PlanResult result = plan_buffers(buffers, {.run_all = true});
  const auto report = std::ranges::find(result.reports, "boastful", &StrategyReport::name);
  EXPECT_EQ(report->status, Status::rejected);
  EXPECT_EQ(result.proven_bound, 8);
  EXPECT_THAT([&] { offsets_by("boastful", buffers); }, refuses("no plan is below 9"));
  Boastful::active = false;
}

TEST(Verifier, AgreesWithTheDefinition) {
  int valid = 0;
  constexpr unsigned trials = 3000;
  for (unsigned seed = 0; seed < trials; ++seed) {
    const std::vector<Buffer> buffers = random_buffers({6, 8, 4, 5, false, false, true}, seed);
    std::mt19937 random(seed);
    Offsets offsets;
    bool overlap = false;
    for (const Buffer& buffer : buffers) {
      const std::uint64_t offset = random() % 12;
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        overlap = overlap || collide(buffer, offset, buffers[i], offsets[i]);
      }
      offsets.push_back(offset);
    }
    if (overlap) {
      ASSERT_THAT([&] { verify_offsets(buffers, offsets); }, refuses("overlap")) << seed;
    } else {
      ASSERT_GE(verify_offsets(buffers, offsets), lower_bound_of(buffers)) << seed;
      ++valid;
    }
  }
  EXPECT_THAT(valid, testing::AllOf(testing::Gt(trials / 10), testing::Lt(trials * 9 / 10)));
}

TEST(Verifier, ChecksEachOffset) {
  const std::vector<Buffer> one = {{0, 1, 8, 4, 16}};
  EXPECT_EQ(verify_offsets(one, Offsets{16}), 24);
  EXPECT_THAT([&] { verify_offsets(one, {}); }, refuses("0 offsets for 1 buffers"));
  EXPECT_THAT([&] { verify_offsets(one, Offsets{2}); }, refuses("not aligned"));
  EXPECT_THAT([&] { verify_offsets(one, Offsets{4}); }, refuses("not its pin"));
  EXPECT_THAT([&] { verify_offsets(one, Offsets{UINT64_MAX - 3}); }, refuses("limit"));
}

}  // namespace
}  // namespace memplan::test
