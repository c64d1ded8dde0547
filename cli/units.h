#pragma once

#include <array>
#include <cmath>
#include <cstdio>
#include <string>

#include "base/units.h"

namespace memplan::cli {

inline std::string fixed(double value, int decimals) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

inline std::string megabytes(double bytes) {
  return detail::in_mebibytes(bytes);
}

/// Rounded down, so that 100% means all.
inline std::string percent(double share) {
  return fixed(std::floor(share * 1000) / 10, 1) + "%";
}

/// Nothing of nothing is none.
inline double planned_share(double planned_bytes, double unplanned_bytes) {
  return planned_bytes == 0 ? 0 : planned_bytes / (planned_bytes + unplanned_bytes);
}

}  // namespace memplan::cli
