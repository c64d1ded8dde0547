#pragma once

#include <array>
#include <cmath>
#include <cstdio>
#include <string>

namespace memplan::cli {

inline std::string fixed(double value, int decimals) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

/// In powers of 1,024, as the options take them.
inline std::string bytes_as_text(double bytes) {
  const double mebibytes = bytes / (1 << 20);
  if (std::abs(mebibytes) >= 1024) return fixed(mebibytes / 1024, 2) + " GiB";
  return fixed(mebibytes, std::abs(mebibytes) < 1 ? 3 : 1) + " MiB";
}

/// Rounded down, so that 100% means all.
inline std::string percent(double share) {
  return fixed(std::floor(share * 1000) / 10, 1) + "%";
}

/// It is 0, and not 1, if there was nothing to plan.
inline double planned_share(double planned_bytes, double unplanned_bytes) {
  return planned_bytes == 0 ? 0 : planned_bytes / (planned_bytes + unplanned_bytes);
}

}  // namespace memplan::cli
