#pragma once

#include <string_view>
#include <vector>

namespace memplan::cli {

/// A ratio with its 95% confidence interval.
struct Ratio {
  double value = 1;
  double low = 1;
  double high = 1;

  /// "lower", "higher", or "tie" if the interval holds 1.
  std::string_view verdict() const { return high < 1 ? "lower" : low > 1 ? "higher" : "tie"; }
};

/// The geometric mean of a[i] / b[i] over at least two rounds. Pairing cancels the machine's
/// drift. The interval also allows for what no round shows: two processes differ a little in speed
/// for as long as they live, by where their memory happens to lie.
Ratio paired_ratio(const std::vector<double>& a, const std::vector<double>& b);

double geometric_mean(const std::vector<double>& values);

/// By nearest rank.
double percentile(std::vector<double> values, double share);

}  // namespace memplan::cli
