#include "sizing/family.h"

#include <algorithm>
#include <cmath>

namespace memplan::detail {
namespace {

// A size of 1, or other strides, changes kernels and copies more than any change in volume does.
constexpr double distance_of_other_unit_dims = 100;

// One sample to start from, one for each way to vary, and this many to confirm.
constexpr std::size_t confirming_samples = 1;

Family::Samples sorted_by_size(Family::Samples samples) {
  std::ranges::sort(samples, {}, [](const auto& sample) {
    return std::pair(~sample->peak_bytes, RunShape(sample->plan.trace).identity());
  });
  return samples;
}

Variables variables_of(const Family::Samples& samples) {
  std::vector<RunShape> shapes;
  shapes.reserve(samples.size());
  std::vector<Dims> dims;
  for (const auto& sample : samples) dims.push_back(shapes.emplace_back(sample->plan.trace).dims());
  return Variables(dims);
}

}  // namespace

Family::Family(Samples samples, const Family* earlier)
    : samples_(sorted_by_size(std::move(samples))), variables_(variables_of(samples_)) {
  for (const auto& sample : samples_) {
    positions_.emplace_back(variables_.project(RunShape(sample->plan.trace).dims()));
  }
  model_ = fit_size_model(samples_, positions_, variables_);
  group_by_order(earlier);
}

std::optional<std::size_t> Family::find_order(const Schedule& wanted) const {
  for (std::size_t order = 0; order < orders_.size(); ++order) {
    const Trace& known = samples_[orders_[order].first_sample]->plan.trace;
    if (known.shape.unit_dims == wanted.plan.trace.shape.unit_dims &&
        known.events == wanted.plan.trace.events) {
      return order;
    }
  }
  return {};
}

void Family::group_by_order(const Family* earlier) {
  order_of_.resize(samples_.size());
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    if (!is_fitted(index)) continue;
    const Schedule& sample = *samples_[index];
    const std::vector<double> values =
        model_.functions.of_tensors(model_.functions.forms_at(positions_[index].point));
    order_of_[index] = find_order(sample).value_or(orders_.size());
    if (order_of_[index] < orders_.size()) {
      orders_[order_of_[index]].region.add(values);
    } else {
      const auto known = earlier != nullptr ? earlier->find_order(sample) : std::nullopt;
      orders_.push_back(
          {index, Region(values),
           known ? earlier->orders_[*known].arrangements : std::make_shared<Arrangements>()});
    }
    orders_[order_of_[index]].arrangements->add(sample);
  }
}

std::optional<Position> Family::locate(const RunShape& shape) const {
  std::optional<Point> point = variables_.locate(shape.dims());
  if (!point) return {};
  Position target(*std::move(point));
  // unit_dims hashes the strides together with which sizes are 1. So if no sample has the shape's,
  // though one has the same sizes of 1, then the strides are new, and may change any operator.
  const auto is_unit = [](std::int64_t size) { return std::min<std::int64_t>(size, 2); };
  bool has_new_strides = false;
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    if (!is_fitted(index)) continue;
    if (unit_dims_of(index) == shape.digest.unit_dims) return target;
    has_new_strides |=
        std::ranges::equal(positions_[index].point, target.point, {}, is_unit, is_unit);
  }
  return has_new_strides ? std::nullopt : std::optional(std::move(target));
}

// If a side is given, only a sample with the same unit_dims will do.
std::optional<std::size_t> Family::nearest(const Position& target, std::uint64_t unit_dims,
                                           Side side) const {
  std::optional<std::size_t> nearest;
  double least = side == Side::any ? HUGE_VAL : distance_of_other_unit_dims;
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    const Position& sample = positions_[index];
    const Side its_side = sample.log_volume < target.log_volume ? Side::smaller : Side::larger;
    if (!is_fitted(index) || (side != Side::any && side != its_side)) continue;
    const bool is_alike = unit_dims_of(index) == unit_dims;
    const double gap = target.distance_to(sample) + (is_alike ? 0 : distance_of_other_unit_dims);
    if (gap >= least) continue;
    least = gap;
    nearest = index;
  }
  return nearest;
}

// The nearest sample among those with the likeliest order of events.
std::optional<std::size_t> Family::likeliest(const Position& target, std::uint64_t unit_dims,
                                             Region::Values form_values) const {
  std::optional<std::size_t> best = nearest(target, unit_dims, Side::any);
  if (!best) return {};
  std::size_t order = order_of_[*best];
  for (std::size_t other = 0; other < orders_.size(); ++other) {
    if (unit_dims_of(orders_[other].first_sample) == unit_dims &&
        orders_[other].region.is_likelier_than(orders_[order].region, form_values)) {
      order = other;
    }
  }
  if (order == order_of_[*best]) return best;
  best = orders_[order].first_sample;
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    if (!is_fitted(index) || order_of_[index] != order) continue;
    if (target.distance_to(positions_[index]) < target.distance_to(positions_[*best])) best = index;
  }
  return best;
}

// The samples whose events the run might repeat, so that its peak is at most the highest of theirs.
// Between two samples the kernels may be either's, and some kernels come and go with no threshold.
std::set<std::size_t> Family::plausible(const Position& target, std::uint64_t unit_dims,
                                        Region::Values form_values) const {
  const std::optional<std::size_t> likely = likeliest(target, unit_dims, form_values);
  if (!likely) return {};
  std::set<std::size_t> samples = {*likely};
  for (const Side side : {Side::smaller, Side::larger}) {
    if (const auto index = nearest(target, unit_dims, side)) samples.insert(*index);
  }
  const Order& likely_order = orders_[order_of_[*likely]];
  // Past all samples that are like it, a run may meet kernels that only the others have met.
  const bool is_beyond = !nearest(target, unit_dims, Side::larger);
  for (const Order& order : orders_) {
    const bool is_alike = unit_dims_of(order.first_sample) == unit_dims_of(*likely);
    if (!model_.totals && (is_alike || is_beyond) &&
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
  for (std::size_t index = 0; index < samples_.size(); ++index) {
    if (!is_fitted(index) || unit_dims_of(index) != unit_dims_of(likely)) continue;
    if (shortfall_and_length(index) < shortfall_and_length(best)) best = index;
  }
  return best;
}

std::vector<std::uint64_t> Family::sizes_of(std::size_t sample,
                                            const std::vector<std::uint64_t>& values) const {
  const std::vector<SizeFunctions::Id>& functions = model_.ids[sample];
  std::vector<std::uint64_t> sizes(functions.size());
  std::ranges::transform(functions, sizes.begin(), [&](auto id) { return values[id]; });
  return sizes;
}

std::optional<Family::Forecast> Family::forecast(const RunShape& shape) const {
  const std::optional<Position> target = locate(shape);
  if (!target) return {};
  const std::vector<double> form_values = model_.functions.forms_at(target->point);
  auto index = likeliest(*target, shape.digest.unit_dims, model_.functions.of_tensors(form_values));
  if (!index) return {};
  const std::vector<std::uint64_t> values = model_.functions.sizes_from(form_values);
  if (model_.totals) index = long_enough(*index, values[model_.totals->steps]);
  return Forecast{samples_[*index], orders_[order_of_[*index]].arrangements,
                  sizes_of(*index, values),
                  model_.totals ? std::optional(values[model_.totals->bound_bytes]) : std::nullopt};
}

std::optional<std::uint64_t> Family::peak_bytes(const RunShape& shape) const {
  const std::optional<Position> target = locate(shape);
  if (!target || samples_.size() < 1 + variables_.rank() + confirming_samples) return {};

  const std::vector<double> form_values = model_.functions.forms_at(target->point);
  const std::vector<std::uint64_t> values = model_.functions.sizes_from(form_values);
  std::optional<std::uint64_t> peak;
  if (model_.totals) peak = values[model_.totals->peak_bytes];
  for (const std::size_t index :
       plausible(*target, shape.digest.unit_dims, model_.functions.of_tensors(form_values))) {
    peak = std::max(peak.value_or(0), samples_[index]->loads_with(sizes_of(index, values)).peak);
  }
  return peak;
}

}  // namespace memplan::detail
