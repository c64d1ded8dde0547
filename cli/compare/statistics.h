#pragma once

#include <string_view>
#include <vector>

namespace memplan::cli {

/// A ratio with its 95% confidence interval.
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
Ratio paired_ratio(const Rounds& a, const Rounds& b);

/// The independent values among the rounds.
std::vector<double> samples_of(const Rounds& rounds);

/// A figure, and the values that tell how much it varies.
struct Sample {
  double centre = 0;
  std::vector<double> values;
};

/// For figures from different runs.
Ratio unpaired_ratio(const Sample& a, const Sample& b);

double mean(const std::vector<double>& values);
double geometric_mean(const std::vector<double>& values);

/// By nearest rank.
double percentile(std::vector<double> values, double share);

}  // namespace memplan::cli
