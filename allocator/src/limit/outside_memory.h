#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace memplan::detail {

/// How much the process holds outside the pool. A sample is its resident memory less the pool's
/// pages, and comes out too low while some of those are unwritten. So the most of late counts.
class OutsideMemory {
 public:
  std::uint64_t bytes() const { return std::max(earlier_, recent_); }
  /// The least that it has been, since it last kept a request from running alone.
  std::uint64_t floor() const { return std::min(floor_, bytes()); }

  void note_sample(std::uint64_t sample) {
    recent_ = std::max(recent_, sample);
    floor_ = floor();
  }
  void note_exact_sample(std::uint64_t sample) {
    earlier_ = recent_ = 0;
    note_sample(sample);
  }
  void raise_floor() { floor_ = bytes(); }

  /// For a sample that was taken as a run ended, when its pages have been written.
  void note_end_of_run() {
    if (++ends_ % ends_in_window == 0) earlier_ = std::exchange(recent_, 0);
  }

 private:
  // Enough that at one of them, no other run has just begun.
  static constexpr std::uint64_t ends_in_window = 16;

  std::uint64_t earlier_ = 0;
  std::uint64_t recent_ = 0;
  std::uint64_t floor_ = UINT64_MAX;
  std::uint64_t ends_ = 0;
};

}  // namespace memplan::detail
