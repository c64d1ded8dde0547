#pragma once

#include <functional>
#include <string_view>
#include <vector>

namespace memplan::cli {

/// The most often that a comparison may call two equal arms different.
inline constexpr double total_error_rate = 0.05;

/// A ratio with its confidence interval.
struct Ratio {
  double value = 1;
  double low = 1;
  double high = 1;

  bool tells_apart() const { return high < 1 || low > 1; }
  /// "lower" or "higher", or else "same" if the interval is narrow, and "inconclusive" if not.
  std::string_view conclusion() const;
};

/// A figure for each round, grouped by the process that ran it.
using Rounds = std::vector<std::vector<double>>;

/// The geometric mean of a / b, round against round, which cancels the machine's drift.
/// Two processes can differ in speed for as long as they live, by where their memory happens to
/// lie. So a process counts as one sample, however many rounds it ran. With only one process, its
/// rounds are the samples, and the interval has a fixed allowance for that difference.
Ratio paired_ratio(const Rounds& a, const Rounds& b, double error_rate);

/// The independent values among the rounds.
std::vector<double> samples_of(const Rounds& rounds);

/// A figure, and the values that tell how much it varies.
struct Sample {
  double centre = 0;
  std::vector<double> values;
};

/// For figures from different runs.
Ratio unpaired_ratio(const Sample& a, const Sample& b, double error_rate);

/// What add_rounds_until_it_can_tell() needs of a comparison.
struct RoundSource {
  /// Whether the rounds so far decide the question, with intervals of this error rate.
  std::function<bool(double error_rate)> can_tell;
  std::function<bool()> has_time;
  /// Runs a few more, and returns how many there are in all.
  std::function<int()> add_rounds;
};

/// Adds to the first `rounds` until they can tell or time is up, and returns the error rate for the
/// final intervals. Each look at the results is another chance to be wrong. So the looks divide
/// total_error_rate among them, and to keep them few, the rounds double from one to the next.
double add_rounds_until_it_can_tell(int rounds, const RoundSource& source);

double mean(const std::vector<double>& values);
double geometric_mean(const std::vector<double>& values);

/// By nearest rank.
double percentile(std::vector<double> values, double share);

}  // namespace memplan::cli
