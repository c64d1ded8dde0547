#include "estimates/size_curve.h"

#include <cmath>
#include <numeric>
#include <span>
#include <utility>

namespace memplan::detail {
namespace {

constexpr std::size_t max_samples = 64;
// Distances are in the logarithm of the amount. Requests within the first are one sample, and
// samples within the second of the nearest speak too, since a request may have ended early.
constexpr double same_distance = 0.03;
constexpr double near_distance = 0.2;
constexpr std::size_t max_neighbours = 3;
// Attention is quadratic, and nothing common is worse.
constexpr double max_exponent = 2;
// How firmly an exponent stays at 1 while the samples say little about it.
constexpr double pull_to_linear = 0.01;
constexpr int fitting_rounds = 24;
// A sample loses one part in this many to each request near it that holds less.
constexpr std::uint64_t forgetting_share = 8;
constexpr std::uint64_t min_amount = 64 << 10;

std::vector<double> logs_of(std::span<const std::uint64_t> sizes) {
  std::vector<double> logs;
  logs.reserve(sizes.size());
  for (const std::uint64_t size : sizes) logs.push_back(std::log(std::max<double>(size, 1)));
  return logs;
}

}  // namespace

double SizeCurve::distance(const Sample& sample, const std::vector<double>& logs) const {
  double sum = 0;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    // Even a size that seems not to matter sets samples apart, or it could never be seen to.
    sum += std::max(exponents_[i], 0.1) * std::abs(logs[i] - sample.logs[i]);
  }
  return sum;
}

// Both ways it errs high: less is saved by a smaller size, and growth past all samples is at least
// linear, since small requests are mostly constant parts.
double SizeCurve::scaled(const Sample& sample, const std::vector<double>& logs) const {
  double change = 0;
  for (std::size_t i = 0; i < logs.size(); ++i) {
    const double within = std::min(logs[i], largest_logs_[i]) - sample.logs[i];
    change += exponents_[i] * (within > 0 ? within : within * 0.75);
    change += std::max(exponents_[i], 1.0) * std::max(logs[i] - largest_logs_[i], 0.0);
  }
  return static_cast<double>(sample.record.bytes) * std::exp(change);
}

std::vector<std::size_t> SizeCurve::neighbours(const std::vector<double>& logs) const {
  std::vector<std::pair<double, std::size_t>> all;
  all.reserve(samples_.size());
  for (const Sample& sample : samples_) all.emplace_back(distance(sample, logs), all.size());
  const auto end = all.begin() + std::min<std::ptrdiff_t>(std::ssize(all), max_neighbours);
  std::partial_sort(all.begin(), end, all.end());
  std::vector<std::size_t> nearest;
  for (auto each = all.begin(); each != end && each->first <= all[0].first + near_distance;
       ++each) {
    nearest.push_back(each->second);
  }
  return nearest;
}

std::optional<SizeCurve::Forecast> SizeCurve::forecast(const RequestSizes& sizes) const {
  if (samples_.empty() || exponents_.size() != sizes.values.size()) return {};
  const std::vector<double> logs = logs_of(sizes.values);
  double most = 0;
  for (const std::size_t index : neighbours(logs))
    most = std::max(most, scaled(samples_[index], logs));
  const auto largest =
      std::ranges::max_element(samples_, {}, [](const Sample& one) { return one.record.bytes; });
  return Forecast{as_amount(most * forecast_margin),
                  most > guess_ratio * static_cast<double>(largest->record.bytes)};
}

// Least squares in logarithms, one exponent at a time. Large requests weigh most, as they matter.
void SizeCurve::fit_exponents() {
  const std::size_t count = samples_.size();
  std::vector<double> weights(count);
  std::vector<double> errors(count);
  for (std::size_t s = 0; s < count; ++s) {
    weights[s] = static_cast<double>(samples_[s].record.bytes);
    errors[s] = std::log(weights[s]) - std::inner_product(exponents_.begin(), exponents_.end(),
                                                          samples_[s].logs.begin(), 0.0);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  const auto mean = [&](auto value_of) {
    double sum = 0;
    for (std::size_t s = 0; s < count; ++s) sum += weights[s] / total * value_of(s);
    return sum;
  };
  for (int round = 0; round < fitting_rounds; ++round) {
    for (std::size_t i = 0; i < exponents_.size(); ++i) {
      const double centre = mean([&](auto s) { return samples_[s].logs[i]; });
      const auto offset = [&](auto s) { return samples_[s].logs[i] - centre; };
      const double slope = mean([&](auto s) { return offset(s) * errors[s]; });
      const double spread = mean([&](auto s) { return offset(s) * offset(s); });
      const double step =
          (slope + pull_to_linear * (1 - exponents_[i])) / (spread + pull_to_linear);
      const double change = std::clamp(exponents_[i] + step, 0.0, max_exponent) - exponents_[i];
      exponents_[i] += change;
      for (std::size_t s = 0; s < count; ++s) errors[s] -= change * samples_[s].logs[i];
    }
  }
}

bool SizeCurve::learn(const std::vector<std::uint64_t>& sizes, std::uint64_t amount,
                      bool may_lower) {
  Sample fresh{{sizes, std::max(amount, min_amount)}, logs_of(sizes)};
  if (samples_.empty()) {
    exponents_.assign(sizes.size(), 1);
    largest_logs_ = fresh.logs;
  }
  if (exponents_.size() != sizes.size()) return false;
  const std::vector<std::size_t> near = neighbours(fresh.logs);
  const std::uint64_t expected =
      near.empty() ? 0 : as_amount(scaled(samples_[near[0]], fresh.logs));
  if (!may_lower && (near.empty() || fresh.record.bytes <= expected)) return false;
  for (const std::size_t index : near) {
    Sample& sample = samples_[index];
    if (distance(sample, fresh.logs) > near_distance) continue;
    const std::uint64_t at_sample =
        as_amount(static_cast<double>(sample.record.bytes) *
                  static_cast<double>(fresh.record.bytes) / scaled(sample, fresh.logs));
    std::uint64_t& known = sample.record.bytes;
    const std::uint64_t faded = known - known / forgetting_share;
    if (at_sample < faded) known = faded;
  }
  const bool is_known = !near.empty() && distance(samples_[near[0]], fresh.logs) <= same_distance;
  // Once the samples are many, only a request that was not foreseen replaces one.
  const bool is_full = samples_.size() == max_samples;
  if ((is_known || is_full) && fresh.record.bytes <= expected) return false;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    largest_logs_[i] = std::max(largest_logs_[i], fresh.logs[i]);
  }
  (is_known || is_full ? samples_[near[0]] : samples_.emplace_back()) = std::move(fresh);
  if (!is_known) fit_exponents();
  return true;
}

std::vector<RequestRecord::Tensors> SizeCurve::records() const {
  std::vector<RequestRecord::Tensors> records;
  records.reserve(samples_.size());
  for (const Sample& sample : samples_) records.push_back(sample.record);
  return records;
}

}  // namespace memplan::detail
