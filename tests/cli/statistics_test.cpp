#include "compare/statistics.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace memplan::cli {
namespace {

// Two arms on a machine that drifts. Each process of either is slow for good with this chance.
Ratio simulate(std::mt19937& random, double true_ratio, double slow_chance) {
  std::lognormal_distribution drift(0.0, 0.3);
  std::lognormal_distribution noise(0.0, 0.05);
  std::bernoulli_distribution slow(slow_chance);
  Rounds a(5);
  Rounds b(5);
  for (std::size_t process = 0; process < a.size(); ++process) {
    const double luck_of_a = slow(random) ? 1.5 : 1;
    const double luck_of_b = slow(random) ? 1.5 : 1;
    for (int round = 0; round < 6; ++round) {
      const double machine = drift(random);
      a[process].push_back(machine * luck_of_a * noise(random) * true_ratio);
      b[process].push_back(machine * luck_of_b * noise(random));
    }
  }
  return paired_ratio(a, b);
}

int verdicts_in_a_thousand(std::string_view verdict, double true_ratio, double slow_chance) {
  std::mt19937 random(1);
  int count = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    if (simulate(random, true_ratio, slow_chance).conclusion() == verdict) ++count;
  }
  return count;
}

TEST(Ratio, EqualArmsTieEvenIfSomeProcessesAreSlowForGood) {
  for (const double slow_chance : {0.0, 0.5}) {
    EXPECT_LT(verdicts_in_a_thousand("lower", 1, slow_chance) +
                  verdicts_in_a_thousand("higher", 1, slow_chance),
              70);
  }
}

TEST(Ratio, ADifferenceSmallerThanTheDriftIsFound) {
  EXPECT_GT(verdicts_in_a_thousand("lower", 0.9, 0), 950);
  EXPECT_GT(verdicts_in_a_thousand("higher", 1.1, 0), 950);
}

TEST(Ratio, OneProcessNeverClaimsLessThanProcessesDifferBy) {
  EXPECT_EQ(paired_ratio({{99, 198}}, {{100, 200}}).conclusion(), "same");
  EXPECT_EQ(paired_ratio({{90, 180}}, {{100, 200}}).conclusion(), "lower");
}

}  // namespace
}  // namespace memplan::cli
