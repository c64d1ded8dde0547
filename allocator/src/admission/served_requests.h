#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace memplan::detail {

/// What the requests that were served have held. It tells whose fault it
/// is when one does not fit. The gate's lock guards it.
class ServedRequests {
 public:
  void note(std::uint64_t peak_bytes) {
    largest_ = std::max(largest_, peak_bytes);
    if (peak_bytes == 0) return;
    const double log = std::log(static_cast<double>(peak_bytes));
    mean_log_ += (log - mean_log_) * (mean_log_ > 0 ? weight_of_latest : 1);
  }

  std::uint64_t largest_bytes() const { return largest_; }
  /// A service with less room than this is exhausted.
  std::uint64_t ordinary_bytes() const {
    return std::max(static_cast<std::uint64_t>(std::exp(mean_log_)), min_ordinary_bytes);
  }
  /// Under other limits, that one was served proves nothing.
  void forget_largest() { largest_ = 0; }

 private:
  static constexpr std::uint64_t min_ordinary_bytes = 1 << 20;
  static constexpr double weight_of_latest = 1.0 / 16;

  double mean_log_ = 0;
  std::uint64_t largest_ = 0;
};

}  // namespace memplan::detail
