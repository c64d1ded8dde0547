#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sizing/run_shape.h"

namespace memplan::detail {

/// A value for each variable.
using Point = boost::container::small_vector<std::int64_t, 4>;

/// The ways in which a family's shapes were seen to vary. Dimensions that always moved together,
/// such as the lengths of tokens and of their mask, are one variable.
class Variables {
 public:
  static constexpr int fixed = -1;

  /// Takes at least one shape. All have the same number of dimensions.
  explicit Variables(const std::vector<Dims>& shapes);

  std::size_t count() const { return first_dims_.size(); }
  int variable_of(std::size_t dim) const { return ties_[dim].variable; }

  /// In how many independent ways the variables changed.
  std::size_t rank() const { return directions_.size(); }

  /// The point of one of the shapes, or of any that they give a basis for.
  Point project(Dims dims) const;
  /// Empty if the shape differs from those seen in a way in which they never differed.
  std::optional<Point> locate(Dims dims) const;

 private:
  /// A dimension is its variable, or zero, plus an offset.
  struct Tie {
    int variable = fixed;
    std::int64_t offset = 0;
  };

  std::vector<double> unexplained_change(const Point& point) const;

  std::vector<Tie> ties_;
  std::vector<std::size_t> first_dims_;
  Point origin_;
  std::vector<std::vector<double>> directions_;  // Orthonormal, in logarithms.
};

/// A point on a logarithmic scale, on which shapes that lie close tend to use the same kernels.
struct Position {
  explicit Position(Point its_point);
  double distance_to(const Position& other) const;

  Point point;
  boost::container::small_vector<double, 4> logs;
  double log_volume = 0;  ///< The sum of those.
};

}  // namespace memplan::detail
