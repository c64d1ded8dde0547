#include "sizing/variables.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

namespace memplan::detail {
namespace {

// Far above rounding errors, and below the step between two sizes of a million.
constexpr double least_new_change = 1e-7;

// Kernels are chosen mostly by a tensor's volume, and less by its proportions.
constexpr double weight_of_proportions = 0.25;

double dot(const std::vector<double>& one, const std::vector<double>& other) {
  return std::inner_product(one.begin(), one.end(), other.begin(), 0.0);
}

// A size may be zero.
double log_of(std::int64_t size) {
  return std::log(std::max(static_cast<double>(size), 0.5));
}

}  // namespace

Position::Position(Point its_point) : point(std::move(its_point)) {
  for (const std::int64_t size : point) log_volume += logs.emplace_back(log_of(size));
}

double Position::distance_to(const Position& other) const {
  double sum = std::abs(log_volume - other.log_volume);
  for (std::size_t i = 0; i < logs.size(); ++i) {
    sum += weight_of_proportions * std::abs(logs[i] - other.logs[i]);
  }
  return sum;
}

Variables::Variables(const std::vector<Dims>& shapes) {
  const Dims first = shapes.front();
  std::map<std::vector<std::int64_t>, int> variable_by_changes = {
      {std::vector<std::int64_t>(shapes.size()), fixed}};
  for (std::size_t dim = 0; dim < first.size(); ++dim) {
    std::vector<std::int64_t> changes;
    changes.reserve(shapes.size());
    for (const Dims shape : shapes) changes.push_back(shape[dim] - first[dim]);
    const auto [entry, is_new] = variable_by_changes.emplace(std::move(changes), count());
    if (is_new) first_dims_.push_back(dim);
    const int variable = entry->second;
    ties_.push_back(
        {variable, first[dim] - (variable == fixed ? 0 : first[first_dims_[variable]])});
  }
  origin_ = project(first);
  for (const Dims shape : shapes) {
    std::vector<double> change = unexplained_change(project(shape));
    const double length = std::sqrt(dot(change, change));
    if (length < least_new_change || rank() == count()) continue;
    for (double& part : change) part /= length;
    directions_.push_back(std::move(change));
  }
}

Point Variables::project(Dims dims) const {
  Point point;
  for (const std::size_t dim : first_dims_) point.push_back(dims[dim]);
  return point;
}

std::vector<double> Variables::unexplained_change(const Point& point) const {
  std::vector<double> change(count());
  for (std::size_t i = 0; i < count(); ++i) change[i] = log_of(point[i]) - log_of(origin_[i]);
  for (const std::vector<double>& direction : directions_) {
    const double along = dot(change, direction);
    for (std::size_t i = 0; i < count(); ++i) change[i] -= along * direction[i];
  }
  return change;
}

std::optional<Point> Variables::locate(Dims dims) const {
  if (dims.size() != ties_.size()) return {};
  Point point = project(dims);
  for (std::size_t dim = 0; dim < dims.size(); ++dim) {
    const auto [variable, offset] = ties_[dim];
    if (dims[dim] != (variable == fixed ? 0 : point[variable]) + offset) return {};
  }
  if (rank() == count()) return point;
  const std::vector<double> change = unexplained_change(point);
  return std::sqrt(dot(change, change)) < least_new_change ? std::optional(point) : std::nullopt;
}

}  // namespace memplan::detail
