#pragma once

#include <cmath>
#include <compare>
#include <cstdint>

#include "memplan/trace.h"

namespace memplan::detail {

/// Requests with equal keys share a plan.
struct ClassKey {
  /// Element counts within a class differ by a factor of 1.42 at most, which bounds its waste.
  static constexpr double steps_per_doubling = 2;

  std::uint64_t structure = 0;
  std::uint64_t unit_dims = 0;
  int size_step = 0;
  int threads = 0;

  static ClassKey of(const InputShape& shape, int threads) {
    const double doublings = std::log2(static_cast<double>(shape.elements) + 1);
    return {shape.structure, shape.unit_dims, static_cast<int>(steps_per_doubling * doublings),
            threads};
  }

  std::uint64_t least_elements() const {
    return static_cast<std::uint64_t>(std::exp2(size_step / steps_per_doubling));
  }

  auto operator<=>(const ClassKey&) const = default;
};

}  // namespace memplan::detail
