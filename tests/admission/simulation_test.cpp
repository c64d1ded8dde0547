#include "admission/simulation.h"

#include <gtest/gtest.h>

namespace memplan::test {
namespace {

constexpr std::uint64_t arrivals = 100'000;

class Simulated : public testing::TestWithParam<std::uint64_t> {
 protected:
  /// Returns how many were refused that fit alone, and had not reached their deadline.
  static std::uint64_t expect_promises_kept(Simulation& simulation) {
    EXPECT_TRUE(simulation.run(arrivals)) << "it hangs after " << simulation.served << " requests";
    EXPECT_LE(simulation.most_held, Simulation::limit);
    EXPECT_GT(simulation.most_held, Simulation::largest_that_fits);
    EXPECT_GT(simulation.overtakings, arrivals / 100);
    // It waits for two generations of requests, and a slow client takes 2.5 s.
    EXPECT_LT(simulation.longest_first_in_line.count(), 8);
    return simulation.refusals[Wait::Answer::standstill] +
           simulation.refusals[Wait::Answer::stalled];
  }
};

TEST_P(Simulated, RightEstimatesAreServedAndNeverStarve) {
  Simulation simulation({.seed = GetParam(), .has_mishaps = false});
  EXPECT_EQ(expect_promises_kept(simulation), 0);
  EXPECT_LT(simulation.waits_after_start, arrivals / 100);  // Only for heap that counts twice.
  EXPECT_LT(simulation.longest_first_in_line.count(), 0.5);
}

TEST_P(Simulated, WhatFitsAloneIsServedDespiteMishaps) {
  Simulation simulation({.seed = GetParam()});
  EXPECT_EQ(expect_promises_kept(simulation), 0);
  EXPECT_GT(simulation.refusals[Wait::Answer::timed_out], 0);
}

TEST_P(Simulated, LowEstimatesSeldomCostARefusal) {
  Simulation simulation({.seed = GetParam(), .underestimates = true});
  EXPECT_LT(expect_promises_kept(simulation), arrivals / 2000);
}

TEST_P(Simulated, WithSpillOnlyADeadlineRefuses) {
  Simulation simulation({.seed = GetParam(), .underestimates = true, .spills = true});
  EXPECT_EQ(expect_promises_kept(simulation), 0);
  EXPECT_GT(simulation.spilled_tensors, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Simulated, testing::Values(1, 2, 3, 4));

}  // namespace
}  // namespace memplan::test
