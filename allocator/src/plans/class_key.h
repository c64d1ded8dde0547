#pragma once

#include <cmath>
#include <compare>
#include <cstdint>

#include "sizing/family.h"
#include "sizing/run_shape.h"

namespace memplan::detail {

/// Requests with equal keys share a plan. A class is one shape. It is a band of sizes only where
/// the dimensions are unknown, or the trace is too long to keep for each shape.
struct ClassKey {
  /// Element counts within a band differ by a factor of 1.42 at most, which bounds its waste.
  static constexpr double bands_per_doubling = 2;

  std::uint64_t shape = 0;  ///< Zero for a band.
  std::uint64_t structure = 0;
  std::uint64_t unit_dims = 0;
  int band = 0;
  int threads = 0;

  static ClassKey of_shape(const RunShape& request) { return {request.identity() | 1}; }

  static ClassKey of_band(const RunShape& request) {
    const InputShape& digest = request.digest;
    const double doublings = std::log2(static_cast<double>(digest.elements) + 1);
    return {0, digest.structure, digest.unit_dims, static_cast<int>(bands_per_doubling * doublings),
            request.threads};
  }

  static ClassKey of(const Trace& trace) {
    const RunShape request(trace);
    return request.has_dims() && trace.events.size() <= max_events_of_sample ? of_shape(request)
                                                                             : of_band(request);
  }

  auto operator<=>(const ClassKey&) const = default;
};

}  // namespace memplan::detail
