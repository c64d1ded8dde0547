#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "limit/claim.h"
#include "replay/run_report.h"
#include "replay/scale.h"
#include "sizing/run_shape.h"

namespace memplan::detail {

/// What one model's runs ask of the memory limit. Thread-safe.
class Demands {
 public:
  /// `schedule` may be null.
  static Demand of_predicted(std::uint64_t bytes, const Schedule* schedule, Scale scale);

  /// Unknown, until so many runs had no prediction that more are unlikely to get one. Then it is
  /// the most that a run with about as many elements held.
  Demand of_unpredicted(const RunShape& request) const;
  void note_unpredicted(const RunShape& request, const RunReport& run);

 private:
  // Relaxed: a stale value only makes a run wait.
  std::atomic<std::uint64_t> runs_{0};
  std::array<std::atomic<std::uint64_t>, 65> most_bytes_{};  // By the elements' number of bits.
};

}  // namespace memplan::detail
