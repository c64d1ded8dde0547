#include "compare/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace memplan::cli {
namespace {

// About the least by which two identical processes differ.
constexpr double process_noise = 0.02;

std::vector<double> samples_of(const Rounds& rounds) {
  if (rounds.size() == 1) return rounds[0];
  std::vector<double> samples(rounds.size());
  std::ranges::transform(rounds, samples.begin(), geometric_mean);
  return samples;
}

}  // namespace

double geometric_mean(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::log(std::max(value, 1e-12));
  return std::exp(sum / static_cast<double>(values.size()));
}

Ratio paired_ratio(const Rounds& a, const Rounds& b) {
  const std::vector<double> above = samples_of(a);
  const std::vector<double> below = samples_of(b);
  const auto samples = static_cast<double>(above.size());
  const double ratio = geometric_mean(above) / geometric_mean(below);
  double squares = 0;
  for (std::size_t sample = 0; sample < above.size(); ++sample) {
    squares += std::pow(std::log(above[sample] / below[sample] / ratio), 2);
  }
  const double t = boost::math::quantile(boost::math::students_t(samples - 1), 0.975);
  const double margin = std::hypot(t * std::sqrt(squares / (samples - 1) / samples),
                                   a.size() == 1 ? process_noise : 0);
  return {ratio, ratio * std::exp(-margin), ratio * std::exp(margin)};
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::clamp<std::size_t>(rank, 1, values.size()) - 1];
}

}  // namespace memplan::cli
