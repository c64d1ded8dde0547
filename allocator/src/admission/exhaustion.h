#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/system.h"

namespace memplan::detail {

/// Tells whose fault it is when a request does not fit, by what the requests that were served have
/// held. The gate's lock guards it.
struct Exhaustion {
  static constexpr std::uint64_t min_ordinary_bytes = 1 << 20;
  static constexpr double weight_of_latest = 1.0 / 16;

  void note_served(std::uint64_t peak_bytes) {
    note_room();
    largest_bytes = std::max(largest_bytes, peak_bytes);
    if (peak_bytes == 0) return;
    mean_log += (std::log(static_cast<double>(peak_bytes)) - mean_log) *
                (mean_log > 0 ? weight_of_latest : 1);
  }
  /// Says that an ordinary request would fit.
  void note_room() {
    short_since = Seconds::max();
    has_lasted = false;
  }
  std::uint64_t ordinary_bytes() const {
    return std::max(static_cast<std::uint64_t>(std::exp(mean_log)), min_ordinary_bytes);
  }

  std::uint64_t largest_bytes = 0;
  double mean_log = 0;
  Seconds short_since = Seconds::max();  ///< From then on, an ordinary request has not had room.
  bool has_lasted = false;               ///< So the service is exhausted.
};

}  // namespace memplan::detail
