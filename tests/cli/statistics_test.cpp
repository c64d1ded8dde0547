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
  return paired_ratio(a, b, total_error_rate);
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
  EXPECT_EQ(paired_ratio({{99, 198}}, {{100, 200}}, total_error_rate).conclusion(), "same");
  EXPECT_EQ(paired_ratio({{90, 180}}, {{100, 200}}, total_error_rate).conclusion(), "lower");
}

// A comparison in which each process runs six rounds, with time for so many processes. It stops as
// compare does, once the ratio is no longer inconclusive.
class SimulatedComparison {
 public:
  SimulatedComparison(std::mt19937& random, double true_ratio, double noise, std::size_t affordable)
      : random_(random), true_ratio_(true_ratio), noise_(0, noise), affordable_(affordable) {
    for (int process = 0; process < 5; ++process) add_process();
  }

  int add_process() {
    a_.push_back({true_ratio_ * noise_(random_)});
    b_.push_back({noise_(random_)});
    return 6 * static_cast<int>(a_.size());
  }
  Ratio ratio(double error_rate) const { return paired_ratio(a_, b_, error_rate); }
  bool can_tell(double error_rate) const {
    return ratio(error_rate).conclusion() != "inconclusive";
  }
  bool has_time() const { return a_.size() < affordable_; }

  Ratio run() {
    return ratio(add_rounds_until_it_can_tell(
        30, {[&](double error_rate) { return can_tell(error_rate); }, [&] { return has_time(); },
             [&] { return add_process(); }}));
  }

 private:
  std::mt19937& random_;
  double true_ratio_;
  std::lognormal_distribution<> noise_;
  std::size_t affordable_;
  Rounds a_;
  Rounds b_;
};

double share_told_apart(double true_ratio, double noise, std::size_t affordable, int trials) {
  std::mt19937 random(1);
  int count = 0;
  for (int trial = 0; trial < trials; ++trial) {
    if (SimulatedComparison(random, true_ratio, noise, affordable).run().tells_apart()) ++count;
  }
  return static_cast<double>(count) / trials;
}

TEST(AddedRounds, CallEqualArmsDifferentAtMostOnceInTwenty) {
  for (const double noise : {0.03, 0.3}) {
    for (const std::size_t affordable : {8, 30, 200}) {
      const double share = share_told_apart(1, noise, affordable, 4000);
      RecordProperty(std::to_string(noise) + "_" + std::to_string(affordable),
                     std::to_string(share));
      EXPECT_LE(share, 0.05) << "noise " << noise << ", processes " << affordable;
    }
  }
}

// This shows that the simulation can find the fault.
TEST(AddedRounds, WithAFullErrorRateAtEachLookTheyWouldDoSoFarMoreOften) {
  std::mt19937 random(1);
  int count = 0;
  for (int trial = 0; trial < 400; ++trial) {
    SimulatedComparison comparison(random, 1, 0.3, 30);
    while (comparison.has_time() && !comparison.can_tell(total_error_rate))
      comparison.add_process();
    if (comparison.ratio(total_error_rate).tells_apart()) ++count;
  }
  EXPECT_GT(count, 50);
}

TEST(AddedRounds, FindADifferenceThatTheFirstRoundsMiss) {
  EXPECT_LT(share_told_apart(0.9, 0.1, 5, 500), 0.4);
  EXPECT_GT(share_told_apart(0.9, 0.1, 60, 500), 0.95);
}

}  // namespace
}  // namespace memplan::cli
