#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace memplan::detail {

/// How much the process holds outside the pool. It rises and falls as kernels run, and a quick
/// sample is too low by the pool's unwritten pages. So the most of late counts.
class OutsideMemory {
 public:
  std::uint64_t bytes() const { return std::max(earlier_, recent_); }
  /// The least that it has been, since it last kept a request from running alone.
  std::uint64_t floor() const { return std::min(floor_, bytes()); }

  void note_quick_sample(std::uint64_t sample) {
    recent_ = std::max(recent_, sample);
    floor_ = floor();
  }
  void note_exact_sample(std::uint64_t sample) {
    if (++exact_samples_ % samples_in_window == 0) earlier_ = std::exchange(recent_, 0);
    note_quick_sample(sample);
  }
  /// For an exact sample, once memory has been given back.
  void start_again(std::uint64_t sample) {
    earlier_ = recent_ = 0;
    note_quick_sample(sample);
  }
  void raise_floor() { floor_ = bytes(); }

 private:
  // Half a second's worth.
  static constexpr std::uint64_t samples_in_window = 5;

  std::uint64_t earlier_ = 0;
  std::uint64_t recent_ = 0;
  std::uint64_t floor_ = UINT64_MAX;
  std::uint64_t exact_samples_ = 0;
};

}  // namespace memplan::detail
