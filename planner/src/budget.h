#pragma once

#include <chrono>
#include <cstdint>

#include "memplan/strategy.h"

namespace memplan {

/// Counts a strategy's work, and says when its problem wants it to give up.
class Budget {
 public:
  explicit Budget(const Problem& problem)
      : problem_(problem), limit_(problem.work_limit.value_or(UINT64_MAX)) {}

  void spend(std::uint64_t work) { spent_ += work; }
  std::uint64_t spent() const { return spent_; }

  /// Cheap enough for inner loops. Once true, it stays true.
  bool exhausted() {
    if (spent_ >= next_poll_) {
      next_poll_ = spent_ + poll_interval;
      if (problem_.stop.stop_requested() ||
          (problem_.deadline && std::chrono::steady_clock::now() >= *problem_.deadline)) {
        limit_ = 0;
      }
    }
    return spent_ >= limit_;
  }

 private:
  static constexpr std::uint64_t poll_interval = 1 << 16;

  const Problem& problem_;
  std::uint64_t limit_;
  std::uint64_t spent_ = 0;
  std::uint64_t next_poll_ = 0;
};

}  // namespace memplan
