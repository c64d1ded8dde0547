#pragma once

#include <cmath>
#include <compare>
#include <cstdint>

#include "sizing/run_shape.h"
#include "sizing/size_model.h"

namespace memplan::detail {

/// Runs with equal keys share a plan. A key is usually one shape. It is a band of sizes only where
/// the dimensions are unknown, or the trace is too long to keep for each shape.
struct ClassKey {
  /// Element counts within a band differ by a factor of 1.42 at most, which bounds its waste.
  static constexpr double bands_per_doubling = 2;

  std::uint64_t identity = 0;  ///< Zero for a band.
  std::uint64_t structure = 0;
  std::uint64_t unit_dims = 0;
  int band = 0;
  int threads = 0;

  static ClassKey of_shape(const RunShape& shape) { return {shape.identity() | 1}; }

  static ClassKey of_band(const RunShape& shape) {
    const InputShape& digest = shape.digest;
    const double doublings = std::log2(static_cast<double>(digest.elements) + 1);
    return {0, digest.structure, digest.unit_dims, static_cast<int>(bands_per_doubling * doublings),
            shape.threads};
  }

  static ClassKey of(const Trace& trace) {
    const RunShape shape(trace);
    return shape.has_dims() && trace.events.size() <= max_events_of_sample ? of_shape(shape)
                                                                           : of_band(shape);
  }

  auto operator<=>(const ClassKey&) const = default;
};

}  // namespace memplan::detail
