#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sizing/variables.h"

namespace memplan::detail {

/// floor((variable + offset) / stride) ^ power. Any chain of convolutions and poolings turns a
/// length into one such floor.
struct Factor {
  std::uint32_t variable = 0;
  int power = 1;
  std::int64_t stride = 1;
  std::int64_t offset = 0;

  std::int64_t base_at(const Point& point) const { return (point[variable] + offset) / stride; }
  auto operator<=>(const Factor&) const = default;
};

/// A product of factors: how a tensor's size follows the variables, but for a constant.
using Form = std::vector<Factor>;

inline double value_of(const Form& form, const Point& point) {
  double value = 1;
  for (const Factor& factor : form) {
    const auto base = static_cast<double>(std::max<std::int64_t>(factor.base_at(point), 1));
    for (int count = 0; count < factor.power; ++count) value *= base;
  }
  return value;
}

/// One size that was seen.
struct Sighting {
  const Point* point;
  std::uint64_t size;

  auto operator<=>(const Sighting&) const = default;
};
using Sightings = std::span<const Sighting>;

/// The simplest form that gives all the sizes exactly, if there is one. Where the sightings leave
/// an offset open, it takes the largest.
std::optional<Form> find_exact_form(Sightings sightings);

}  // namespace memplan::detail
