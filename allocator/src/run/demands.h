#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "limit/claim.h"
#include "replay/run_report.h"
#include "replay/scale.h"
#include "sizing/request.h"

namespace memplan::detail {

/// What one model's runs ask of the memory limit. Thread-safe.
class Demands {
 public:
  /// `schedule` may be null.
  static Demand of_predicted(std::uint64_t bytes, const Schedule* schedule, Scale scale);

  /// Unknown, until so many runs had no prediction that more are unlikely to get one.
  Demand of_unpredicted(const Request& request) const;
  void note_unpredicted(const Request& request, const RunReport& run);

 private:
  // Relaxed: a stale value only makes a run wait.
  std::atomic<std::uint64_t> runs_{0};
  std::atomic<std::uint64_t> most_elements_{0};
  std::atomic<std::uint64_t> most_bytes_{0};
};

}  // namespace memplan::detail
