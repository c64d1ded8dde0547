#include "compare/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace memplan::cli {
namespace {

// The half-width that two identical processes need. docs/comparing.md says how to check it.
constexpr double process_noise = 0.02;

}  // namespace

double geometric_mean(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::log(std::max(value, 1e-12));
  return std::exp(sum / static_cast<double>(values.size()));
}

Ratio paired_ratio(const std::vector<double>& a, const std::vector<double>& b) {
  const auto rounds = static_cast<double>(a.size());
  const double ratio = geometric_mean(a) / geometric_mean(b);
  double squares = 0;
  for (std::size_t round = 0; round < a.size(); ++round) {
    squares += std::pow(std::log(a[round] / b[round] / ratio), 2);
  }
  const double t = boost::math::quantile(boost::math::students_t(rounds - 1), 0.975);
  const double margin = std::hypot(t * std::sqrt(squares / (rounds - 1) / rounds), process_noise);
  return {ratio, ratio * std::exp(-margin), ratio * std::exp(margin)};
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::clamp<std::size_t>(rank, 1, values.size()) - 1];
}

}  // namespace memplan::cli
