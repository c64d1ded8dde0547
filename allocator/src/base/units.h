#pragma once

#include <cmath>
#include <iomanip>
#include <sstream>
#include <string>

// Figures for messages.

namespace memplan::detail {

inline std::string in_megabytes(auto bytes) {
  const double megabytes = static_cast<double>(bytes) / 1e6;
  std::ostringstream text;
  text << std::fixed << std::setprecision(std::abs(megabytes) < 1 ? 3 : 1) << megabytes << " MB";
  return text.str();
}

inline std::string in_seconds(double seconds) {
  std::ostringstream text;
  text << seconds << " s";
  return text.str();
}

}  // namespace memplan::detail
