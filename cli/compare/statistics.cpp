#include "compare/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>
#include <numeric>

namespace memplan::cli {
namespace {

// About the least by which two identical processes differ.
constexpr double process_noise = 0.02;
// What a figure that was taken only once may be off by, as a process's peak memory is.
constexpr double single_sample_noise = 0.1;
// A ratio that is known to be within this factor of 1 is no difference worth acting on.
constexpr double same_within = 1.05;

// Half the width of the interval of the values' mean logarithm.
double margin_of(const std::vector<double>& values, double error_rate) {
  if (values.size() < 2) return single_sample_noise;
  const auto count = static_cast<double>(values.size());
  const double centre = geometric_mean(values);
  double squares = 0;
  for (const double value : values)
    squares += std::pow(std::log(std::max(value, 1e-12) / centre), 2);
  const double t = boost::math::quantile(boost::math::students_t(count - 1), 1 - error_rate / 2);
  return t * std::sqrt(squares / (count - 1) / count);
}

Ratio around(double ratio, double margin) {
  return {ratio, ratio * std::exp(-margin), ratio * std::exp(margin)};
}

}  // namespace

std::string_view Ratio::conclusion() const {
  if (tells_apart()) return high < 1 ? "lower" : "higher";
  return low >= 1 / same_within && high <= same_within ? "same" : "inconclusive";
}

std::vector<double> samples_of(const Rounds& rounds) {
  if (rounds.size() == 1) return rounds[0];
  std::vector<double> samples(rounds.size());
  std::ranges::transform(rounds, samples.begin(), geometric_mean);
  return samples;
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double geometric_mean(const std::vector<double>& values) {
  double sum = 0;
  for (const double value : values) sum += std::log(std::max(value, 1e-12));
  return std::exp(sum / static_cast<double>(values.size()));
}

Ratio paired_ratio(const Rounds& a, const Rounds& b, double error_rate) {
  std::vector<double> ratios = samples_of(a);
  std::ranges::transform(ratios, samples_of(b), ratios.begin(), std::divides());
  return around(geometric_mean(ratios),
                std::hypot(margin_of(ratios, error_rate), a.size() == 1 ? process_noise : 0));
}

Ratio unpaired_ratio(const Sample& a, const Sample& b, double error_rate) {
  return around(a.centre / b.centre, std::hypot(margin_of(a.values, error_rate),
                                                margin_of(b.values, error_rate), process_noise));
}

double add_rounds_until_it_can_tell(int rounds, const RoundSource& source) {
  if (!source.has_time()) return total_error_rate;  // There will be only one look.
  for (int look = 1;; ++look) {
    const double error_rate = total_error_rate / (look * (look + 1));  // 1/2 + 1/6 + ... = 1
    if (!source.has_time() || source.can_tell(error_rate)) return error_rate;
    const int doubled = 2 * rounds;
    do {
      rounds = source.add_rounds();
    } while (rounds < doubled && source.has_time());
  }
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<std::size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::clamp<std::size_t>(rank, 1, values.size()) - 1];
}

}  // namespace memplan::cli
