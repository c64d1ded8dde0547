#include <gtest/gtest.h>

#include <latch>

#include "core/resolve_options.h"
#include "memplan/error.h"
#include "support/programs.h"

namespace memplan::test {
namespace {

void serve_size(detail::PlanCache& cache, std::uint64_t elements) {
  ASSERT_TRUE(serve(cache, chain(8, 4 * elements), shape_of(elements)));
  cache.wait_for_plans();
}

bool pool_falls_to(detail::PlanCache& cache, std::uint64_t bytes,
                   const std::function<void()>& meanwhile) {
  for (int attempt = 0; attempt < 6000 && cache.stats().pool_bytes > bytes; ++attempt) {
    meanwhile();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return cache.stats().pool_bytes <= bytes;
}

TEST(PlanCache, TheFirstPlanWaitsForTwoRunsThatAgree) {
  const auto cache = make_cache();
  for (const int layers : {9, 8}) serve(*cache, chain(layers, 64));
  cache->wait_for_plans();
  EXPECT_EQ(cache->stats().plans, 0);
  warm_up(*cache, chain(8, 64));
  EXPECT_EQ(cache->stats().runs_traced, 3);
  EXPECT_EQ(cache->stats().deviations, 0);
}

TEST(PlanCache, AShapeNeverSeenBeforeReplaysAtOnce) {
  const auto cache = make_cache();
  warm_up(*cache, chain(8, 4000), shape_of(1000));
  const std::uint64_t unplanned = cache->stats().unplanned_bytes;
  for (const std::uint64_t elements : {1001, 3000, 90}) serve_size(*cache, elements);
  EXPECT_EQ(cache->stats().unplanned_bytes, unplanned);
}

TEST(PlanCache, RunsWithoutInputsSettleOnVaryingShapes) {
  const auto cache = make_cache();
  std::mt19937 random(1);
  Stats warm;
  for (int run = 0; run < 400; ++run) {
    if (run == 200) warm = cache->stats();
    ASSERT_TRUE(serve(*cache, chain(8, 1000 + random() % 9000)));
    cache->wait_for_plans();
  }
  const Stats stats = cache->stats();
  EXPECT_LT(20 * (stats.unplanned_bytes - warm.unplanned_bytes),
            stats.planned_bytes - warm.planned_bytes);
}

TEST(PlanCache, AModelThatNeverSettlesIsRarelyTraced) {
  const auto cache = make_cache();
  std::mt19937 random(1);
  for (int run = 0; run < 3000; ++run) {
    ASSERT_TRUE(serve(*cache, random_program(random, 64 << random() % 5)));
    cache->wait_for_plans();
  }
  EXPECT_LT(cache->stats().runs_traced, 40);
}

TEST(PlanCache, ARunPastTheTraceLimitIsServedButNotPlanned) {
  const auto cache = make_cache({.max_trace_events = 10, .log_level = "off"});
  for (int run = 0; run < 100; ++run) ASSERT_TRUE(serve(*cache, chain(8, 64)));
  cache->wait_for_plans();
  EXPECT_EQ(cache->stats().plans, 0);
  EXPECT_LT(cache->stats().runs_traced, 10);
}

TEST(PlanCache, APlanBeyondTheBudgetIsReplaced) {
  const auto cache = make_cache({.pool_budget = 1 << 20});
  warm_up(*cache, chain(8, 1 << 20));
  for (int round = 0; round < 5; ++round) warm_up(*cache, chain(8, 64));
  EXPECT_GT(cache->stats().runs_replayed, 0);
}

TEST(PlanCache, RunsThatEndOnAnotherThreadArePlannedAndFailingOnesRarelyTraced) {
  for (const bool completed : {true, false}) {
    const auto cache = make_cache();
    for (int request = 0; request < 200; ++request) {
      const auto run = cache->open({}, 1);
      Block(64).check_and_free();
      std::thread([&] { detail::close_run(*run, completed); }).join();
      cache->wait_for_plans();
    }
    EXPECT_EQ(detail::current_run(), nullptr);
    EXPECT_EQ(cache->stats().plans, completed ? 1 : 0);
    EXPECT_LT(cache->stats().runs_traced, 30);
  }
}

TEST(PlanCache, EscapedSlicesNeitherKeepArenasNorSpreadWithoutBound) {
  const auto cache = make_cache({.pool_budget = 64 << 20});
  const Program traced = {{Action::allocate, 0, 4 << 20},
                          {Action::allocate, 1, 64},
                          {Action::free, 0},
                          {Action::free, 1}};
  std::vector<Block> kept;
  warm_up(*cache, traced);
  cache->cancel_planning();  // So that the plan never learns of the escapes.
  for (int run = 0; run < 100; ++run) serve(*cache, {traced.begin(), traced.end() - 1}, kept);
  EXPECT_LT(cache->stats().pool_bytes, 24 << 20);
  const Block highest = std::ranges::max(kept, {}, [](const Block& block) {
    return detail::Pool::contains(block.bytes) ? block.bytes : nullptr;
  });
  EXPECT_LE(highest.bytes - kept[0].bytes, 256 << 20);
  EXPECT_TRUE(free_all(kept));
}

TEST(Scenario, BatchSizesCostTheLargestNotTheSum) {
  const auto cache = make_cache();
  for (int run = 0; run < 105; ++run) serve_size(*cache, 4096 * (10 + run * 8 % 21));
  const std::uint64_t largest = 30 * 4096 * 4 * 7;
  EXPECT_GT(cache->stats().plans, 2);
  EXPECT_LT(cache->stats().pool_bytes, largest * 3 / 2);
}

TEST(Scenario, TenThousandShapesKeepTheCacheBounded) {
  const auto cache = make_cache({.max_plans = 8});
  for (std::uint64_t shape = 1; shape <= 10'000; ++shape) {
    ASSERT_TRUE(serve(*cache, chain(3, shape), shape_of(shape, shape)));
    cache->wait_for_plans();
    ASSERT_LE(cache->stats().plans, 8);
  }
  EXPECT_GT(cache->stats().plans_abandoned, 0);
  EXPECT_LT(cache->stats().runs_traced, 1000);
}

TEST(Scenario, TwoShapesWithOneKeyStayRight) {
  const auto cache = make_cache();
  std::mt19937 random(1);
  const std::array programs = {chain(30, 512), random_program(random, 2048)};
  warm_up(*cache, programs[0], shape_of(100));
  for (int run = 0; run < 50; ++run) ASSERT_TRUE(serve(*cache, programs[run % 2], shape_of(100)));
  EXPECT_GT(cache->stats().deviations, 0);
}

TEST(Scenario, MemoryComesBackAfterOneHugeRequest) {
  const auto cache = make_cache({.idle_seconds = 0.05});
  warm_up(*cache, chain(8, 4 << 20), shape_of(1 << 20));
  EXPECT_GT(cache->stats().pool_peak_bytes, 20 << 20);
  EXPECT_TRUE(pool_falls_to(*cache, 1 << 20, [&] { serve_size(*cache, 1000); }));
  EXPECT_TRUE(pool_falls_to(*cache, 0, [] {}));
}

TEST(Scenario, TheBudgetIsHonoured) {
  const auto cache = make_cache({.pool_budget = 1 << 20});
  for (int run = 0; run < 10; ++run) {
    serve_size(*cache, run % 2 == 0 ? 1 << 18 : 1000);
    ASSERT_LE(cache->stats().pool_bytes, 1 << 20);
  }
  EXPECT_GT(cache->stats().deviations_by_reason["over_budget"], 0);
  EXPECT_GT(cache->stats().runs_replayed, 0);
}

TEST(Scenario, MemoryFollowsConcurrentRunsNotThreads) {
  const auto cache = make_cache();
  const Program program = chain(8, 1 << 16);
  warm_up(*cache, program);
  std::mutex one_at_a_time;
  std::latch all_served(32);
  std::vector<std::jthread> threads(32);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      std::unique_lock turn(one_at_a_time);
      EXPECT_TRUE(serve(*cache, program));
      turn.unlock();
      all_served.arrive_and_wait();
    });
  }
  threads.clear();
  EXPECT_LT(cache->stats().pool_bytes, 2 * cache->stats().arena_bytes);
}

TEST(Scenario, ANewThreadForEachRequestReplaysAndLeaksNothing) {
  const auto cache = make_cache();
  const Program program = chain(3, 64);
  warm_up(*cache, program);
  for (int run = 0; run < 10'000; ++run) std::thread([&] { serve(*cache, program); }).join();
  EXPECT_EQ(cache->stats().runs_replayed, 10'001);
  EXPECT_EQ(cache->stats().pool_used_bytes, 0);
  EXPECT_LE(cache.use_count(), 2);  // A finished planning job may not have let go yet.
}

TEST(Scenario, ALastingChangeReplacesThePlan) {
  const auto cache = make_cache();
  for (int run = 0; run < 200; ++run) serve(*cache, chain(8, 1024));
  cache->wait_for_plans();
  std::mt19937 random(1);
  const Program reoptimised = random_program(random, 512);
  for (int round = 0; round < 3; ++round) warm_up(*cache, reoptimised);
  const Stats settled = cache->stats();
  serve(*cache, reoptimised);
  EXPECT_EQ(settled.plans_abandoned, 1);
  EXPECT_EQ(cache->stats().deviations, settled.deviations);
}

TEST(Scenario, ManyFreeBlocksOfOneSizeGiveAValidPlan) {
  const auto cache = make_cache();
  Program program;
  for (int id = 0; id < 1000; ++id) {
    program.push_back({Action::allocate, id, 256});
    if (id % 500 < 499) continue;
    for (int freed = id - 499; freed <= id; ++freed) program.push_back({Action::free, freed});
  }
  warm_up(*cache, program);
  EXPECT_TRUE(serve(*cache, program));
  EXPECT_EQ(cache->stats().arena_bytes, 500 * 256);
}

TEST(Scenario, ATraceWithAnUnmatchedFreeIsRefused) {
  EXPECT_THROW(make_cache()->add_trace({.events = {{Event::Kind::free, 0}}}), Error);
}

Options with_variable(const char* name, const char* value) {
  const std::unique_ptr<const char, int (*)(const char*)> unset_later(name, unsetenv);
  setenv(name, value, 1);
  return detail::resolve_options({.max_plans = 3});
}

TEST(Options, VariablesOverrideFields) {
  EXPECT_FALSE(with_variable("MEMPLAN_ENABLED", "Off").enabled);
  EXPECT_EQ(with_variable("MEMPLAN_STRATEGY", "naive").strategy, "naive");
  EXPECT_EQ(with_variable("MEMPLAN_MAX_PLANS", " 7\r").max_plans, 7);
  EXPECT_EQ(with_variable("MEMPLAN_MAX_PLANS", "").max_plans, 3);
  EXPECT_EQ(with_variable("MEMPLAN_MAX_TRACE_EVENTS", "9").max_trace_events, 9);
  EXPECT_EQ(with_variable("MEMPLAN_POOL_BUDGET", "2 GiB").pool_budget, 1ULL << 31);
  EXPECT_EQ(with_variable("MEMPLAN_IDLE_SECONDS", "0.5").idle_seconds, 0.5);
  EXPECT_TRUE(with_variable("MEMPLAN_FILL_FREED", "1").fill_freed);
  EXPECT_EQ(with_variable("MEMPLAN_LOG_LEVEL", "INFO").log_level, "info");
}

TEST(Options, ABadValueIsAnError) {
  for (const char* name : {"MEMPLAN_ENABLED", "MEMPLAN_STRATEGY", "MEMPLAN_MAX_PLANS",
                           "MEMPLAN_POOL_BUDGET", "MEMPLAN_IDLE_SECONDS", "MEMPLAN_LOG_LEVEL"}) {
    for (const char* value : {"-1", "nan", "3x", "99999999999999G"}) {
      EXPECT_THROW(with_variable(name, value), Error) << name << '=' << value;
    }
  }
}

TEST(Log, IsQuietByDefaultAndNeverFloods) {
  testing::internal::CaptureStderr();
  warm_up(*make_cache(), chain(4, 64));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  testing::internal::CaptureStderr();
  for (int model = 0; model < 300; ++model)
    warm_up(*make_cache({.log_level = "info"}), chain(4, 64));
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_NE(printed.find("adopted a plan, as its shape class had none"), std::string::npos);
  EXPECT_LT(std::ranges::count(printed, '\n'), 100);
}

}  // namespace
}  // namespace memplan::test
