#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace memplan::detail {

/// The largest of a stream's recent values. A peak is forgotten after a window of smaller values.
/// Each time that proves too soon, the window doubles, so peaks that keep coming stay covered.
class RecentPeak {
 public:
  std::uint64_t value() const { return peak_; }

  void note(std::uint64_t value) {
    if (value > peak_ && std::exchange(has_fallen_, false)) {
      window_ = std::min(2 * window_, max_window);
    }
    runner_up_ = std::max(runner_up_, value);
    if (value < peak_ && ++values_since_peak_ < window_) return;
    has_fallen_ |= runner_up_ < peak_;
    peak_ = std::exchange(runner_up_, 0);
    values_since_peak_ = 0;
  }

 private:
  static constexpr std::uint32_t max_window = 4096;

  std::uint64_t peak_ = 0;
  std::uint64_t runner_up_ = 0;  // The largest value since the peak.
  std::uint32_t values_since_peak_ = 0;
  std::uint32_t window_ = 24;
  bool has_fallen_ = false;
};

}  // namespace memplan::detail
