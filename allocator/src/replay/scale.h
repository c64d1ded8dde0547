#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/range.h"
#include "memplan/trace.h"

namespace memplan::detail {

/// Stretches a plan's offsets for a larger request. The map is strictly increasing on multiples of
/// slot_alignment and keeps them aligned, so disjoint slots stay disjoint and none becomes empty.
class Scale {
 public:
  /// Offsets end at 2^44, so this factor keeps the product below 2^64.
  static constexpr double max_factor = 64;

  Scale() = default;
  explicit Scale(double factor)
      : numerator_(static_cast<std::uint64_t>(
            std::ceil(std::clamp(factor, 1.0, max_factor) * denominator))) {}

  std::uint64_t operator()(std::uint64_t offset) const {
    return offset * numerator_ / denominator & ~(slot_alignment - 1);
  }
  Range operator()(Range range) const { return {(*this)(range.begin), (*this)(range.end)}; }

 private:
  static constexpr std::uint64_t denominator = 256;

  std::uint64_t numerator_ = denominator;
};

/// How a plan is fitted to a request that it was not traced for.
struct Stretch {
  Scale scale;
  double size_ratio = 1;  ///< The request's size over the traced request's.
};

}  // namespace memplan::detail
