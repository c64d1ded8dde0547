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
    return std::pair(~sample->peak_bytes, Request(sample->plan.trace).identity());
  });
  return samples;
}

Variables variables_of(const Family::Samples& samples) {
  std::vector<Request> requests;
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
    learned_.push_back(place(variables_.project(Request(sample->plan.trace).dims())));
  }
  if (variables_.count() == 0 || variables_.count() > max_variables) return;
  learn();
  share_arrangements(earlier);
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

std::optional<Family::Sample> Family::locate(const Request& request) const {
  std::optional<Point> point = variables_.locate(request.dims());
  return point ? std::optional(place(*std::move(point))) : std::nullopt;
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
    const bool is_alike = samples_[index]->plan.trace.shape.unit_dims == unit_dims;
    const double gap = distance(sample, target) + (is_alike ? 0 : distance_of_other_unit_dims);
    if (gap >= least) continue;
    least = gap;
    nearest = index;
  }
  return nearest;
}

std::vector<std::uint64_t> Family::sizes_of(std::size_t sample,
                                            const std::vector<std::uint64_t>& values) const {
  const std::vector<SizeFunctions::Id>& functions = learned_[sample].functions;
  std::vector<std::uint64_t> sizes(functions.size());
  std::ranges::transform(functions, sizes.begin(), [&](auto id) { return values[id]; });
  return sizes;
}

std::optional<Family::Forecast> Family::forecast(const Request& request) const {
  const std::optional<Sample> target = locate(request);
  const auto index = target ? nearest(*target, request.digest.unit_dims, Side::any) : std::nullopt;
  if (!index) return {};
  const std::vector<std::uint64_t> values = functions_.sizes_at(target->point);
  return Forecast{samples_[*index], learned_[*index].arrangements, sizes_of(*index, values),
                  bound_function_ ? std::optional(values[*bound_function_]) : std::nullopt};
}

std::optional<std::uint64_t> Family::peak_bytes(const Request& request) const {
  const std::optional<Sample> target = locate(request);
  if (!target || samples_.size() < 1 + variables_.rank() + confirming_samples) return {};
  // Where the same sizes are 1 as in a sample, what differs is the strides.
  const auto is_unit = [](std::int64_t size) { return std::min<std::int64_t>(size, 2); };
  const bool has_new_strides =
      !nearest(*target, request.digest.unit_dims, Side::smaller) &&
      !nearest(*target, request.digest.unit_dims, Side::larger) &&
      std::ranges::any_of(learned_, [&](const Sample& sample) {
        return !sample.functions.empty() &&
               std::ranges::equal(sample.point, target->point, {}, is_unit, is_unit);
      });
  if (has_new_strides) return {};

  const std::vector<std::uint64_t> values = functions_.sizes_at(target->point);
  std::optional<std::uint64_t> peak;
  if (peak_function_) peak = values[*peak_function_];
  // Between two samples, the kernels may be either's.
  for (const Side side : {Side::any, Side::smaller, Side::larger}) {
    if (const auto index = nearest(*target, request.digest.unit_dims, side)) {
      peak =
          std::max(peak.value_or(0), samples_[*index]->loads_with(sizes_of(*index, values)).peak);
    }
  }
  return peak;
}

}  // namespace memplan::detail
