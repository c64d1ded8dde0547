#pragma once

#include <cmath>
#include <iomanip>
#include <sstream>
#include <string>

// Figures for messages.

namespace memplan::detail {

/// In the unit of the options, where "900M" is 900 MiB.
inline std::string in_mebibytes(auto bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  std::ostringstream text;
  text << std::fixed << std::setprecision(std::abs(mebibytes) < 1 ? 3 : 1) << mebibytes << " MiB";
  return text.str();
}

inline std::string in_seconds(double seconds) {
  std::ostringstream text;
  text << seconds << " s";
  return text.str();
}

}  // namespace memplan::detail
