#include <gtest/gtest.h>

#include <latch>

#include "memplan/error.h"
#include "plans/merge_traces.h"
#include "support/shapes.h"

namespace memplan::test {
namespace {

void serve_size(detail::ModelState& model, std::uint64_t elements) {
  ASSERT_TRUE(serve(model, chain(8, 4 * elements), shape_of(elements)));
  model.store().wait();
}

TEST(Plans, TheFirstPlanWaitsForTwoRunsThatAgree) {
  const auto model = make_model();
  for (const int layers : {9, 8}) serve(*model, chain(layers, 64));
  model->store().wait();
  EXPECT_EQ(model->stats().plans, 0);
  warm_up(*model, chain(8, 64));
  EXPECT_EQ(model->stats().runs_traced, 3);
  EXPECT_EQ(model->stats().deviations, 0);
}

// Such a plan lists no tensors, and its hash of sizes is zero if it was made for several shapes.
TEST(Plans, AVersion1PlanServesTheShapesThatItWasMadeFor) {
  for (const bool is_for_several : {false, true}) {
    const auto writer = make_model();
    warm_up(*writer, chain(8, 4000), tensor_of({1000}));
    Plan plan = writer->plans().at(0);
    plan.trace.shape.tensors.clear();
    if (is_for_several) plan.trace.shape.sizes = 0;
    const auto model = make_model();
    model->add({.plans = {plan}});
    for (const std::int64_t length : {1000, 900}) {
      ASSERT_TRUE(serve(*model, chain(8, 4 * length), tensor_of({length})));
    }
    EXPECT_EQ(model->stats().runs_replayed, 2);
    EXPECT_EQ(model->stats().unplanned_bytes, 0);
  }
}

TEST(Plans, APlanServesAtOnceWhenEitherItOrTheRunHasNoInputs) {
  for (const auto& [traced, served] :
       {std::pair(InputShape(), tensor_of({9})), {tensor_of({9}), {}}}) {
    const auto model = make_model();
    warm_up(*model, chain(8, 4000), traced);
    const std::uint64_t unplanned = model->stats().unplanned_bytes;
    ASSERT_TRUE(serve(*model, chain(8, 4000), served));
    EXPECT_EQ(model->stats().unplanned_bytes, unplanned);
  }
}

TEST(Plans, ChoosingAgainChangesNothing) {
  const auto model = make_model({.max_trace_events = 10, .log_level = "off"});
  for (int run = 0; run < 8; ++run) serve(*model, chain(8, 64));  // The 6th and 11th are traced.
  for (int time = 0; time < 100; ++time) ASSERT_FALSE(model->store().choose(request_of()).traces);
}

TEST(Plans, APlanShrinksAfterSmallRunsButNotAgainAndAgain) {
  const auto model = make_model();
  const auto serve_large_then_small = [&] {
    for (int run = 0; run < 43; ++run) {
      serve(*model, chain(8, run < 3 ? 64 << 10 : 64));
      model->store().wait();
    }
  };
  serve_large_then_small();
  EXPECT_EQ(model->stats().arena_bytes, 8 * 64);
  for (int round = 0; round < 5; ++round) serve_large_then_small();
  EXPECT_EQ(model->stats().plans_adopted, 3);
}

TEST(Plans, RunsWithoutInputsSettleOnVaryingShapes) {
  const auto model = make_model();
  std::mt19937 random(1);
  Stats warm;
  for (int run = 0; run < 400; ++run) {
    if (run == 200) warm = model->stats();
    ASSERT_TRUE(serve(*model, chain(8, 1000 + random() % 9000)));
    model->store().wait();
  }
  const Stats stats = model->stats();
  EXPECT_LT(20 * (stats.unplanned_bytes - warm.unplanned_bytes),
            stats.planned_bytes - warm.planned_bytes);
}

TEST(Plans, AModelThatNeverSettlesIsRarelyTraced) {
  const auto model = make_model();
  std::mt19937 random(1);
  for (int run = 0; run < 3000; ++run) {
    ASSERT_TRUE(serve(*model, random_program(random, 64 << random() % 5)));
    model->store().wait();
  }
  EXPECT_LT(model->stats().runs_traced, 40);
}

TEST(Plans, ARunPastTheTraceLimitIsServedButNotPlanned) {
  const auto model = make_model({.max_trace_events = 10, .log_level = "off"});
  for (int run = 0; run < 100; ++run) ASSERT_TRUE(serve(*model, chain(8, 64)));
  model->store().wait();
  EXPECT_EQ(model->stats().plans, 0);
  EXPECT_LT(model->stats().runs_traced, 10);
}

TEST(Plans, APlanBeyondTheBudgetIsReplaced) {
  const auto model = make_model({.pool_budget = 1 << 20});
  warm_up(*model, chain(8, 1 << 20));
  for (int round = 0; round < 5; ++round) warm_up(*model, chain(8, 64));
  EXPECT_GT(model->stats().runs_replayed, 0);
}

TEST(Plans, RunsThatEndOnAnotherThreadArePlannedAndFailingOnesRarelyTraced) {
  for (const bool completed : {true, false}) {
    const auto model = make_model();
    for (int request = 0; request < 200; ++request) {
      const auto run = model->open(request_of());
      Block(64).check_and_free();
      std::thread([&] { detail::close_run(*run, completed); }).join();
      model->store().wait();
    }
    EXPECT_EQ(detail::current_run(), nullptr);
    EXPECT_EQ(model->stats().plans, completed ? 1 : 0);
    EXPECT_LT(model->stats().runs_traced, 30);
  }
}

// A small buffer lies between two large ones, and the last action frees it.
Program with_small_result(std::uint64_t small, bool keeps_it) {
  Program program = {{Action::allocate, 0, 4 << 20},
                     {Action::allocate, 1, 4 << 20},
                     {Action::allocate, 2, small},
                     {Action::free, 0},
                     {Action::free, 1},
                     {Action::free, 2}};
  if (keeps_it) program.pop_back();
  return program;
}

TEST(Plans, EscapedSlicesKeepNeitherArenasNorTheirAddresses) {
  Sandbox sandbox;
  const auto model = make_model({.pool_budget = 64 << 20});
  std::vector<Block> kept;
  warm_up(*model, with_small_result(1024, false));
  model->store().cancel();  // So that the plan never learns of the escapes.
  for (int run = 0; run < 1000; ++run) serve(*model, with_small_result(1024, run % 5 == 0), kept);
  EXPECT_EQ(model->stats().deviations_by_reason["escaped"], 200);
  EXPECT_EQ(model->stats().deviations_by_reason["over_budget"], 0);
  EXPECT_LT(model->stats().pool_bytes, 24 << 20);
  EXPECT_LT(sandbox.system.mapped_bytes(), 96 << 20);
  EXPECT_TRUE(free_all(kept));
}

TEST(Plans, ABufferThatSometimesEscapesIsPlacedApart) {
  for (const std::uint64_t size : {1 << 10, 1 << 20}) {
    const auto model = make_model();
    std::vector<Block> kept;
    Stats settled;
    for (int run = 1; run <= 300; ++run) {
      if (run == 100) settled = model->stats();
      ASSERT_TRUE(serve(*model, with_small_result(size, run % 10 == 0), kept));
      model->store().wait();
    }
    EXPECT_GT(settled.deviations, 0);
    EXPECT_EQ(model->stats().deviations, settled.deviations) << size;
    EXPECT_EQ(model->stats().runs_traced, settled.runs_traced) << size;
    EXPECT_TRUE(free_all(kept));
  }
}

TEST(Plans, ALargeBufferThatEscapedOnceGetsItsSlotBack) {
  const auto model = make_model();
  warm_up(*model, with_small_result(1 << 20, false));
  serve(*model, with_small_result(1 << 20, true));
  for (int round = 0; round < 8; ++round) warm_up(*model, with_small_result(1 << 20, false));
  EXPECT_EQ(model->stats().plans_adopted, 3);
  EXPECT_EQ(model->stats().arena_bytes, 9 << 20);
}

TEST(Plans, EveryRunBeyondTheBudgetIsCountedAndOneIsReported) {
  testing::internal::CaptureStderr();
  const auto model = make_model({.pool_budget = 1 << 20});
  for (int run = 0; run < 100; ++run) serve_size(*model, 1 << 19);
  const std::string printed = testing::internal::GetCapturedStderr();
  EXPECT_EQ(model->stats().deviations_by_reason["over_budget"], 100);
  EXPECT_NE(printed.find("pool_budget"), std::string::npos);
  EXPECT_EQ(std::ranges::count(printed, '\n'), 1);
}

TEST(Plans, TracesOfSeveralShapesAreMergedWithoutPadding) {
  const auto one_buffer = [](std::uint64_t size) {
    return Trace{.events = {{Event::Kind::allocate, 0}, {Event::Kind::free, 0}},
                 .allocations = {{size, 0}},
                 .origins = {{}},
                 .shape = {.structure = 1, .sizes = 0, .elements = 100}};
  };
  EXPECT_EQ(detail::merge_traces(one_buffer(800), one_buffer(808), 100).allocations[0].size, 808);
}

TEST(Scenario, BatchSizesCostTheLargestNotTheSum) {
  const auto model = make_model();
  for (int run = 0; run < 105; ++run) serve_size(*model, 4096 * (10 + run * 8 % 21));
  const std::uint64_t largest = 30 * 4096 * 4 * 7;
  EXPECT_GT(model->stats().plans, 2);
  EXPECT_LT(model->stats().pool_bytes, largest * 3 / 2);
}

TEST(Scenario, TenThousandShapesKeepTheCacheBounded) {
  const auto model = make_model({.max_plans = 8});
  for (std::uint64_t shape = 1; shape <= 10'000; ++shape) {
    ASSERT_TRUE(serve(*model, chain(3, shape), shape_of(shape, shape)));
    model->store().wait();
    ASSERT_LE(model->stats().plans, 8);
  }
  EXPECT_GT(model->stats().plans_abandoned, 0);
  EXPECT_LT(model->stats().runs_traced, 1000);
}

TEST(Scenario, TwoShapesWithOneKeyStayRight) {
  const auto model = make_model();
  std::mt19937 random(1);
  const std::array programs = {chain(30, 512), random_program(random, 2048)};
  warm_up(*model, programs[0], shape_of(100));
  for (int run = 0; run < 50; ++run) ASSERT_TRUE(serve(*model, programs[run % 2], shape_of(100)));
  EXPECT_GT(model->stats().deviations, 0);
}

TEST(Scenario, MemoryComesBackAfterOneHugeRequest) {
  Sandbox sandbox;
  const auto model = make_model({.idle_seconds = 2});
  warm_up(*model, chain(8, 3 << 20), shape_of(1 << 20));
  EXPECT_GT(model->stats().pool_bytes, 20 << 20);
  for (int request = 0; request < 4; ++request) {
    serve_size(*model, 1000);
    sandbox.idle(0.5);
  }
  EXPECT_LE(model->stats().pool_bytes, 1 << 20);
  sandbox.idle(2);
  EXPECT_EQ(sandbox.system.mapped_bytes(), 0);
}

TEST(Scenario, TheBudgetIsHonoured) {
  const auto model = make_model({.pool_budget = 1 << 20});
  for (int run = 0; run < 10; ++run) {
    serve_size(*model, run % 2 == 0 ? 1 << 18 : 1000);
    ASSERT_LE(model->stats().pool_bytes, 1 << 20);
  }
  EXPECT_GT(model->stats().deviations_by_reason["over_budget"], 0);
  EXPECT_GT(model->stats().runs_replayed, 0);
}

TEST(Scenario, MemoryFollowsConcurrentRunsNotThreads) {
  const auto model = make_model();
  const Program program = chain(8, 1 << 16);
  warm_up(*model, program);
  std::mutex one_at_a_time;
  std::latch all_served(32);
  std::vector<std::jthread> threads(32);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      std::unique_lock turn(one_at_a_time);
      EXPECT_TRUE(serve(*model, program));
      turn.unlock();
      all_served.arrive_and_wait();
    });
  }
  threads.clear();
  EXPECT_LT(model->stats().pool_bytes, 2 * model->stats().arena_bytes);
}

TEST(Scenario, ANewThreadForEachRequestReplaysAndLeaksNothing) {
  const auto model = make_model();
  const Program program = chain(3, 64);
  warm_up(*model, program);
  for (int run = 0; run < 10'000; ++run) std::thread([&] { serve(*model, program); }).join();
  EXPECT_EQ(model->stats().runs_replayed, 10'001);
  EXPECT_EQ(model->stats().pool_used_bytes, 0);
  EXPECT_EQ(model.use_count(), 1);
}

TEST(Scenario, ALastingChangeReplacesThePlan) {
  const auto model = make_model();
  for (int run = 0; run < 200; ++run) serve(*model, chain(8, 1024));
  model->store().wait();
  std::mt19937 random(1);
  const Program reoptimised = random_program(random, 512);
  for (int round = 0; round < 3; ++round) warm_up(*model, reoptimised);
  const Stats settled = model->stats();
  serve(*model, reoptimised);
  EXPECT_EQ(settled.plans_abandoned, 1);
  EXPECT_EQ(model->stats().deviations, settled.deviations);
}

TEST(Scenario, ManyFreeBlocksOfOneSizeGiveAValidPlan) {
  const auto model = make_model();
  Program program;
  for (int id = 0; id < 1000; ++id) {
    program.push_back({Action::allocate, id, 256});
    if (id % 500 < 499) continue;
    for (int freed = id - 499; freed <= id; ++freed) program.push_back({Action::free, freed});
  }
  warm_up(*model, program);
  EXPECT_TRUE(serve(*model, program));
  EXPECT_EQ(model->stats().arena_bytes, 500 * 256);
}

TEST(Scenario, ATraceWithAnUnmatchedFreeIsRefused) {
  EXPECT_THROW(make_model()->store().add_trace({.events = {{Event::Kind::free, 0}}}), Error);
}

}  // namespace
}  // namespace memplan::test
