#include "sizing/family.h"

#include <algorithm>
#include <cmath>

// What a family says of a shape. family_learning.cpp learns it.

namespace memplan::detail {
namespace {

// Kernels are chosen mostly by a tensor's volume, and less by its proportions.
constexpr double weight_of_proportions = 0.25;
// A size of 1, or other strides, changes kernels and copies more than any change in volume does.
constexpr double distance_of_other_unit_dims = 100;

// More than this, and a dozen samples cannot tell them apart.
constexpr std::size_t max_variables = 32;

// One sample to start from, one for each way to vary, and this many to confirm.
constexpr std::size_t confirming_samples = 1;

Family::Samples sorted_by_size(Family::Samples samples) {
  std::ranges::sort(samples, {}, [](const auto& sample) {
    return std::pair(~sample->peak_bytes, RunShape(sample->plan.trace).identity());
  });
  return samples;
}

Variables variables_of(const Family::Samples& samples) {
  std::vector<RunShape> requests;
  requests.reserve(samples.size());
  std::vector<Dims> shapes;
  for (const auto& sample : samples)
    shapes.push_back(requests.emplace_back(sample->plan.trace).dims());
  return Variables(shapes);
}

}  // namespace

Family::Family(Samples samples, const Family* earlier)
    : samples_(sorted_by_size(std::move(samples))), variables_(variables_of(samples_)) {
  for (const auto& sample : samples_) {
    learned_.push_back(place(variables_.project(RunShape(sample->plan.trace).dims())));
  }
  if (variables_.count() == 0 || variables_.count() > max_variables) return;
  learn();
  group_by_order(earlier);
}

Family::Sample Family::place(Point point) const {
  Sample sample{std::move(point)};
  sample.logs.reserve(variables_.count());
  for (const std::int64_t size : sample.point)
    sample.log_volume += sample.logs.emplace_back(log_of(size));
  return sample;
}

double Family::distance(const Sample& one, const Sample& other) {
  double sum = std::abs(one.log_volume - other.log_volume);
  for (std::size_t i = 0; i < one.logs.size(); ++i) {
    sum += weight_of_proportions * std::abs(one.logs[i] - other.logs[i]);
  }
  return sum;
}

std::optional<Family::Sample> Family::locate(const RunShape& request) const {
  std::optional<Point> point = variables_.locate(request.dims());
  if (!point) return {};
  Sample target = place(*std::move(point));
  // Where the same sizes are 1 as in a sample, what differs is the strides.
  const auto is_unit = [](std::int64_t size) { return std::min<std::int64_t>(size, 2); };
  const bool has_new_strides =
      !nearest(target, request.digest.unit_dims, Side::smaller) &&
      !nearest(target, request.digest.unit_dims, Side::larger) &&
      std::ranges::any_of(learned_, [&](const Sample& sample) {
        return !sample.functions.empty() &&
               std::ranges::equal(sample.point, target.point, {}, is_unit, is_unit);
      });
  return has_new_strides ? std::nullopt : std::optional(std::move(target));
}

// On one side, only a sample with the same unit sizes and strides will do.
std::optional<std::size_t> Family::nearest(const Sample& target, std::uint64_t unit_dims,
                                           Side side) const {
  std::optional<std::size_t> nearest;
  double least = side == Side::any ? HUGE_VAL : distance_of_other_unit_dims;
  for (std::size_t index = 0; index < learned_.size(); ++index) {
    const Sample& sample = learned_[index];
    const Side its_side = sample.log_volume < target.log_volume ? Side::smaller : Side::larger;
    if (sample.functions.empty() || (side != Side::any && side != its_side)) continue;
    const bool is_alike = unit_dims_of(index) == unit_dims;
    const double gap = distance(sample, target) + (is_alike ? 0 : distance_of_other_unit_dims);
    if (gap >= least) continue;
    least = gap;
    nearest = index;
  }
  return nearest;
}

std::optional<std::size_t> Family::likeliest(const Sample& target, std::uint64_t unit_dims,
                                             Region::Values form_values) const {
  std::optional<std::size_t> best = nearest(target, unit_dims, Side::any);
  if (!best) return {};
  std::size_t order = learned_[*best].order;
  for (std::size_t other = 0; other < orders_.size(); ++other) {
    if (unit_dims_of(orders_[other].first_sample) == unit_dims &&
        orders_[other].region.is_likelier_than(orders_[order].region, form_values)) {
      order = other;
    }
  }
  if (order == learned_[*best].order) return best;
  best = orders_[order].first_sample;
  for (std::size_t index = 0; index < learned_.size(); ++index) {
    const Sample& sample = learned_[index];
    if (sample.functions.empty() || sample.order != order) continue;
    if (distance(sample, target) < distance(learned_[*best], target)) best = index;
  }
  return best;
}

// Between two samples, the kernels may be either's. Some also come and go with no threshold.
std::set<std::size_t> Family::plausible(const Sample& target, std::uint64_t unit_dims,
                                        Region::Values form_values) const {
  const std::optional<std::size_t> likely = likeliest(target, unit_dims, form_values);
  if (!likely) return {};
  std::set<std::size_t> samples = {*likely};
  for (const Side side : {Side::smaller, Side::larger}) {
    if (const auto index = nearest(target, unit_dims, side)) samples.insert(*index);
  }
  const Order& likely_order = orders_[learned_[*likely].order];
  // Past all samples that are like it, a request may meet kernels that only the others have met.
  const bool is_beyond = !nearest(target, unit_dims, Side::larger);
  for (const Order& order : orders_) {
    const bool is_alike = unit_dims_of(order.first_sample) == unit_dims_of(*likely);
    if (!totals_ && (is_alike || is_beyond) &&
        !likely_order.region.is_likelier_than(order.region, form_values)) {
      samples.insert(order.first_sample);
    }
  }
  return samples;
}

// A run that ends early loses nothing, but one that outlasts its plan must borrow slots. This is
// the shortest sample that will do, or else the longest.
std::size_t Family::long_enough(std::size_t likely, std::uint64_t steps) const {
  const auto shortfall_and_length = [&](std::size_t index) {
    const std::uint64_t length = samples_[index]->steps.size();
    return std::pair(steps - std::min(steps, length), length);
  };
  std::size_t best = likely;
  for (std::size_t index = 0; index < learned_.size(); ++index) {
    if (learned_[index].functions.empty() || unit_dims_of(index) != unit_dims_of(likely)) continue;
    if (shortfall_and_length(index) < shortfall_and_length(best)) best = index;
  }
  return best;
}

std::vector<std::uint64_t> Family::sizes_of(std::size_t sample,
                                            const std::vector<std::uint64_t>& values) const {
  const std::vector<SizeFunctions::Id>& functions = learned_[sample].functions;
  std::vector<std::uint64_t> sizes(functions.size());
  std::ranges::transform(functions, sizes.begin(), [&](auto id) { return values[id]; });
  return sizes;
}

std::optional<Family::Forecast> Family::forecast(const RunShape& request) const {
  const std::optional<Sample> target = locate(request);
  if (!target) return {};
  const std::vector<double> form_values = functions_.forms_at(target->point);
  auto index = likeliest(*target, request.digest.unit_dims, functions_.of_tensors(form_values));
  if (!index) return {};
  const std::vector<std::uint64_t> values = functions_.sizes_from(form_values);
  if (totals_) index = long_enough(*index, values[totals_->steps]);
  return Forecast{samples_[*index], orders_[learned_[*index].order].arrangements,
                  sizes_of(*index, values),
                  totals_ ? std::optional(values[totals_->bound_bytes]) : std::nullopt};
}

std::optional<std::uint64_t> Family::peak_bytes(const RunShape& request) const {
  const std::optional<Sample> target = locate(request);
  if (!target || samples_.size() < 1 + variables_.rank() + confirming_samples) return {};

  const std::vector<double> form_values = functions_.forms_at(target->point);
  const std::vector<std::uint64_t> values = functions_.sizes_from(form_values);
  std::optional<std::uint64_t> peak;
  if (totals_) peak = values[totals_->peak_bytes];
  for (const std::size_t index :
       plausible(*target, request.digest.unit_dims, functions_.of_tensors(form_values))) {
    peak = std::max(peak.value_or(0), samples_[index]->loads_with(sizes_of(index, values)).peak);
  }
  return peak;
}

}  // namespace memplan::detail
