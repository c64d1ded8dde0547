#pragma once

#include <algorithm>
#include <cstdint>

#include "replay/run_report.h"
#include "sizing/size_functions.h"

namespace memplan::detail {

/// The most bytes that the runs of one shape held, and whether that depends on their data.
class WorstCase {
 public:
  void note_plan(const Schedule& schedule) {
    const std::uint64_t stored = schedule.plan.trace.worst_bytes;
    varies_ |= stored != 0;
    bytes_ = std::max(varies_ ? bytes_ : 0, stored != 0 ? stored : schedule.peak_bytes);
    last_total_ = 0;
  }

  // Runs are compared with each other, not with the plan: the JIT may have changed the graph since.
  void note_run(const RunReport& run) {
    const Tally& tally = run.tally;
    const std::uint64_t total = tally.planned_bytes + tally.unplanned_bytes + tally.output_bytes;
    varies_ |= last_total_ != 0 && total != last_total_;
    last_total_ = total;
    bytes_ = std::max(bytes_, tally.peak_bytes);
    // In step, a run's peak is not measured, and only its outputs can pass the plan's.
    const Schedule& schedule = *run.schedule;
    if (run.replayed && tally.output_bytes > schedule.output_bytes && tally.deviations == 0) {
      bytes_ = std::max(bytes_, schedule.peak_bytes + tally.output_bytes - schedule.output_bytes);
    }
  }

  bool varies() const { return varies_; }
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t with_margin() const {
    return varies_ ? static_cast<std::uint64_t>(static_cast<double>(bytes_) * inexact_margin)
                   : bytes_;
  }

 private:
  std::uint64_t bytes_ = 0;
  std::uint64_t last_total_ = 0;
  bool varies_ = false;
};

}  // namespace memplan::detail
