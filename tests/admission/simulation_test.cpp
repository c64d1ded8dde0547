#include "admission/simulation.h"

#include <gtest/gtest.h>

namespace memplan::test {
namespace {

using Answer = Wait::Answer;

// It has one thread, and a sanitizer makes it forty times slower.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr std::uint64_t arrivals = 20'000;
#else
constexpr std::uint64_t arrivals = 1'000'000;
#endif

void expect_promises_kept(Simulation& simulation, std::uint64_t count) {
  ASSERT_TRUE(simulation.run(count)) << "it hangs after " << simulation.served << " requests";
  EXPECT_TRUE(simulation.is_empty());
  EXPECT_LE(simulation.most_held, Simulation::limit);
  EXPECT_GT(simulation.most_held, Simulation::largest_that_fits);
  EXPECT_EQ(simulation.needless_refusals, 0);
  EXPECT_EQ(simulation.refusals[Answer::no_room], 0);
  // It waits for two generations of requests, and a slow client takes 12 s.
  EXPECT_LT(simulation.longest_first_in_line.count(), 40);
}

TEST(Simulation, RightEstimatesNeverWaitAfterTheirStart) {
  Simulation simulation({.has_mishaps = false});
  expect_promises_kept(simulation, arrivals / 10);
  EXPECT_EQ(simulation.waits_after_start, 0);
  EXPECT_EQ(simulation.most_turns, 3);
  EXPECT_GT(simulation.early_starts, 0);
  EXPECT_EQ(simulation.refusals[Answer::deadlock] + simulation.refusals[Answer::stalled], 0);
}

TEST(Simulation, WhatFitsAloneIsServedDespiteHandOffsSlowClientsAndHighEstimates) {
  Simulation simulation({});
  expect_promises_kept(simulation, arrivals / 4);
  EXPECT_GT(simulation.hand_offs, 0);
  EXPECT_GT(simulation.refusals[Answer::timed_out], 0);
  EXPECT_EQ(simulation.refusals[Answer::deadlock] + simulation.refusals[Answer::stalled], 0);
}

TEST(Simulation, LowEstimatesCostARefusalOnlyInATrueDeadlock) {
  Simulation simulation({.underestimates = true});
  expect_promises_kept(simulation, arrivals);
  EXPECT_LT(simulation.refusals[Answer::deadlock] + simulation.refusals[Answer::stalled],
            arrivals / 2000);
}

TEST(Simulation, WorkersDecideAsOneQueueWould) {
  Simulation simulation({.clients = 200, .workers = 4});
  expect_promises_kept(simulation, arrivals / 10);
  EXPECT_EQ(simulation.refusals[Answer::deadlock] + simulation.refusals[Answer::stalled], 0);
}

TEST(Simulation, WorkersGoOnWhenOthersDieOrStop) {
  Simulation simulation(
      {.clients = 200, .workers = 4, .underestimates = true, .workers_fail = true});
  expect_promises_kept(simulation, arrivals / 10);
  EXPECT_GT(simulation.failures, 0);
}

}  // namespace
}  // namespace memplan::test
