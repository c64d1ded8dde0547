#pragma once

#include <algorithm>
#include <cstdint>

namespace memplan::detail {

/// Spaces out the attempts at something that may never succeed, counted in runs.
class Backoff {
 public:
  bool is_due() const { return wait_ == 0; }

  /// Starts a wait, twice as long as the last.
  void back_off() {
    wait_ = next_wait_;
    next_wait_ = std::min(2 * next_wait_, max_wait);
  }

  /// Counts a run. Good ones shorten later waits, so that old trouble delays no new attempt.
  void note_run(bool is_good) {
    if (wait_ > 0) --wait_;
    good_runs_ = is_good ? good_runs_ + 1 : 0;
    if (good_runs_ < good_runs_to_forgive) return;
    good_runs_ = 0;
    next_wait_ = std::max(next_wait_ / 2, 1U);
    wait_ = std::min(wait_, next_wait_);
  }

 private:
  // A model that never settles then spends under a thousandth of its time on tracing.
  static constexpr std::uint32_t max_wait = 4096;
  // Too many in a row to be chance.
  static constexpr std::uint32_t good_runs_to_forgive = 64;

  std::uint32_t wait_ = 0;
  std::uint32_t next_wait_ = 1;
  std::uint32_t good_runs_ = 0;
};

}  // namespace memplan::detail
