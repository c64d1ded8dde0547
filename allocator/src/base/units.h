#pragma once

#include <cstdint>
#include <iomanip>
#include <sstream>
#include <string>

// Figures for messages.

namespace memplan::detail {

inline std::string in_megabytes(std::uint64_t bytes) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(1) << static_cast<double>(bytes) / 1e6 << " MB";
  return text.str();
}

inline std::string in_seconds(double seconds) {
  std::ostringstream text;
  text << seconds << " s";
  return text.str();
}

}  // namespace memplan::detail
